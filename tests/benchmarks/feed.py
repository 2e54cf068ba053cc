"""All that `staged` does but the step, on generated shards: the most that this host could give a device.

    python -m tests.benchmarks.feed [--samples N] [--against CHECKOUT]

The tables have Kaggle's sizes and a 256 MiB hot set, and need 5 GB of host memory for each program. `--against`
names another version's checkout, whose `prefetch` is timed too. Each program has a process of its own, and they
take turns, an epoch at a time. A figure is the median of its epochs, after one that is off the clock.
"""

import contextlib
import itertools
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
import torch
import typer

from hotset.trainer import HotEmbedding, Settings, ShardReader, fit

ROOT = Path(__file__).parents[2]
BATCH_SIZE = 1024


def prefetch(dataset, device):
    """For each epoch: samples a second, the same apart from snapshots, and the main thread's CPU time for a batch."""
    reader = ShardReader(dataset, batch_size=BATCH_SIZE, order="mixed")
    embedding = HotEmbedding(reader.manifest, device=device)
    for epoch in itertools.count():
        reader.set_epoch(epoch)
        start = time.perf_counter()
        busy = time.thread_time()
        samples = sum(map(len, embedding.prefetch(reader)))
        rate = samples / (time.perf_counter() - start)
        yield rate, rate, (time.thread_time() - busy) / len(reader)


def fit_with_skipping(dataset, device):
    """Only a step counts the uses of rows. So each snapshot is told those of a tenth of the data instead."""
    # Imported here, since another version may lack them.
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
    measure = Drift.measure

    def measure_as_if_used(drift, **options):
        drift._tables.on_device.uses[:-1].copy_(torch.from_numpy(uses))
        return measure(drift, **options)

    def timed(loop, *arguments, **options):
        start = time.thread_time()
        train(loop, *arguments, **options)
        busy.append(time.thread_time() - start)

    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.multiple(Step, __call__=lambda step, batch: None),
        mock.patch.object(Drift, "measure", measure_as_if_used),
        mock.patch.object(TrainingState, "save"),
        mock.patch.object(Loop, "train", timed),
    ):
        while True:
            metrics = fit(dataset, run, settings)
            samples = metrics["samples_trained"] + metrics["samples_skipped"]
            assert metrics["skipping"]["share_reached"] > 0.25
            yield metrics["samples_per_second"], samples / metrics["seconds"]["steps"], busy[-1] * BATCH_SIZE / samples


def serve(program, dataset, device):
    """Run an epoch for each line of input."""
    for _, figures in zip(sys.stdin, globals()[program](dataset, device), strict=False):
        print(*figures, flush=True)


def launch(checkout, program, dataset, device):
    call = "import sys; from tests.benchmarks.feed import serve; serve(*sys.argv[1:])"
    environment = {**os.environ, "PYTHONPATH": f"{checkout.resolve() / '.src'}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-c", call, program.__name__, dataset, device]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def epoch_of(process):
    print(file=process.stdin, flush=True)
    return [float(figure) for figure in process.stdout.readline().split()]


def main(
    samples: int = 20_000_000,
    against: Path | None = None,
    repeats: int = 7,
    device: str = "auto",
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    from tests.trainer.generated import kaggle_like

    programs = {"`prefetch`": (ROOT, prefetch), "`fit`, default skipping": (ROOT, fit_with_skipping)}
    if against:
        programs[f"`prefetch` of {against.name}"] = (against, prefetch)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        dataset = kaggle_like(folder or scratch, samples, scale=scale)
        processes = [stack.enter_context(launch(*program, dataset, device)) for program in programs.values()]
        _, *turns = [[epoch_of(process) for process in processes] for _ in range(repeats + 1)]
    print("| Program | Million samples/s | Apart from snapshots | Main thread, µs for 1,024 samples |")
    print("|---|--:|--:|--:|")
    for name, epochs in zip(programs, zip(*turns, strict=True), strict=True):
        rate, without_snapshots, busy = map(statistics.median, zip(*epochs, strict=True))
        print(f"| {name} | {rate / 1e6:.2f} | {without_snapshots / 1e6:.2f} | {busy * 1e6:.0f} |")


if __name__ == "__main__":
    typer.run(main)
