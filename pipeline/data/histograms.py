"""Histograms: for each partition, its distinct values and how often training samples use each.

A partition's spill holds `values` and `counts`, and for the chunks' entries, laid end to end, their `links` and a
`reply` with their counts (0 for a value left out). `bounds` tells the chunks apart, and `firsts` is where the
partition's entries start in each.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.partitions import UNLINKED, Exchange, Partition, along_links
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas import layout

ARRAYS = ("values", "counts", "links", "firsts", "bounds")


@dataclass(frozen=True)
class Counted:
    """A partition's values, their accesses and bytes of text, and the accesses to the values left out."""

    values: int
    accesses: int
    text_bytes: int
    rare_accesses: int


@dataclass(frozen=True)
class Histograms:
    exchange: Exchange
    spills: Spills
    counted: tuple[Counted, ...]

    def open(self, partition: Partition) -> Spill:
        return self.spills.open(partition.index)

    def by_table(self, field: str) -> list[int]:
        totals = [0] * len(self.exchange.log.schema.tables)
        for partition, counted in zip(self.exchange.partitions, self.counted, strict=True):
            totals[partition.table] += getattr(counted, field)
        return totals

    @property
    def table_rows(self) -> list[int]:
        return [count + layout.RESERVED_ROWS for count in self.by_table("values")]


def save_histogram(
    spills: Spills, partition: Partition, arrays: dict[str, values.Values], kept: NDArray[np.bool_], rare_accesses: int
) -> Counted:
    """Save a partition's `ARRAYS` with only the `kept` values. `rare_accesses` went to those left out before."""
    if not kept.all():
        rare_accesses += int(arrays["counts"][~kept].sum())
        places = np.flatnonzero(kept)
        renumbered = np.full(len(kept) + 1, UNLINKED, np.int32)
        renumbered[places] = np.arange(len(places))
        arrays |= {name: arrays[name].take(places) for name in ("values", "counts")}
        arrays["links"] = renumbered[arrays["links"]]
    counts = arrays["counts"]
    spills.write(partition.index, {"reply": along_links(counts, arrays["links"], 0), **arrays})
    return Counted(len(counts), int(counts.sum()), values.text_bytes(arrays["values"]), rare_accesses)
