"""Rows: embedding rows on their way to the vocabulary, as an array for each thing that is known of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.values import Values, concatenate


@dataclass(frozen=True)
class Rows:
    """Some rows of one band of tables: their raw values, their tables' `columns` in the band, and their accesses.

    Where a vocabulary is extended, `parents` has each one's id in that, or 0 for a new value.
    """

    values: Values
    columns: Values
    counts: Values
    parents: Values | None = None
    scores: Values | None = None
    ranks: Values | None = None

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(**{name: array[part] for name, array in self._arrays.items()})

    def take(self, places: NDArray[np.integer]) -> "Rows":
        return Rows(**{name: array.take(places) for name, array in self._arrays.items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(**{name: concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays})

    @property
    def _arrays(self) -> dict[str, Values]:
        return {name: array for name, array in vars(self).items() if array is not None}
