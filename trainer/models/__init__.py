"""The models above the embedding tables."""
