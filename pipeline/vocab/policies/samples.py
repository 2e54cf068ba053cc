"""The rows of the cheapest samples are hot, so that a budget makes whole samples hot.

A sample's cost is the sum of 1 / count over its lookups, and a row's score is the lowest cost of a sample that uses
it. Reserved rows are hot anyway, so they cost nothing.

On the way each sample spreads its load over its lookups, in proportion to what they cost. Rare rows then carry most of
it, which makes the bound on any hot set a tight one.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks.lookups import Codes, Owners, owner
from hotset.pipeline.jit import kernel
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.vocab.loads import ONE_SAMPLE
from hotset.pipeline.vocab.policies import Findings, Policy, Scoring, TrainingChunk


def lowest_costs(chunk: TrainingChunk, settings: DatasetSettings) -> Findings:
    """For each band and code, the lowest cost of a sample that has it, and the load that samples put on it."""
    costs = np.zeros(len(chunk.row_numbers))
    code_costs = [np.empty(len(counts)) for counts in chunk.counts]
    for columns, counts, cost_of_code in zip(chunk.lookups, chunk.counts, code_costs, strict=True):
        _invert(counts, cost_of_code)
        for column in columns:
            _add_costs(column.codes, column.owners, cost_of_code, costs)

    load_per_cost = np.divide(ONE_SAMPLE, costs, out=np.zeros_like(costs), where=costs > 0)
    # Floats that are not negative order as their bits do, and integers compare without a branch.
    cost_bits = costs.view(np.int64)
    lowest = []
    loads = []
    for columns, cost_of_code in zip(chunk.lookups, code_costs, strict=True):
        lowest.append(np.full(len(cost_of_code), np.inf))
        loads.append(np.zeros(len(cost_of_code), np.int64))
        lowest_bits = lowest[-1].view(np.int64)
        for column in columns:
            _spread(column.codes, column.owners, cost_bits, load_per_cost, cost_of_code, lowest_bits, loads[-1])
    return Findings(lowest, loads, free_samples=len(costs) - int(np.count_nonzero(costs)))


@kernel
def _invert(counts: NDArray[np.int64], cost_of_code: NDArray[np.float64]) -> None:
    for code in range(len(counts)):
        cost_of_code[code] = 1 / counts[code] if counts[code] else 0


@kernel
def _add_costs(codes: Codes, owners: Owners, cost_of_code: NDArray[np.float64], costs: NDArray[np.float64]) -> None:
    for lookup in range(len(codes)):
        costs[owner(owners, lookup)] += cost_of_code[codes[lookup]]


@kernel
def _spread(
    codes: Codes,
    owners: Owners,
    costs: NDArray[np.int64],
    load_per_cost: NDArray[np.float64],
    cost_of_code: NDArray[np.float64],
    lowest: NDArray[np.int64],
    loads: NDArray[np.int64],
) -> None:
    """Each sample's cost lowers `lowest` for its codes, and its load goes to their `loads`, rounded up."""
    for lookup in range(len(codes)):
        code = codes[lookup]
        sample = owner(owners, lookup)
        lowest[code] = min(lowest[code], costs[sample])
        loads[code] += np.int64(cost_of_code[code] * load_per_cost[sample]) + 1


POLICY = Policy(scoring=Scoring(of_chunk=lowest_costs, merge=np.minimum, start=np.inf, spreads_loads=True))
