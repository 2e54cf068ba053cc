"""All that `staged` does but the step, on generated shards: the most that this host could give a device.

    python -m tests.benchmarks.feed [--samples N] [--against CHECKOUT]

It compares `fit` with default skipping against `fit` without; or, under `--against`, our `prefetch` against that of
another version's checkout. The tables have Kaggle's sizes and a 256 MiB hot set, and need 5 GB of host memory for each
program. Each has a process of its own, and they take turns, an epoch at a time. A figure is the median of its epochs,
after one that is off the clock and holds skipping's warm-up.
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

from hotset.trainer import HotEmbedding, Settings, ShardReader, Skipping, fit

ROOT = Path(__file__).parents[2]
BATCH_SIZE = 1024


@contextlib.contextmanager
def turn(samples):
    """Wait for a line of input. Then print samples a second, and the main thread's CPU time for a batch."""
    if not sys.stdin.readline():
        sys.exit()
    start = time.perf_counter()
    busy = time.thread_time()
    yield
    print(samples / (time.perf_counter() - start), (time.thread_time() - busy) * BATCH_SIZE / samples, flush=True)


def prefetch(dataset, device):
    reader = ShardReader(dataset, batch_size=BATCH_SIZE, order="mixed")
    embedding = HotEmbedding(reader.manifest, device=device)
    samples = reader.manifest.splits["train"].samples
    for epoch in itertools.count():
        reader.set_epoch(epoch)
        with turn(samples):
            assert sum(map(len, embedding.prefetch(reader))) == samples


def fit_without_steps(dataset, device, skip):
    """Only a step counts the uses of rows. So each snapshot is told those of a tenth of the data instead."""
    # Imported here, since another version may lack them.
    from hotset.trainer import train
    from hotset.trainer.checkpoint.manager import CheckpointManager
    from hotset.trainer.embedding.numbering import Numbering

    settings = Settings(batch_size=BATCH_SIZE, device=device, skip=Skipping(mode=skip, share=0.3))
    reader = ShardReader(dataset, batch_size=1 << 16, order="mixed")
    numbering = Numbering(reader.manifest)
    uses = np.zeros(numbering.hot_rows, np.int32)
    for batch in itertools.islice(reader, len(reader) // settings.checks + 1):
        rows = numbering.number(batch.ids)
        np.add.at(uses, rows[rows < len(uses)], 1)

    class Trainer(train.Trainer):
        def train(self):
            self.train_on = lambda batch: None
            for epochs in itertools.count(1):
                self.settings = Settings(**{**vars(self.settings), "epochs": epochs})
                with turn(reader.manifest.splits["train"].samples):
                    super().train()
                assert skip == "off" or self.skipper.report()["share_reached"] > 0.25

        def _check(self):
            if self.embedding.usage:
                self.embedding.usage.uses.copy_(torch.from_numpy(uses))
            super()._check()

    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(train, "Trainer", Trainer),
        mock.patch.object(CheckpointManager, "save"),
    ):
        fit(dataset, run, settings)


def launch(checkout, program, *arguments):
    call = f"import sys; from tests.benchmarks import feed; feed.{program.__name__}(*sys.argv[1:])"
    environment = {**os.environ, "PYTHONPATH": f"{checkout.resolve() / '.src'}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-c", call, *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def epoch_of(process):
    print(file=process.stdin, flush=True)
    return [float(figure) for figure in process.stdout.readline().split()]


def main(
    samples: int = 20_000_000,
    against: Path | None = None,
    repeats: int = 9,
    device: str = "auto",
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    from tests.trainer.generated import kaggle_like

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        dataset = kaggle_like(folder or scratch, samples, scale=scale)
        programs = {
            "`fit`, no skipping": (ROOT, fit_without_steps, dataset, device, "off"),
            "`fit`, default skipping": (ROOT, fit_without_steps, dataset, device, "stale"),
        }
        if against:
            checkouts = {f"`prefetch` of {against.name}": against, "`prefetch`": ROOT}
            programs = {name: (checkout, prefetch, dataset, device) for name, checkout in checkouts.items()}
        processes = [stack.enter_context(launch(*program)) for program in programs.values()]
        _, *turns = [[epoch_of(process) for process in processes] for _ in range(repeats + 1)]
    print("| Program | Million samples/s | Against the first | Main thread, µs for 1,024 samples |\n|---|--:|--:|--:|")
    for number, name in enumerate(programs):
        rate, busy = map(statistics.median, zip(*(epochs[number] for epochs in turns), strict=True))
        ratio = statistics.median(epochs[number][0] / epochs[0][0] for epochs in turns)
        print(f"| {name} | {rate / 1e6:.2f} | {ratio:.2f} | {busy * 1e6:.0f} |")


if __name__ == "__main__":
    typer.run(main)
