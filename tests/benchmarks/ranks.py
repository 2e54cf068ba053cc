"""Two one-thread ranks against one, over gloo on this machine, on generated shards with Kaggle's tables.

    python -m tests.benchmarks.ranks [--model small] [--ranks 2] [--skip stale]

Every rank has batches of 1,024. The programs take turns, and a figure is the median of its runs. Memory is the sum of
the processes' peaks, so the libraries that they share count for each. "Unconnected" is as many one-rank runs at once,
which exchange nothing: the most that this machine's cores could give.
"""

import functools
import json
import resource
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated
from unittest import mock

import torch
import typer

from hotset.trainer import Settings, Skipping, fit
from hotset.trainer.checkpoint.manager import CheckpointManager
from tests.trainer.generated import kaggle_like
from tests.trainer.reference import run_ranks

SAMPLES = {"small": 2_000_000, "kaggle": 500_000}
WORKER = "import sys; from tests.benchmarks.ranks import work; work(*sys.argv[1:])"


def work(dataset, tiny, run, model, skip):
    torch.distributed.init_process_group("gloo")
    settings = Settings(model=model, device="cpu", skip=Skipping(mode=skip))
    with mock.patch.object(CheckpointManager, "save"):  # checkpoints are outside the rate
        fit(tiny, f"{run}/tiny", settings)  # loads the kernels
        metrics = fit(dataset, f"{run}/timed", settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps([metrics["samples_per_second"], peak]))
    torch.distributed.destroy_process_group()


def measure(ranks, dataset, tiny, model, skip):
    """Samples a second, and GiB."""
    with tempfile.TemporaryDirectory() as run:
        endings = run_ranks(ranks, WORKER, dataset, tiny, run, model, skip)
    if any(code for code, _ in endings):
        sys.exit("\n".join(output for _, output in endings))
    rates, peaks = zip(*(json.loads(output.splitlines()[-1]) for _, output in endings), strict=True)
    return min(rates), sum(peaks)


def unconnected(ranks, *arguments):
    with ThreadPoolExecutor(ranks) as pool:
        rates, peaks = zip(*pool.map(lambda _: measure(1, *arguments), range(ranks)), strict=True)
    return sum(rates), sum(peaks)


def main(
    model: Annotated[list[str] | None, typer.Option(show_default="small, kaggle")] = None,
    samples: Annotated[int | None, typer.Option(show_default="small 2M, others 0.5M")] = None,
    ranks: int = 2,
    skip: str = "off",
    repeats: int = 1,
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    programs = {
        "One rank": functools.partial(measure, 1),
        f"{ranks} ranks": functools.partial(measure, ranks),
        f"{ranks} unconnected": functools.partial(unconnected, ranks),
    }
    print("| Model | Program | Samples/s | Against one | GiB |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        tiny = kaggle_like(folder or scratch, 5000, scale=0.01)
        for name in model or SAMPLES:
            dataset = kaggle_like(folder or scratch, samples or SAMPLES.get(name, SAMPLES["kaggle"]), scale=scale)
            runs = {program: [] for program in programs}
            for program in list(programs) * repeats:
                runs[program].append(programs[program](dataset, tiny, name, skip))
            of_one = statistics.median(rate for rate, _ in runs["One rank"])
            for program, own in runs.items():
                rate, peak = map(statistics.median, zip(*own, strict=True))
                print(f"| `{name}` | {program} | {rate:,.0f} | {rate / of_one:.2f}x | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
