"""The coverage report. It runs no stage.

`figures` turns the tallies of `measure` into a `Coverage`, from which `warnings` and `plan` draw conclusions.
`page`, `summary` and `card` present them.
"""
