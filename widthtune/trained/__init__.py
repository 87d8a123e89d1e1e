"""Looking at a model that has weights."""
