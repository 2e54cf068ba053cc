"""Training from Parquet to updated weights, against TorchRec and the textbook model, on generated shards.

    python -m tests.benchmarks.train [--model small] [--batch-size 1024 --batch-size 8192] [--program staged]

The tables have Kaggle's sizes and a 256 MiB hot set, and need 5 GB of host memory; --scale shrinks both. Each
run has a process of its own. The programs take turns, and a figure is the median of its runs.
"""

import dataclasses
import importlib.util
import multiprocessing
import statistics
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated
from unittest import mock

import typer

from hotset.trainer import Settings, Skipping, fit
from hotset.trainer import device as devices
from hotset.trainer.checkpoint.manager import CheckpointManager
from tests.benchmarks import peers
from tests.trainer.generated import kaggle_like

OFF = Skipping(mode="off")
OURS = {
    "defaults": {},
    "staged": {"skip": OFF},
    "resident": {"skip": OFF, "placement": "resident"},
    "staged, bf16": {"skip": OFF, "precision": "bf16"},
    "staged, plain kernels": {"skip": OFF, "kernels": "plain"},
    "fae": {"skip": OFF, "placement": "fae"},
    "hybrid": {"skip": OFF, "placement": "hybrid"},
}
PEERS = {"textbook": peers.textbook, "TorchRec": peers.torchrec}
HOST_BOUND = ("fae", "hybrid")
"""These gain little from a GPU, so they get a CPU's number of samples there too."""
CPU_SAMPLES = 500_000
GPU_SAMPLES = 20_000_000


def installed_peers():
    return [name for name in PEERS if name != "TorchRec" or importlib.util.find_spec("torchrec")]


def measure(program, dataset, tiny, settings):
    """Samples a second; the kernels; and the bytes of rows on the device, of the GPU's peak, and moved to and fro."""
    if program in PEERS:
        rate, peak = PEERS[program](dataset, settings)
        return rate, "", None, peak, None
    settings = dataclasses.replace(settings, **OURS[program])
    # Checkpoints are outside the rate, so none is written.
    with tempfile.TemporaryDirectory() as run, mock.patch.object(CheckpointManager, "save"):
        for size in (64, settings.batch_size):  # compiles the kernels: skipping's take many steps, and some large ones
            fit(tiny, run, dataclasses.replace(settings, batch_size=size, compile=False))
        metrics = fit(dataset, run, settings)
    sizes = (metrics["embedding_bytes"]["device"], metrics["peak_device_bytes"], sum(metrics["bytes_moved"].values()))
    return metrics["samples_per_second"], metrics["kernels"], *sizes


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main(
    samples: Annotated[int | None, typer.Option(show_default="20M on a GPU, 0.5M on the CPU")] = None,
    batch_size: Annotated[list[int] | None, typer.Option(show_default="1024")] = None,
    program: Annotated[list[str] | None, typer.Option(help="; ".join([*OURS, *PEERS]), show_default="all")] = None,
    repeats: int = 1,
    device: str = "auto",
    model: str = "kaggle",
    recipe: str = "robust",
    optimizer: str = "adagrad",
    compile: bool = False,
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    samples = samples or (GPU_SAMPLES if devices.choose(device).type == "cuda" else CPU_SAMPLES)
    programs = program or [*installed_peers(), *OURS]
    shared = Settings(device=device, model=model, recipe=recipe, optimizer=optimizer, compile=compile)
    print("| Batch | Program | Samples/s | Kernels | Rows on the device, MiB | Peak on the GPU, MiB | Moved, MiB |")
    print("|--:|---|--:|---|--:|--:|--:|", flush=True)
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        tiny = kaggle_like(folder or scratch, 5000, scale=0.01)
        for size in batch_size or [1024]:
            settings = dataclasses.replace(shared, batch_size=size)
            rates = {name: [] for name in programs}
            for name in programs * repeats:
                count = min(samples, CPU_SAMPLES) if name in HOST_BOUND else samples
                dataset = kaggle_like(folder or scratch, count, scale=scale)
                try:
                    rate, kernels, *sizes = in_own_process(measure, name, dataset, tiny, settings)
                except Exception:  # the other programs' figures are still worth having
                    traceback.print_exc()
                    failed.append(name)
                    continue
                rates[name].append(rate)
                if len(rates[name]) == repeats:
                    cells = [f"{statistics.median(rates[name]):,.0f}", kernels]
                    cells += ["" if size is None else f"{size / 2**20:,.0f}" for size in sizes]
                    print(f"| {size:,} | {name} | {' | '.join(cells)} |", flush=True)
    sys.exit(f"These failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    typer.run(main)
