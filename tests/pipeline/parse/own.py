"""A log and a schema written on the spot, and what a run makes of them."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq

from tests.pipeline.shop import read

LABEL = 'name = "y", role = "label"'
ITEM = 'name = "item", role = "categorical", type = "string"'


def write_schema(folder, *columns, keys=""):
    path = folder / "schema.toml"
    path.write_text(f"{keys}\ncolumns = [{', '.join(f'{{ {column} }}' for column in columns)}]\n")
    return path


def write_log(folder, content):
    """Text, bytes, or for Parquet a dict of columns."""
    path = folder / "log"
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def run(folder, content, *columns, keys="", **options):
    """The samples in raw values, as tuples."""
    samples = read(write_log(folder, content), folder, write_schema(folder, *columns, keys=keys), **options)
    return [tuple(sample.values()) for sample in samples]


def rejected(folder):
    lines = (folder / "out/report/rejected.jsonl").read_text().splitlines()
    return [(bad["line"], bad["row"], bad["column"], bad["text"]) for bad in map(json.loads, lines)]


def seeds(count):
    """Of a property test: the first so many, or the range HOTSET_FUZZ_SEEDS=FIRST:END."""
    return range(*map(int, os.environ.get("HOTSET_FUZZ_SEEDS", f"0:{count}").split(":")))
