"""Which of many values or lines are bad, and why. A cause is worded once, however many lines share it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.schemas.shards import as_arrow, as_numpy

Indices = NDArray[np.intp]


class BadLine(NamedTuple):
    """Why a line cannot be a sample. A cause that quotes a value has a `pattern`, which is the same without it."""

    cause: str
    column: str | None = None
    pattern: str = ""

    @property
    def kind(self) -> str:
        """The same for lines that fail in the same way."""
        return self.pattern or re.sub(r"\d[\d,]*", "", self.cause)


class FatalLine(Exception):
    """Ends the reading of a piece. Only its caller can tell how many lines come before the piece."""

    def __init__(self, line: int, cause: str, column: str | None = None, skippable: bool = False) -> None:
        super().__init__(line, cause, column, skippable)
        self.line = line
        self.cause = cause
        self.column = column
        self.skippable = skippable


class Faults:
    """`numbers` has 0 for each good value, and else 1 + the index of its cause. A value keeps its first cause."""

    def __init__(self, size: int) -> None:
        self.numbers = np.zeros(size, np.int32)
        self.causes: list[BadLine] = []

    def __bool__(self) -> bool:
        return bool(self.causes)

    @property
    def indices(self) -> Indices:
        return np.flatnonzero(self.numbers)

    def add(self, indices: Indices, cause: BadLine) -> None:
        self.add_numbered(indices, np.ones(len(indices), np.int32), [cause])

    def add_each(self, indices: Indices, details: Any, word: Callable[[Any], BadLine]) -> None:
        """`details` is an array with a value for each index, and `word` gives the cause for such a value."""
        if len(indices):
            distinct, codes = distinct_values(details)
            self.add_numbered(indices, codes + 1, list(map(word, distinct)))

    def merge(self, other: "Faults", indices: Indices | None = None) -> None:
        """`indices` has the place here of each of the other's values, if that is not its own."""
        if other:
            bad = other.indices
            self.add_numbered(bad if indices is None else indices[bad], other.numbers[bad], other.causes)

    def add_numbered(self, indices: Indices, numbers: NDArray[np.int32], causes: Sequence[BadLine]) -> None:
        is_new = self.numbers[indices] == 0
        if is_new.any():
            self.numbers[indices[is_new]] = numbers[is_new] + len(self.causes)
            self.causes += causes


def distinct_values(values: Any) -> tuple[list[Any], NDArray[np.int32]]:
    """Of an array of NumPy's or Arrow's, with the index of each value among them. Bytes come as text."""
    encoded = (as_arrow(values) if isinstance(values, np.ndarray) else values).dictionary_encode("encode")
    distinct = encoded.dictionary.to_pylist()
    if pa.types.is_binary(encoded.dictionary.type) or pa.types.is_large_binary(encoded.dictionary.type):
        distinct = [(value or b"").decode(errors="surrogateescape") for value in distinct]
    return distinct, as_numpy(encoded.indices)
