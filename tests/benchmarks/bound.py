"""What `best_possible_hot_samples` adds to a run's CPU time: `samples` with and without loads, in alternating runs."""

import argparse
import statistics
import time
from pathlib import Path
from unittest import mock

import numpy as np

from hotset.pipeline import preprocess
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime import process
from hotset.pipeline.vocab.policies import Findings, Policy, Scoring, samples
from tests.benchmarks.processes import generated_log


@kernel
def lower(codes, costs, lowest):
    for sample in range(len(codes)):
        code = codes[sample]
        lowest[code] = min(lowest[code], costs[sample])


def scores_alone(chunk, settings) -> Findings:
    """The policy without its loads, for a log without lists."""
    costs = np.zeros(len(chunk.row_numbers))
    for columns, counts in zip(chunk.lookups, chunk.counts, strict=True):
        cost_of_code = np.empty(len(counts))
        samples._invert(counts, cost_of_code)
        for column in columns:
            samples._add_costs(column.codes, None, cost_of_code, costs)
    lowest = [np.full(len(counts), np.inf) for counts in chunk.counts]
    for columns, own in zip(chunk.lookups, lowest, strict=True):
        for column in columns:
            lower(column.codes, costs.view(np.int64), own.view(np.int64))
    return Findings(lowest)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=5, help="of each, after one that is not counted")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated log")
    options = parser.parse_args()
    process.tune()
    log = generated_log(options.folder, options.rows)

    without = Policy(scoring=Scoring(of_chunk=scores_alone, merge=np.minimum, start=np.inf))
    policies = {"without": without, "with": samples.POLICY}
    seconds = {name: [] for name in policies}
    id_spaces = set()
    for _ in range(options.runs + 1):
        for name, policy in policies.items():
            started = time.process_time()
            with mock.patch.object(samples, "POLICY", policy):
                manifest = preprocess(log, options.folder / "bound", hot_budget="6.8%", overwrite=True)
            seconds[name].append(time.process_time() - started)
            id_spaces.add(manifest.id_space)
    assert len(id_spaces) == 1

    for name, own in seconds.items():
        print(f"{name:<8}CPU seconds: {', '.join(f'{each:.2f}' for each in own[1:])}")
    ratios = [one / other for one, other in zip(seconds["with"][1:], seconds["without"][1:], strict=True)]
    print(f"The bound adds {statistics.median(ratios) - 1:.1%}, as the median of {options.runs} pairs.")


if __name__ == "__main__":
    main()
