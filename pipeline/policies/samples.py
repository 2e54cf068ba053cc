"""The rows of the cheapest samples are hot, so that a budget makes whole samples hot.

A sample's cost is the sum of 1 / count over its rows, and a row's score is the lowest cost of a sample that uses it.
Reserved rows are hot anyway, so they cost nothing.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.chunks import Codes
from hotset.pipeline.jit import kernel
from hotset.pipeline.policies import Policy, Scoring, TrainingChunk
from hotset.pipeline.settings import DatasetSettings


def lowest_costs(chunk: TrainingChunk, settings: DatasetSettings) -> list[NDArray[np.float64]]:
    """For each band and code, the lowest cost of a sample that has it."""
    costs = np.zeros(len(chunk.row_numbers))
    for codes, counts in zip(chunk.codes, chunk.counts, strict=True):
        _add_costs(codes, counts, np.empty(len(counts)), costs)
    lowest = [np.full(len(counts), np.inf) for counts in chunk.counts]
    for codes, own_lowest in zip(chunk.codes, lowest, strict=True):
        # Floats that are not negative order as their bits do, and integers compare without a branch.
        _lower(codes, costs.view(np.int64), own_lowest.view(np.int64))
    return lowest


@kernel
def _add_costs(
    codes: Codes, counts: NDArray[np.int64], cost_of_code: NDArray[np.float64], costs: NDArray[np.float64]
) -> None:
    for code in range(len(counts)):
        cost_of_code[code] = 1 / counts[code] if counts[code] else 0
    for table in range(codes.shape[1]):
        for sample in range(len(codes)):
            costs[sample] += cost_of_code[codes[sample, table]]


@kernel
def _lower(codes: Codes, costs: NDArray[np.int64], lowest: NDArray[np.int64]) -> None:
    for table in range(codes.shape[1]):
        for sample in range(len(codes)):
            code = codes[sample, table]
            lowest[code] = min(lowest[code], costs[sample])


POLICY = Policy(scoring=Scoring(of_chunk=lowest_costs, merge=np.minimum, start=np.inf))
