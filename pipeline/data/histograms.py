"""Histograms: for each partition, its distinct values and how often training samples use each.

A partition's spill holds `values`, their `columns` and `counts`, and for the chunks' entries, laid end to end, their
`links` and a `reply` with their counts (0 for a value left out). `bounds` tells the chunks apart, and `firsts` is where
the partition's entries start in each. Where an older vocabulary is extended, `parents` has each value's id in that one,
or 0 for a new value.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.partitions import UNLINKED, Exchange, Partition, along_links, sum_by_table
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas import layout

OF_VALUES = ("values", "columns", "counts")
OF_ENTRIES = ("links", "firsts", "bounds")


@dataclass(frozen=True)
class Counted:
    """For each table: its values, their accesses and bytes of text, and the accesses to the values left out."""

    values: NDArray[np.int64]
    accesses: NDArray[np.int64]
    text_bytes: NDArray[np.int64]
    rare_accesses: NDArray[np.int64]


@dataclass(frozen=True)
class Histograms:
    """`counted` has an entry for each partition, about the tables of its band.

    `lookups` has each table's in the training split, the missing values too.
    """

    exchange: Exchange
    spills: Spills
    counted: tuple[Counted, ...]
    lookups: NDArray[np.int64]
    parent_id_space: str | None

    @property
    def of_values(self) -> tuple[str, ...]:
        """The arrays that have an item for each value."""
        return (*OF_VALUES, "parents") if self.parent_id_space else OF_VALUES

    def open(self, partition: Partition) -> Spill:
        return self.spills.open(partition.index)

    @functools.cached_property
    def totals(self) -> Counted:
        """About all tables."""
        amounts = [np.array([*vars(each).values()]).T for each in self.counted]
        return Counted(*sum_by_table(self.exchange.partitions, amounts).T)

    @property
    def table_rows(self) -> list[int]:
        return [count + layout.RESERVED_ROWS for count in self.totals.values.tolist()]


def save_histogram(
    spills: Spills,
    partition: Partition,
    arrays: dict[str, values.Values],
    kept: NDArray[np.bool_],
    rare_accesses: NDArray[np.int64],
) -> Counted:
    """Save a partition's arrays with only the `kept` values. `rare_accesses` went to those left out before."""
    tables = len(partition.tables)
    if not kept.all():
        rare_accesses = rare_accesses + values.sum_by(arrays["columns"][~kept], arrays["counts"][~kept], tables)
        places = np.flatnonzero(kept)
        renumbered = np.full(len(kept) + 1, UNLINKED, np.int32)
        renumbered[places] = np.arange(len(places))
        arrays |= {name: array.take(places) for name, array in arrays.items() if name not in OF_ENTRIES}
        arrays["links"] = renumbered[arrays["links"]]
    raw, columns, counts = (arrays[name] for name in OF_VALUES)
    spills.write(partition.index, {"reply": along_links(counts, arrays["links"], 0), **arrays})
    lengths = np.empty(0, np.int64) if isinstance(raw, np.ndarray) else np.diff(values.text_buffers(raw)[0])
    return Counted(
        values=values.count_by(columns, tables),
        accesses=values.sum_by(columns, counts, tables),
        text_bytes=values.sum_by(columns[: len(lengths)], lengths, tables),
        rare_accesses=rare_accesses,
    )
