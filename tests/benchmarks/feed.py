"""All that `staged` does but the step, on generated shards: the most that this host could give a device.

    python -m tests.benchmarks.feed [--samples N] [--against CHECKOUT]

The tables have Kaggle's sizes and a 256 MiB hot set, and need 5 GB of host memory. `--against` names another
version's checkout, whose `prefetch` is timed too. The programs take turns, each run in a process of its own, and a
figure is the median of its runs. A run's first epoch, which loads the kernels, is off the clock.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer

from hotset.trainer import HotEmbedding, Settings, ShardReader, fit

ROOT = Path(__file__).parents[2]
BATCH_SIZE = 1024


def prefetch(dataset, device):
    """Samples a second, the main thread's CPU seconds for a batch, and the share skipped. Uses public names alone."""
    reader = ShardReader(dataset, batch_size=BATCH_SIZE, order="mixed")
    embedding = HotEmbedding(reader.manifest, device=device)
    for epoch in range(2):
        reader.set_epoch(epoch)
        start = time.perf_counter()
        busy = time.thread_time()
        samples = sum(map(len, embedding.prefetch(reader)))
    return samples / (time.perf_counter() - start), (time.thread_time() - busy) / len(reader), 0


def fit_with_skipping(dataset, device):
    """Only a step counts the uses of rows. So each snapshot is told those of a tenth of the data instead."""
    from hotset.trainer.embedding.numbering import Numbering
    from hotset.trainer.skipping.drift import Drift
    from hotset.trainer.training.loop import Loop
    from hotset.trainer.training.state import TrainingState
    from hotset.trainer.training.step import Step

    settings = Settings(batch_size=BATCH_SIZE, device=device)
    reader = ShardReader(dataset, batch_size=1 << 16, order="mixed")
    numbering = Numbering(reader.manifest)
    uses = np.zeros(numbering.hot_rows, np.int32)
    for _, batch in zip(range(len(reader) // settings.checks + 1), reader, strict=False):
        rows = numbering.number(batch.ids)
        np.add.at(uses, rows[rows < len(uses)], 1)

    busy = []
    train = Loop.train

    def timed(loop, **options):
        start = time.thread_time()
        train(loop, **options)
        busy.append(time.thread_time() - start)

    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.multiple(Step, __call__=lambda step, batch: None),
        mock.patch.object(Drift, "uses", side_effect=uses.copy),
        mock.patch.object(TrainingState, "save"),
        mock.patch.object(Loop, "train", timed),
    ):
        for _ in range(2):
            metrics = fit(dataset, run, settings)
    samples = metrics["samples_trained"] + metrics["samples_skipped"]
    return metrics["samples_per_second"], busy[-1] * BATCH_SIZE / samples, metrics["samples_skipped"] / samples


def in_checkout(checkout, program, dataset, device):
    call = f"from tests.benchmarks.feed import {program.__name__} as program; print(*program(*sys.argv[1:]))"
    environment = {**os.environ, "PYTHONPATH": f"{checkout.resolve() / '.src'}{os.pathsep}{ROOT}"}
    printed = subprocess.check_output([sys.executable, "-c", f"import sys; {call}", dataset, device], env=environment)
    return [float(figure) for figure in printed.split()]


def main(
    samples: int = 20_000_000,
    against: Path | None = None,
    repeats: int = 3,
    device: str = "auto",
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    from tests.trainer.generated import kaggle_like

    programs = {"`prefetch`": (ROOT, prefetch), "`fit`, default skipping": (ROOT, fit_with_skipping)}
    if against:
        programs[f"`prefetch` of {against.name}"] = (against, prefetch)
    with tempfile.TemporaryDirectory() as scratch:
        dataset = kaggle_like(folder or scratch, samples, scale=scale)
        turns = [[in_checkout(*program, dataset, device) for program in programs.values()] for _ in range(repeats)]
    print("| Program | Million samples/s | Main thread, µs for 1,024 samples | Skipped |\n|---|--:|--:|--:|")
    for name, runs in zip(programs, zip(*turns, strict=True), strict=True):
        rate, busy, skipped = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {rate / 1e6:.2f} | {busy * 1e6:.0f} | {skipped:.0%} |")


if __name__ == "__main__":
    typer.run(main)
