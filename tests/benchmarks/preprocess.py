"""`make bench`: `hotset preprocess` beside the Polars script, on the same generated log, in alternating runs."""

import argparse
import json
import multiprocessing
import statistics
import sys
from pathlib import Path

from tests.benchmarks.processes import HOTSET, generated_log, measure

NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def convert(log, target):
    """The log as comma CSV with a header, as gzip, or as Snappy Parquet with integers and hex strings."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    if target.suffix == ".parquet":
        types = {name: pa.string() if name[0] == "C" else pa.int32() for name in NAMES}
        options = csv.ConvertOptions(column_types=types, strings_can_be_null=True)
        reader = csv.open_csv(
            log, csv.ReadOptions(column_names=NAMES, block_size=128 << 20), csv.ParseOptions(delimiter="\t"), options
        )
        with parquet.ParquetWriter(target, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
        return
    from isal import igzip

    with log.open("rb") as source, igzip.open(target, "wb") if target.suffix == ".gz" else target.open("wb") as sink:
        sink.write(",".join(NAMES).encode() + b"\n" if target.suffix == ".csv" else b"")
        while block := source.read(1 << 24):
            sink.write(block.replace(b"\t", b",") if target.suffix == ".csv" else block)


def repeat(sample, target, rows):
    """A real sample again and again. Each time, the ids that it has at most twice are new ones."""
    import polars as pl

    frame = pl.read_csv(sample, separator="\t", has_header=False, new_columns=NAMES, infer_schema=False)
    ids = pl.col(NAMES[14:])
    rare = frame.select((pl.len().over(name) <= 2).alias(name) for name in NAMES[14:])
    with target.open("wb") as file:
        for turn in range(-(-rows // len(frame))):
            fresh = frame.select(ids.hash(turn).cast(pl.String).str.tail(8))
            changed = [fresh[name].zip_with(rare[name], frame[name]) for name in NAMES[14:]]
            lines = frame.with_columns(changed).head(rows - turn * len(frame))
            lines.write_csv(file, separator="\t", include_header=False)


def made(target, make, source, *arguments):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    draft = target.with_suffix(f".draft{target.suffix}")
    if not target.exists():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(make, (source, draft, *arguments))
        draft.rename(target)
    return target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--forms", action="store_true", help="also time `frequency`, and CSV, Parquet and gzip")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    parser.add_argument("--sample", type=Path, help="a real Criteo log, to repeat in place of the generated one")
    parser.add_argument("--against", type=Path, help="also time this other checkout")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.sample:
        log = made(options.folder / f"repeated-{options.rows}.tsv", repeat, options.sample, options.rows)
    else:
        log = generated_log(options.folder, options.rows)
    out = options.folder / "dataset"

    def hotset(source, selection="samples"):
        settings = ["--holdout", 0, "--hot-budget", "6.8%", "--selection", selection]
        return source, [*HOTSET, "preprocess", source, "--out", out, *settings]

    measure(hotset(log)[1], writes=out)  # compiles the kernels, and finds the hot set's size
    hot_rows = sum(table["hot_rows"] for table in json.loads((out / "manifest.json").read_text())["tables"])
    programs = {
        "Polars script": (log, [sys.executable, Path(__file__).with_name("polars_script.py"), log, out, hot_rows]),
        "hotset": hotset(log),
    }
    if options.against:
        programs[str(options.against)] = (log, ["env", f"PYTHONPATH={options.against}/.src", *hotset(log)[1]])
    if options.forms:
        programs["hotset, `frequency`"] = hotset(log, "frequency")
        for name, suffix in {"CSV": ".csv", "Parquet": ".parquet", "gzip": ".gz"}.items():
            programs[f"hotset, from {name}"] = hotset(made(log.with_suffix(suffix), convert, log))

    results = {name: [] for name in programs}
    for _ in range(options.runs):
        for name, (source, command) in programs.items():
            results[name].append(measure(command, reads=source, writes=out))
            print(f"{name}: {results[name][-1].seconds:.1f} s", file=sys.stderr)

    print(f"{options.rows:,} rows, {hot_rows:,} hot embedding rows; median and range of {options.runs} runs\n")
    print("| Program | Seconds | Rows/s | Against the script | Peak memory |\n|---|--:|--:|--:|--:|")
    peer = statistics.median(run.seconds for run in results["Polars script"])
    for name, runs in results.items():
        times = [run.seconds for run in runs]
        middle = statistics.median(times)
        peak = max(run.peak_gib for run in runs)
        spread = f"{middle:.1f} ({min(times):.1f} to {max(times):.1f})"
        print(f"| {name} | {spread} | {options.rows / middle / 1e6:.2f}M | {peer / middle:.2f}x | {peak:.2f} GiB |")


if __name__ == "__main__":
    main()
