"""A generated ad log with two side tables: joined by hotset, joined beforehand, and joined by Polars before hotset."""

import argparse
import statistics
import sys
from pathlib import Path

from tests.benchmarks.processes import HOTSET, Measured, measure

JOINS = """
joins = [
    { name = "users", path = "users.parquet", on = "user" },
    { name = "items", path = "items.parquet", on = "item" },
]
"""
COLUMNS = """
columns = [
    { name = "click", role = "label" },
    { name = "user", role = "categorical", type = "integer" },
    { name = "item", role = "categorical", type = "string" },
    { name = "site", role = "categorical", type = "integer" },
    { name = "bid", role = "dense", transform = "log1p" },
    { name = "country", role = "categorical", type = "string", from = "users" },
    { name = "segment", role = "categorical", type = "integer", from = "users" },
    { name = "age", role = "dense", transform = "none", from = "users" },
    { name = "brand", role = "categorical", type = "string", from = "items" },
    { name = "category", role = "categorical", type = "integer", from = "items" },
    { name = "price", role = "dense", transform = "log1p", from = "items" },
]
"""


def write_sides(folder, rows):
    import numpy as np
    import polars as pl

    draw = np.random.default_rng(0)
    keys = pl.Series(draw.permutation(rows))
    countries = "country" + pl.Series(draw.integers(200, size=rows)).cast(pl.String)
    brands = "brand" + pl.Series(draw.integers(20_000, size=rows)).cast(pl.String)
    users = {"user": keys, "country": countries, "segment": draw.integers(5000, size=rows)}
    items = {"item": "sku" + keys.cast(pl.String), "brand": brands, "category": draw.integers(900, size=rows)}
    pl.DataFrame(users | {"age": draw.integers(18, 80, rows)}).write_parquet(folder / "users.parquet")
    pl.DataFrame(items | {"price": draw.lognormal(3, 1, rows).round(2)}).write_parquet(folder / "items.parquet")
    (folder / "joins.toml").write_text(JOINS + COLUMNS)
    (folder / "joined.toml").write_text(COLUMNS.replace(', from = "users"', "").replace(', from = "items"', ""))


def write_log(folder, rows, keys):
    """Users and items follow Zipf's law."""
    import numpy as np
    import polars as pl

    draw = np.random.default_rng(1)
    user, item, site = (pl.Series((most ** draw.random(rows)).astype(int) - 1) for most in (keys, keys, 10_000))
    ids = {"user": user, "item": "sku" + item.cast(pl.String), "site": site}
    numbers = {"click": (draw.random(rows) < 0.1).astype(int), "bid": draw.lognormal(size=rows).round(2)}
    pl.DataFrame(ids | numbers).write_csv(folder / "log.csv")


def join(folder, name):
    """What one would write instead: streaming, and in the log's order, which the hold-out needs."""
    import polars as pl

    rows = pl.scan_csv(folder / "log.csv")
    for table, key in [("users", "user"), ("items", "item")]:
        rows = rows.join(pl.scan_parquet(folder / f"{table}.parquet"), on=key, how="left", maintain_order="left")
    getattr(rows, f"sink_{name.partition('.')[2]}")(folder / name)


def called(function, folder, *arguments):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    call = f"{function.__name__}(Path({str(folder)!r}), *{arguments!r})"
    return measure([sys.executable, "-c", f"from tests.benchmarks.joins import *; {call}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--side-rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    folder = options.folder / f"joins-{options.rows}-{options.side_rows}"
    larger = folder / "larger"
    if not (folder / "joined.csv").exists():
        larger.mkdir(parents=True, exist_ok=True)
        called(write_sides, folder, options.side_rows)
        called(write_sides, larger, 10 * options.side_rows)
        called(write_log, folder, options.rows, options.side_rows)
        called(join, folder, "joined.csv")

    def hotset(log, schema):
        settings = ["--schema", folder / schema, "--out", folder / "dataset", "--holdout", 0, "--memory", "2GiB"]
        return measure([*HOTSET, "preprocess", folder / log, *settings], reads=folder / log, writes=folder / "dataset")

    def polars_first(name):
        first, second = called(join, folder, name), hotset(name, "joined.toml")
        return Measured(first.seconds + second.seconds, max(first.peak_gib, second.peak_gib))

    programs = {
        "hotset, on rows that are already joined": lambda: hotset("joined.csv", "joined.toml"),
        "hotset, with both joins": lambda: hotset("log.csv", "joins.toml"),
        "Polars joins into CSV, and then hotset": lambda: polars_first("again.csv"),
        "Polars joins into Parquet, and then hotset": lambda: polars_first("again.parquet"),
        "hotset, with side tables of ten times the rows": lambda: hotset("log.csv", "larger/joins.toml"),
    }
    results = {name: [] for name in programs}
    for _ in range(options.runs):
        for name, program in programs.items():
            results[name].append(program())
            print(f"{name}: {results[name][-1]}", file=sys.stderr)

    print("| Program | Seconds | Peak memory |\n|---|--:|--:|")
    for name, runs in results.items():
        seconds = statistics.median(run.seconds for run in runs)
        print(f"| {name} | {seconds:.1f} | {max(run.peak_gib for run in runs):.2f} GiB |")


if __name__ == "__main__":
    main()
