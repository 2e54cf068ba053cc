"""The rows of the cheapest samples are hot, so that a budget makes whole samples hot.

A sample's cost is the sum of 1 / count over its lookups, and a row's score is the lowest cost of a sample that uses
it. Reserved rows are hot anyway, so they cost nothing.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.dictionaries import Codes
from hotset.pipeline.data.lookups import Owners, owner
from hotset.pipeline.jit import kernel
from hotset.pipeline.policies import Policy, Scoring, TrainingChunk
from hotset.pipeline.settings import DatasetSettings


def lowest_costs(chunk: TrainingChunk, settings: DatasetSettings) -> list[NDArray[np.float64]]:
    """For each band and code, the lowest cost of a sample that has it."""
    costs = np.zeros(len(chunk.row_numbers))
    for columns, counts in zip(chunk.lookups, chunk.counts, strict=True):
        cost_of_code = np.empty(len(counts))
        _invert(counts, cost_of_code)
        for column in columns:
            _add_costs(column.codes, column.owners, cost_of_code, costs)
    lowest = [np.full(len(counts), np.inf) for counts in chunk.counts]
    for columns, own_lowest in zip(chunk.lookups, lowest, strict=True):
        for column in columns:
            # Floats that are not negative order as their bits do, and integers compare without a branch.
            _lower(column.codes, column.owners, costs.view(np.int64), own_lowest.view(np.int64))
    return lowest


@kernel
def _invert(counts: NDArray[np.int64], cost_of_code: NDArray[np.float64]) -> None:
    for code in range(len(counts)):
        cost_of_code[code] = 1 / counts[code] if counts[code] else 0


@kernel
def _add_costs(codes: Codes, owners: Owners, cost_of_code: NDArray[np.float64], costs: NDArray[np.float64]) -> None:
    for lookup in range(len(codes)):
        costs[owner(owners, lookup)] += cost_of_code[codes[lookup]]


@kernel
def _lower(codes: Codes, owners: Owners, costs: NDArray[np.int64], lowest: NDArray[np.int64]) -> None:
    for lookup in range(len(codes)):
        code = codes[lookup]
        lowest[code] = min(lowest[code], costs[owner(owners, lookup)])


POLICY = Policy(scoring=Scoring(of_chunk=lowest_costs, merge=np.minimum, start=np.inf))
