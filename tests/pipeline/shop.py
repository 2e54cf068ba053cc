"""A small shop's log, and a way to read a dataset back as raw samples."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from hotset.pipeline import preprocess
from tests.pipeline.audit import read_vocabulary

CASES = Path(__file__).parents[1] / "fixtures/misread"
SCHEMA = CASES / "near_header/schema.toml"
LINES = ["1,2.5,u1,hat", "0,4.0,u2,mug", "0,1.5,u1,pen", "1,8.0,u3,mug", "0,3.0,u4,hat"]
SAMPLES = [json.loads(line) for line in (CASES / "near_header/expected.txt").read_text().splitlines()]


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def samples_of(dataset):
    """In the log's order. A missing or unseen value is None."""
    tables = [table["name"] for table in json.loads((dataset / "manifest.json").read_text())["tables"]]
    raw = {table: read_vocabulary(dataset, table)["value"] for table in tables}
    shards = [path for path in dataset.glob("*/*/*.parquet") if path.parts[-3] != "vocab"]
    samples = sorted((row for path in shards for row in pq.read_table(path).to_pylist()), key=lambda row: row["row"])
    return [
        {name: raw[name][value] if name in raw else value for name, value in sample.items() if name != "row"}
        for sample in samples
    ]


def read(log, tmp_path, schema=SCHEMA, **options):
    preprocess(log, tmp_path / "out", schema=schema, **{"holdout": 0} | options)
    return samples_of(tmp_path / "out")
