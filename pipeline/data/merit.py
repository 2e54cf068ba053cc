"""The order of merit: by score, then falling count, then table, then value."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values

Rows = Mapping[str, values.Values]
"""Some of one band's rows: their `values`, `columns`, `counts` and, unless the policy has none, `scores`."""

BOUND_CHARACTERS = 8192
"""Texts that agree for this long cannot be told apart by a bound, so are sorted in one task."""

_SCHEMA = {"score": pl.Int64, "minus_count": pl.Int64, "table": pl.UInt16, "key": pl.UInt64, "text": pl.String}


@dataclass(frozen=True, order=True)
class Merit:
    """A row's place in the order. It has a key or a text. The score is in bits, as JSON has no infinity."""

    score: int
    minus_count: int
    table: int
    key: int
    text: str


def merits(rows: Rows, first_table: int) -> list[Merit]:
    """To serve as bounds, for which the start of a long text will do."""
    found = _frame(rows, first_table).rows(named=True)
    return [Merit(**row | {"text": row.get("text", "")[:BOUND_CHARACTERS]}) for row in found]


def ranges_of(rows: Rows, first_table: int, bounds: Sequence[Merit]) -> NDArray[np.uint32]:
    """For each row, how many of the sorted `bounds` are not after it."""
    frame = _frame(rows, first_table)
    if not bounds or frame.is_empty():
        return np.zeros(frame.height, np.uint32)
    known = pl.DataFrame(list(map(astuple, bounds)), _SCHEMA, orient="row").select(frame.columns)
    return known.to_struct().search_sorted(frame.to_struct(), side="right").to_numpy()


def order_of(bands: Mapping[int, Rows]) -> tuple[NDArray[np.intp], NDArray[np.uint16]]:
    """The order that sorts the rows of `bands`, by their first tables, when laid end to end; and each row's table."""
    tables = np.concatenate([rows["columns"] + np.uint16(first) for first, rows in bands.items()])
    counts = np.concatenate([rows["counts"] for rows in bands.values()])
    scores = np.concatenate([_score_bits(rows) for rows in bands.values()])
    keys = np.concatenate([_keys(rows["values"]) for rows in bands.values()])
    return lexical_order([scores, tables - counts * (int(tables.max()) + 1), keys]), tables


def lexical_order(columns: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    """The stable order by 64-bit integer columns, the first deciding first.

    A radix sort with digits of some 40 bits: each is packed above its position and given to NumPy's SIMD sort.
    That takes less than half the time of Polars' sort by several columns.
    """
    size = len(columns[0])
    order = np.arange(size)
    positions = np.arange(size, dtype=np.uint64)
    low_bits = size.bit_length()
    for column in reversed(columns):
        above_least = (column - column.min()).view(np.uint64)
        for shift in range(0, int(above_least.max()).bit_length(), 64 - low_bits):
            packed = above_least[order] >> shift << low_bits | positions
            packed.sort()
            order = order[(packed & (1 << low_bits) - 1).view(np.int64)]
    return order


def _score_bits(rows: Rows) -> NDArray[np.int64]:
    """Integers that sort as the scores do."""
    bits: NDArray[np.int64] = rows["scores"].view(np.int64) if "scores" in rows else np.zeros_like(rows["counts"])
    return bits ^ (bits >> 63) & np.int64(2**63 - 1)


def _keys(raw: values.Values) -> NDArray[np.uint64]:
    return raw if isinstance(raw, np.ndarray) else pl.Series(raw).rank("ordinal").cast(pl.UInt64).to_numpy()


def _frame(rows: Rows, first_table: int) -> pl.DataFrame:
    raw = rows["values"]
    size = len(rows["counts"])
    tables = rows["columns"] + np.uint16(first_table)
    columns = {"score": _score_bits(rows), "minus_count": -rows["counts"], "table": tables}
    if isinstance(raw, np.ndarray):
        return pl.DataFrame(columns | {"key": raw})
    return pl.DataFrame(columns | {"key": np.zeros(size, np.uint64)}).with_columns(text=pl.Series(raw))
