"""A run's checkpoint: checkpoint.json, which is its `index`, and the safetensors `files` that the index lists.

`manager` saves and restores a run with them, and `compatibility` says what a checkpoint may be used with.
"""
