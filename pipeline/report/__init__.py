"""The coverage report.

`census` measures the vocabulary and `tally` the samples. `coverage` turns both into the report's figures, which
`page`, `summary` and `card` present.
"""
