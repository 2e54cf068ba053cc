"""The order of merit: by score, then falling count, then table, then value."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.vocab.rows import Rows

BOUND_CHARACTERS = 8192
"""Texts that agree for this long cannot be told apart by a bound, so are sorted in one task."""

_SHORT_TIE = 32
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
    if not bounds:
        return np.zeros(len(rows), np.uint32)
    scores = _score_bits(rows)
    bound_scores = np.array([bound.score for bound in bounds])
    ranges = bound_scores.searchsorted(scores, side="right").astype(np.uint32)
    tied = np.flatnonzero(bound_scores.take(ranges - np.int64(1)) == scores)
    if len(tied):
        frame = _frame(rows.take(tied), first_table)
        known = pl.DataFrame(list(map(astuple, bounds)), _SCHEMA, orient="row").select(frame.columns)
        ranges[tied] = known.to_struct().search_sorted(frame.to_struct(), side="right").to_numpy()
    return ranges


def order_of(bands: Mapping[int, Rows]) -> tuple[NDArray[np.intp], NDArray[np.uint16]]:
    """The order that sorts the rows of `bands`, by their first tables, when laid end to end; and each row's table."""
    tables = np.concatenate([rows.columns + np.uint16(first) for first, rows in bands.items()])
    counts = np.concatenate([rows.counts for rows in bands.values()])
    scores = np.concatenate([_score_bits(rows) for rows in bands.values()])
    keys = np.concatenate([_keys(rows.values) for rows in bands.values()])
    return lexical_order([scores, tables - counts * (int(tables.max()) + 1), keys]), tables


def lexical_order(columns: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    """The stable order by 64-bit integer columns, the first deciding first.

    A radix sort with digits of some 40 bits: each is packed above its position and given to NumPy's SIMD sort. That
    takes less than half the time of Polars' sort by several columns. Scores are mostly distinct, so the leading digit
    goes first, and only its long ties get the other passes.
    """
    above_least = [(column - column.min()).view(np.uint64) for column in columns]
    leading = above_least[0] >> max(int(above_least[0].max()).bit_length() - _digit_bits(above_least[0]), 0)
    order, leading = _sort_digit(leading)
    in_long_ties = np.zeros(len(order), np.bool_)
    places = np.arange(len(order))
    _settle_short_ties(leading, tuple(column.take(order) for column in above_least), places, in_long_ties)
    order = order.take(places)

    tied = order[in_long_ties]
    for column in reversed(above_least if len(tied) else ()):
        for shift in range(0, int(column.max()).bit_length(), _digit_bits(tied)):
            tied = tied.take(_sort_digit(column.take(tied) >> shift)[0])
    order[in_long_ties] = tied
    return order


def _digit_bits(numbers: NDArray[Any]) -> int:
    return 64 - len(numbers).bit_length()


def _sort_digit(numbers: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    """The stable order by the lowest `_digit_bits`, and those digits in it."""
    low_bits = 64 - _digit_bits(numbers)
    packed = numbers << low_bits
    packed |= np.arange(len(numbers), dtype=np.uint64)
    packed.sort()
    return (packed & (1 << low_bits) - 1).view(np.int64), (packed >> low_bits).view(np.uint64)


@kernel
def _settle_short_ties(
    leading: NDArray[np.uint64],
    columns: tuple[NDArray[np.uint64], ...],
    order: NDArray[np.intp],
    in_long_ties: NDArray[np.bool_],
) -> None:
    """Sort each short run of equal `leading` digits by insertion, and mark the long ones."""
    start = 0
    for end in range(1, len(order) + 1):
        if end < len(order) and leading[end] == leading[start]:
            continue
        if end - start > _SHORT_TIE:
            in_long_ties[start:end] = True
        else:
            for last in range(start + 1, end):
                while last > start and _precedes(columns, order[last], order[last - 1]):
                    order[last], order[last - 1] = order[last - 1], order[last]
                    last -= 1
        start = end


@inlined
def _precedes(columns: tuple[NDArray[np.uint64], ...], one: int, other: int) -> bool:
    for column in columns:
        if column[one] != column[other]:
            return bool(column[one] < column[other])
    return False


def _score_bits(rows: Rows) -> NDArray[np.int64]:
    return np.zeros(len(rows), np.int64) if rows.scores is None else values.sortable_bits(rows.scores)


def _keys(raw: values.Values) -> NDArray[np.uint64]:
    return raw if isinstance(raw, np.ndarray) else pl.Series(raw).rank("ordinal").cast(pl.UInt64).to_numpy()


def _frame(rows: Rows, first_table: int) -> pl.DataFrame:
    raw = rows.values
    size = len(rows)
    tables = rows.columns + np.uint16(first_table)
    columns = {"score": _score_bits(rows), "minus_count": -rows.counts, "table": tables}
    if isinstance(raw, np.ndarray):
        return pl.DataFrame(columns | {"key": raw})
    return pl.DataFrame(columns | {"key": np.zeros(size, np.uint64)}).with_columns(text=pl.Series(raw))
