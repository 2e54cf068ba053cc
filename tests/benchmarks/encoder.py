"""`Encoder` on a dataset with Criteo's schema: loading, one row, and large batches of a log's rows.

python -m tests.benchmarks.encoder DATASET LOG [--rows 500000]
"""

import argparse
import resource
import statistics
import time

import polars as pl

from hotset.schemas import Manifest


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("log")
    parser.add_argument("--rows", type=int, default=500_000)
    options = parser.parse_args()
    manifest = Manifest.load(options.dataset)

    started = time.perf_counter()
    from hotset.pipeline import Encoder

    encoder = Encoder.load(options.dataset)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Loading {sum(table.num_embeddings for table in manifest.tables):,} rows: {seconds:.1f} s, {peak:.2f} GiB")

    types = dict.fromkeys(["label", *manifest.dense_columns], pl.Int64) | dict.fromkeys(manifest.id_columns, pl.String)
    frame = pl.scan_csv(options.log, separator="\t", has_header=False, schema=types).head(options.rows).collect()
    each = sorted(seconds_of(lambda row=row: encoder.encode([row])) for row in frame.head(2000).to_dicts())
    print(f"One row, as a dict: {1e3 * statistics.median(each):.1f} ms; 99th percentile {1e3 * each[-20]:.1f} ms")
    forms = {
        "Polars": frame,
        "Arrow": frame.to_arrow(),
        "pandas": frame.to_pandas(),
        "dicts": frame[:50_000].to_dicts(),
    }
    for name, rows in forms.items():
        seconds = statistics.median(seconds_of(lambda rows=rows: encoder.encode(rows)) for _ in range(3))
        print(f"{len(rows):,} rows, {name}: {len(rows) / seconds:,.0f} a second")


if __name__ == "__main__":
    main()
