"""ShardReader against PyArrow alone on the same generated shards, and its memory as the dataset grows.

python -m tests.benchmarks.reader [--rows 5000000 --rows 45000000] [--folder KEEP_SHARDS_HERE]
"""

import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq
import typer

from hotset.trainer import ShardReader
from tests.trainer.generated import kaggle_like


def decode(path, use_threads, checksums=False):
    with pq.ParquetFile(path, page_checksum_verification=checksums) as shard:
        groups = range(shard.num_row_groups)
        return sum(shard.read_row_group(group, use_threads=use_threads).num_rows for group in groups)


def arrow_by_column(dataset):
    return sum(decode(path, use_threads=True) for path in dataset.glob("train/*/*.parquet"))


def arrow_by_shard(dataset, checksums=False):
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return sum(pool.map(lambda path: decode(path, False, checksums), dataset.glob("train/*/*.parquet")))


def arrow_with_checksums(dataset):
    return arrow_by_shard(dataset, checksums=True)


def reader_interleaved(dataset):
    return sum(map(len, ShardReader(dataset)))


def reader_mixed(dataset):
    return sum(map(len, ShardReader(dataset, order="mixed")))


def measure(read, dataset, repeats):
    """Runs in a process of its own, so that the peak is this reader's. The first pass only warms up."""
    rates = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        rates.append(read(dataset) / (time.perf_counter() - start))
    peak_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return statistics.median(rates[1:]), peak_kib / 1024


def main(rows: Annotated[list[int] | None, typer.Option()] = None, folder: Path | None = None, repeats: int = 3):
    print("| Rows | Program | Million samples/s | Of PyArrow's best | Peak MiB |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for samples in rows or [5_000_000, 45_000_000]:
            dataset = kaggle_like(folder or scratch, samples)
            results = {}
            for read in (
                arrow_by_column,
                arrow_by_shard,
                arrow_with_checksums,
                reader_interleaved,
                reader_mixed,
            ):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    results[read.__name__] = process.submit(measure, read, dataset, repeats).result()
            best = max(rate for name, (rate, _) in results.items() if name.startswith("arrow"))
            for name, (rate, peak) in results.items():
                print(
                    f"| {samples:,} | {name} | {rate / 1e6:.2f} | {rate / best:.0%} | {peak:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
