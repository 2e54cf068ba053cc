"""A band's dictionary in one chunk: its distinct values, and narrow codes for them, with 0 for missing."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.jit import kernel

Codes = NDArray[np.unsignedinteger[Any]]


class Dictionary:
    """The distinct `values` of a band's columns or tables, laid end to end, with the number of each one's in `columns`.

    Once `arrange` has put these entries in order, `encode` gives their codes, and adds to their `counts`.
    """

    def __init__(self, distinct: Sequence[values.Values]) -> None:
        self.values = values.concatenate(distinct)
        self.columns = values.concatenate([np.full(len(own), n, np.uint8) for n, own in enumerate(distinct)])
        self.code_type = np.min_scalar_type(len(self.values))
        self._starts = list(itertools.accumulate((len(own) + 1 for own in distinct), initial=0))
        self._renamed: Codes = np.zeros(self._starts[-1], self.code_type)
        self._counts = np.zeros(len(self.values) + 1, np.uint32)

    @property
    def counts(self) -> NDArray[np.uint32]:
        return self._counts[1:]

    def arrange(self, order: NDArray[np.intp]) -> None:
        _number_entries(order, self.columns, self._renamed)

    def encode(self, column: int, codes: NDArray[np.uint32], out: Codes) -> None:
        """`codes` are those that `values.factorize` gave with the column's distinct values."""
        _rename(codes, self._renamed[self._starts[column] :], out, self._counts)


@kernel
def _number_entries(order: NDArray[np.intp], columns: NDArray[np.uint8], renamed: Codes) -> None:
    """`renamed` gets the new codes of each column in turn: 0 for missing, and then those of its entries."""
    for place, entry in enumerate(order):
        renamed[entry + columns[entry] + 1] = place + 1


@kernel
def _rename(codes: NDArray[np.uint32], renamed: Codes, out: Codes, counts: NDArray[np.uint32]) -> None:
    for index, code in enumerate(codes):
        out[np.uint64(index)] = new = renamed[code]
        counts[new] += 1


@kernel
def decode(dictionary: NDArray[np.int32], codes: Codes, out: NDArray[np.int32]) -> None:
    """`out[:] = dictionary[codes]`, without NumPy's widened copy of the codes."""
    for index in range(len(codes)):
        out[index] = dictionary[codes[index]]
