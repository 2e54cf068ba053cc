"""The tallies that stages take and the report reads: of `rows`, of `samples`, and of both by `levels` of frequency."""
