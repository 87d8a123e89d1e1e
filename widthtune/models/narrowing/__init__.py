"""Make a trained network narrower, and keep what it has learned."""
