"""Shards to windows of batches. Nothing here needs torch."""
