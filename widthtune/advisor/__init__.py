"""The search over width and resolution, and the decision that its trials lead to."""
