"""An epoch's time with and without skipping, on a CPU whose speed varies from minute to minute.

    python -m tests.benchmarks.skipping_time DATASET --share 0.4

The two runs take turns, a second or less at a time, so both meet the same machine. Each is charged for its
own turns while it trains, the snapshots and the guard included.
"""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import time
from unittest import mock

import typer

from hotset.trainer import Settings, Skipping, fit
from hotset.trainer.checkpoint.manager import CheckpointManager
from hotset.trainer.progress import Progress

TURN_SECONDS = {"off": 1.0, "stale": 0.8}  # so that both end at about the same time


def train(dataset, settings, results):
    spans, real = [], Progress.timing

    @contextlib.contextmanager
    def timing(self, phase):
        start = time.monotonic()
        with real(self, phase):
            yield
        if phase in ("steps", "staleness", "probes"):
            spans.append((start, time.monotonic()))

    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(Progress, "timing", timing),
        mock.patch.object(CheckpointManager, "save"),
    ):
        metrics = fit(dataset, run, settings)
    results.put((settings.skip.mode, spans, (metrics["validation"]["auc"] + metrics["test"]["auc"]) / 2))


def main(dataset: str, share: float = 0.4, model: str = "kaggle", batch_size: int = 1024, seed: int = 0):
    spawn = multiprocessing.get_context("spawn")
    results, processes, turns = spawn.SimpleQueue(), {}, {mode: [] for mode in TURN_SECONDS}
    try:
        for mode in TURN_SECONDS:
            skip = Skipping(mode=mode, share=share)
            settings = Settings(model=model, batch_size=batch_size, seed=seed, device="cpu", skip=skip)
            processes[mode] = spawn.Process(target=train, args=(dataset, settings, results))
            processes[mode].start()
            os.kill(processes[mode].pid, signal.SIGSTOP)
        while running := [mode for mode, process in processes.items() if process.is_alive()]:
            for mode in running:
                start = time.monotonic()
                os.kill(processes[mode].pid, signal.SIGCONT)
                time.sleep(TURN_SECONDS[mode])
                os.kill(processes[mode].pid, signal.SIGSTOP)
                turns[mode].append((start, time.monotonic()))
    finally:
        for process in processes.values():
            process.kill()
    while not results.empty():
        mode, spans, auc = results.get()
        seconds = sum(max(min(b, d) - max(a, c), 0) for a, b in spans for c, d in turns[mode])
        print(f"{mode}: {seconds:.1f} s, AUC {auc:.4f}")


if __name__ == "__main__":
    typer.run(main)
