"""The coverage report. It runs no stage.

`figures` turns the tallies of `measure` into a `Coverage`, which `page`, `summary`, `card` and `strangers` present.
"""
