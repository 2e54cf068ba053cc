"""A partition's entries: its share of every chunk's dictionary, and of finished vocabularies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.partitions import KnownPart, Partition
from hotset.pipeline.runtime.spill import Spill


@dataclass
class Entries:
    """They are gathered from one spill after another."""

    partition: Partition
    raw: list[values.Values] = field(default_factory=list)
    columns: list[NDArray[np.uint8]] = field(default_factory=list)

    def add(self, spill: Spill) -> tuple[int, int]:
        """Returns where they start and stop among the spill's."""
        span = self.partition.span(spill)
        self.raw.append(spill.read(f"values{self.partition.band}", *span))
        self.columns.append(spill.read(f"columns{self.partition.band}", *span))
        return span

    def add_known(self, known: Sequence[KnownPart], *names: str) -> list[NDArray[Any]]:
        """Returns the named arrays, for the values that were added."""
        found = [[np.empty(0, np.int32)] for _ in names]
        for part in known:
            if part.band == self.partition.band:
                with Spill(part.location) as spill:
                    span = self.add(spill)
                    for name, pieces in zip(names, found, strict=True):
                        pieces.append(spill.read(name, *span))
        return [np.concatenate(pieces) for pieces in found]

    def bounds(self, spills: int) -> NDArray[np.int64]:
        """Between the entries of the last so many spills."""
        return np.cumsum([0, *map(len, self.raw[len(self.raw) - spills :])])

    def link(self) -> tuple[values.Values, NDArray[np.uint8], NDArray[np.int32]]:
        """The distinct values and their columns, and each entry's index among them.

        They are in order of appearance, so the known values of one vocabulary, if added first, keep their places.
        """
        distinct, columns, codes = values.factorize_in_columns(
            values.concatenate(self.raw), np.concatenate(self.columns)
        )
        return distinct, columns, codes.view(np.int32) - 1
