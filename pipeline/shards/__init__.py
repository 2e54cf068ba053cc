"""The shards: `choose` settles the hot set, `write` sorts the `samples` into hot and cold, and `manifest` lists them.

Samples pass in `blocks`, which become the row groups of `files`. The report's tallies are taken on the way.
"""
