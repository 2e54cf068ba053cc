"""The coverage report. It runs no stage.

`figures` turns the tallies of `measure` into a `Coverage`, and `warnings` draws conclusions from it. `page`,
`summary` and `card` present it.
"""
