"""Training from Parquet to updated weights, against TorchRec and the textbook model, on generated shards.

    python -m tests.benchmarks.train [--model small] [--batch-size 1024 --batch-size 8192] [--program staged]

The tables have Kaggle's sizes and a 256 MiB hot set, and need 5 GB of host memory; --scale shrinks both. Each
run has a process of its own. The programs take turns, and a figure is the median of its runs.
"""

import dataclasses
import importlib.util
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated
from unittest import mock

import typer

from hotset.trainer import Settings, Skipping, fit
from hotset.trainer import device as devices
from hotset.trainer.training.state import TrainingState
from tests.benchmarks import peers
from tests.trainer.generated import kaggle_like

OURS = {
    "staged": {},
    "resident": {"placement": "resident"},
    "staged, skipping": {"skip": Skipping()},
    "staged, plain kernels": {"kernels": "plain"},
    "fae": {"placement": "fae"},
    "hybrid": {"placement": "hybrid"},
}
PEERS = {"TorchRec": peers.torchrec, "textbook": peers.textbook}
HOST_BOUND = ("fae", "hybrid", *PEERS)
"""These gain little from a GPU, so they get a CPU's number of samples there too."""
CPU_SAMPLES = 500_000
GPU_SAMPLES = 20_000_000


def measure(program, dataset, tiny, settings):
    """Samples a second, and the MiB of rows on the device, of the GPU's peak, and moved between it and the host."""
    if program in PEERS:
        return PEERS[program](dataset, settings), None, None, None
    settings = dataclasses.replace(settings, **OURS[program])
    # Checkpoints are outside the rate, so none is written.
    with tempfile.TemporaryDirectory() as run, mock.patch.object(TrainingState, "save"):
        fit(tiny, run, dataclasses.replace(settings, batch_size=64, compile=False))  # loads the kernels
        metrics = fit(dataset, run, settings)
    sizes = (metrics["embedding_bytes"]["device"], metrics["peak_device_bytes"], sum(metrics["bytes_moved"].values()))
    return metrics["samples_per_second"], *(size and size / 2**20 for size in sizes)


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
    optimizer: str = "adagrad",
    precision: str = "tf32",
    compile: bool = False,
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    samples = samples or (GPU_SAMPLES if devices.choose(device).type == "cuda" else CPU_SAMPLES)
    programs = program or [
        name for name in (*OURS, *PEERS) if name != "TorchRec" or importlib.util.find_spec("torchrec")
    ]
    shared = Settings(
        device=device, model=model, optimizer=optimizer, precision=precision, compile=compile, skip=Skipping(mode="off")
    )
    print("| Batch | Program | Samples/s | Rows on the device, MiB | Peak on the GPU, MiB | Moved, MiB |")
    print("|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        tiny = kaggle_like(folder or scratch, 5000, scale=0.01)
        for size in batch_size or [1024]:
            settings = dataclasses.replace(shared, batch_size=size)
            rates = {name: [] for name in programs}
            for name in programs * repeats:
                count = min(samples, CPU_SAMPLES) if name in HOST_BOUND else samples
                dataset = kaggle_like(folder or scratch, count, scale=scale)
                rate, *sizes = in_own_process(measure, name, dataset, tiny, settings)
                rates[name].append(rate)
                if len(rates[name]) == repeats:
                    figures = (statistics.median(rates[name]), *sizes)
                    cells = " | ".join("" if figure is None else f"{figure:,.0f}" for figure in figures)
                    print(f"| {size:,} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
