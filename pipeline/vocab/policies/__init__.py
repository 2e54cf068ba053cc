"""The policies that pick hot rows. Each module here is one: its name is the value of `--selection`.

A module defines `POLICY`. Nothing else lists policies or asks which one is in use, so a new one is one new file.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.settings import DatasetSettings
from hotset.schemas.options import choice

if TYPE_CHECKING:  # the command's help lists the policies, and must not wait for Dask and Numba
    from hotset.pipeline.chunks.lookups import Lookups
    from hotset.pipeline.runtime.runner import Runner
    from hotset.pipeline.vocab.stored import Vocabulary

DEFAULT = "samples"


@dataclass(frozen=True)
class TrainingChunk:
    """A chunk's training samples. `row_numbers` is their `row` column.

    Tables come in bands. `lookups[band]` has for each of its columns the codes of entries in the chunk's dictionary for
    that band. `counts[band][code]` is an entry's count in the whole training split, and 0 marks a reserved row.
    """

    row_numbers: NDArray[np.int64]
    lookups: "list[list[Lookups]]"
    counts: list[NDArray[np.int64]]


@dataclass(frozen=True)
class Findings:
    """For each band, a number for each of a chunk's codes. vocab/loads.py explains `loads` and `free_samples`."""

    scores: list[NDArray[np.float64]]
    loads: Sequence[NDArray[np.int64]] = ()
    free_samples: int = 0


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How each row gets a score. The lowest become hot first, and ties go by falling count.

    of_chunk: a finding for each of the chunk's codes.
    merge, start: a row's score begins as `start`, and becomes `merge(score, finding)` for each chunk that has the row.
        It must come out the same however the log is cut into chunks.
    factors: given each table's training lookups, a number for each that its rows' scores are then multiplied by.
    of_table: given a table's number of rows, one score for all of them, or None to go by the findings.
    stored: whether the vocabulary keeps the scores, in a `score` column.
    spreads_loads: whether the findings have loads, by which the report tells the best that any hot set could do.
    """

    of_chunk: Callable[[TrainingChunk, DatasetSettings], Findings]
    merge: np.ufunc
    start: float
    factors: Callable[[NDArray[np.int64]], NDArray[np.float64]] | None = None
    of_table: Callable[[int, DatasetSettings], float | None] | None = None
    stored: bool = False
    spreads_loads: bool = False


@dataclass(frozen=True)
class Calibration:
    """FAE's threshold, and the size of its hot set: about `estimate` rows, within `margin`, and exactly `exact`."""

    least_count: int
    threshold: float
    estimate: int
    margin: int
    exact: int


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Without `scoring`, rows go by falling count. Without `calibrate`, the hot set fills its budget.

    `calibrate` is given budgets in rows, and says for each how many rows it would make hot.
    """

    scoring: Scoring | None = None
    calibrate: "Callable[[Runner, Vocabulary, list[int], DatasetSettings], list[Calibration]] | None" = None


def names() -> tuple[str, ...]:
    """The default comes first."""
    return (DEFAULT, *sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name != DEFAULT))


def named(selection: str) -> Policy:
    choice(names()).checked("--selection", selection)
    policy: Policy = importlib.import_module(f"{__name__}.{selection}").POLICY
    return policy
