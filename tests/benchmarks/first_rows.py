"""How long it takes until Kaggle's tables are ready: 33.8M rows of 16 weights, with their optimiser's state.

    python -m tests.benchmarks.first_rows [--optimizer rowwise-adagrad]

Each run has a process of its own, which has loaded its kernels before. A figure is the median of the runs.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from hotset.schemas import Manifest
from hotset.trainer import HotEmbedding
from tests.benchmarks.train import in_own_process
from tests.trainer.generated import kaggle_like


def seconds_for(dataset, tiny, optimizer, device):
    HotEmbedding(Manifest.load(tiny), optimizer=optimizer, device=device)
    start = time.perf_counter()
    embedding = HotEmbedding(Manifest.load(dataset), optimizer=optimizer, device=device)
    return time.perf_counter() - start, str(embedding.device)


def main(
    optimizer: str = "adagrad",
    device: str = "auto",
    repeats: int = 3,
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    with tempfile.TemporaryDirectory() as scratch:
        datasets = [kaggle_like(folder or scratch, 5000, scale=size) for size in (scale, 0.01)]
        runs = [in_own_process(seconds_for, *datasets, optimizer, device) for _ in range(repeats)]
    seconds, devices = zip(*runs, strict=True)
    print(f"The tables were ready in {statistics.median(seconds):.1f} s, under {optimizer} on {devices[0]}.")


if __name__ == "__main__":
    typer.run(main)
