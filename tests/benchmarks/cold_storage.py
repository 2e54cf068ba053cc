"""--cold-storage against host memory, on generated shards with twice Kaggle's rows: 8.6 GB under Adagrad.

    python -m tests.benchmarks.cold_storage [--folder FOLDER] [--part feed] [--part fit]

`feed` times all but the step: for six epochs, since their speed depends on which part of the file is being written, and
then for a few windows after the file has been dropped from the page cache. `fit` trains the `small` model, and compares
anonymous memory and the final weights. Each program has a process of its own. The file lies in --folder, and is gone
afterwards.
"""

import contextlib
import itertools
import mmap
import os
import re
import statistics
import tempfile
import threading
import time
import zlib
from pathlib import Path
from typing import Annotated
from unittest import mock

import typer

from hotset.trainer import HotEmbedding, Settings, ShardReader, fit
from hotset.trainer.checkpoint import files as checkpoint_files
from tests.benchmarks.train import in_own_process
from tests.trainer.generated import kaggle_like

EPOCHS = 6
UNCACHED_STEPS = 512


def rate_of(embedding, reader, epoch, steps=None):
    reader.set_epoch(epoch)
    start = time.perf_counter()
    with contextlib.closing(embedding.prefetch(reader)) as batches:
        samples = sum(map(len, itertools.islice(batches, steps)))
    return samples / (time.perf_counter() - start)


def feed(dataset, tiny, storage):
    """Samples a second: over all epochs, in the slowest and in the fastest, and then without the cache."""
    files = []

    def mapping(descriptor, size, real=mmap.mmap):
        files.append((os.dup(descriptor), real(descriptor, size)))
        return files[-1][1]

    for source in (tiny, dataset):  # the first loads the kernels
        reader = ShardReader(source, order="mixed")
        with mock.patch.object(mmap, "mmap", mapping):
            embedding = HotEmbedding(reader.manifest, device="cpu", cold_storage=storage)
        epochs = [rate_of(embedding, reader, epoch) for epoch in range(EPOCHS)]
    rates = statistics.harmonic_mean(epochs), min(epochs), max(epochs)
    if not storage:
        return *rates, None
    descriptor, mapped = files[-1]
    mapped.flush()
    mapped.madvise(mmap.MADV_DONTNEED)  # the cache keeps pages that are dirty or mapped
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    return *rates, rate_of(embedding, reader, EPOCHS, UNCACHED_STEPS)


def train(dataset, storage):
    """Samples a second, the peak of anonymous memory in GiB, and a checksum of the checkpoint, which is not kept."""
    peak = 0
    checksum = 0

    def watch():
        nonlocal peak
        while True:
            peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
            time.sleep(0.02)

    def write(path, tensors):
        nonlocal checksum
        for tensor in tensors.values():
            checksum = zlib.crc32(tensor.numpy().data, checksum)
        return 0

    threading.Thread(target=watch, daemon=True).start()
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.multiple(checkpoint_files, _write_file=write, _write_index=mock.DEFAULT),
    ):
        metrics = fit(dataset, run, Settings(model="small", device="cpu", cold_storage=storage), checkpoint_seconds=1e9)
    return metrics["samples_per_second"], peak / 2**20, checksum


def main(
    part: Annotated[list[str] | None, typer.Option(show_default="feed, fit")] = None,
    feed_samples: int = 5_000_000,
    fit_samples: int = 2_000_000,
    scale: float = 1.0,
    folder: Annotated[Path | None, typer.Option(help="Keeps the generated shards for the next run.")] = None,
):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        programs = {"memory": None, "`--cold-storage`": f"{scratch}/cold"}
        sizes = {"scale": 2 * scale, "hot_scale": scale}
        if "feed" in (part or ["feed"]):
            dataset = kaggle_like(folder or scratch, feed_samples, **sizes)
            tiny = kaggle_like(folder or scratch, 5000, scale=0.01)
            print("| Cold rows in | Feed, samples/s | Slowest epoch | Fastest | Cold cache |\n|---|--:|--:|--:|--:|")
            for name, storage in programs.items():
                rates = in_own_process(feed, dataset, tiny, storage and f"{storage}-feed")
                print(f"| {name} | {' | '.join(f'{rate:,.0f}' if rate else '' for rate in rates)} |", flush=True)
        if "fit" in (part or ["fit"]):
            dataset = kaggle_like(folder or scratch, fit_samples, **sizes)
            print("\n| Cold rows in | `fit`, samples/s | Anonymous memory, GiB | Checkpoint's CRC |\n|---|--:|--:|--:|")
            for name, storage in programs.items():
                rate, peak, checksum = in_own_process(train, dataset, storage)
                print(f"| {name} | {rate:,.0f} | {peak:.2f} | {checksum:08x} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
