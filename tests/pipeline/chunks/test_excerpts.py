"""A chunk's raw values."""

import importlib

import pytest

from hotset.pipeline import preprocess
from hotset.pipeline.chunks.excerpts import raw_table
from tests.pipeline.invented import random_columns, random_samples, write_log, write_schema


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("seed", [0, 2])
def test_raw_values_come_back(seed, tmp_path, monkeypatch):
    columns = random_columns(seed)
    samples = random_samples(columns, 400, seed)
    samples[7]["y"] = "bad"
    found = []

    def read_chunks(build, log, max_bad_share):
        found.extend(sample for chunk in log.chunks for sample in raw_table(log, chunk).to_pylist())

    monkeypatch.setattr(importlib.import_module("hotset.pipeline.commands.preprocess"), "screen", read_chunks)
    schema = write_schema(tmp_path / "schema.toml", columns)
    preprocess(write_log(tmp_path / "log", samples), tmp_path / "out", schema=schema, on_bad_row="skip")

    def raw(column, value):
        return int(value) if value and column.get("type") == "integer" else value

    shown = [column for column in columns if column["role"] not in ("label", "dense") and "max_length" not in column]
    expected = [{"row": n} | {c["name"]: raw(c, each[c["name"]]) for c in shown} for n, each in enumerate(samples)]
    assert found == expected[:7] + expected[8:]
