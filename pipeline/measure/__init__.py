"""The tallies that stages take and the report reads: of `rows`, `samples`, `levels` of frequency and `loads`."""
