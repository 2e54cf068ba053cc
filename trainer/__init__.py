"""A dataset to batches, and to a model."""
