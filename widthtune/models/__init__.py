"""Build a model at any width and resolution, and say what it costs."""
