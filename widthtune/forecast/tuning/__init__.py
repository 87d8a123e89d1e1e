"""The forecast for fine-tuning: all models in one, from frozen features and short runs."""
