"""Shards to windows and batches, in the order of an epoch. Nothing here needs torch."""
