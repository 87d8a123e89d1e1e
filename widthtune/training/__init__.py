"""The one training loop, for short runs and full ones."""
