"""Measure how much of each layer's width carries its variance."""
