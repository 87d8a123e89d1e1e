"""From whatever holds the user's images to batches of bytes."""
