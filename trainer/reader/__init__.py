"""Shards to batches. Only `dataset` and `adapters` need torch."""
