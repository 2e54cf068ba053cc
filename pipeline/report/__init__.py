"""The coverage report, and the comparison of two datasets.

`figures` turns the tallies that were taken of rows and samples into a `Coverage`, from which `warnings` and `plan` draw
conclusions. `page`, `summary` and `card` present them. `matching` counts what a `comparison` tells.
"""
