"""Rules of a vocabulary that hotset 0.2 made, which gave them whole to Polars SQL.

A model knows the values that they gave then. So a row on which a rule now gives another must not be encoded.
"""

import re
from collections.abc import Mapping

import polars as pl

from hotset.pipeline.parse.rules import Rule

REBUILD = "Rebuild the dataset with `hotset preprocess --overwrite`, and train on that"

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\d*\.\d+\w*|\w+""")


def first_difference(rule: Rule, inputs: Mapping[str, pl.Series], result: pl.Series) -> tuple[int, str] | None:
    """The first such row, and what to say of it."""

    def as_written(token: re.Match[str]) -> str:
        if token[0] in inputs and re.fullmatch(r"(?i)user|session_user|current_\w+|localtime(stamp)?", token[0]):
            return f'"{token[0]}"'
        return f"{token[0]}e0" if re.fullmatch(r"\d*\.\d+", token[0]) else token[0]

    frame = pl.DataFrame({**inputs, "": result})
    try:
        before = frame.sql(f'SELECT ({_TOKEN.sub(as_written, rule.sql)}) AS before, "" FROM self').to_series()
    except pl.exceptions.PolarsError:  # such rows were bad then
        return None
    differs = before.cast(result.dtype, strict=False) != result
    if result.dtype == pl.Float64:
        differs &= (before.cast(pl.Float64) - result).abs() > 1e-9 * result.abs()
    if not differs.any():
        return None
    index = differs.arg_true()[0]
    return index, (
        f"its sql gives {result[index]!r:.40} for this row, and gave {before[index]!r:.40} in the earlier version that "
        f"made the vocabulary. {REBUILD}"
    )
