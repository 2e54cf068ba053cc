"""A log of events to labelled samples with histories. docs/sequences.md has the rules.

`timelines` puts each user's events in order, and `holdout` gives each target its split. `attributes` finds the columns
that describe an item, `negatives` draws a false item for each target, and `histories` writes the samples.
"""
