"""Datasets stored by earlier releases open whole. The fixtures are generated, and must never be made again."""

import math
import tomllib
from pathlib import Path

import polars as pl
import pytest

from hotset.pipeline import apply, preprocess, rebudget, verify
from hotset.schemas import Manifest
from hotset.trainer import ShardReader
from tests.pipeline.audit import audit
from tests.pipeline.invented import Stored, read_log

V1 = Path(__file__).parents[2] / "fixtures/dataset-v1"
LISTS = Path(__file__).parents[2] / "fixtures/dataset-v1-lists"
JOINS = Path(__file__).parents[2] / "fixtures/dataset-v1-joins"


@pytest.fixture
def rows():
    fields = [line.split("\t") for line in (V1 / "log.tsv").read_text().splitlines()]
    return [(int(f[0]), [math.log1p(max(int(f[1]), 0))], f[2:]) if len(f) == 5 else None for f in fields]


def test_version_1(rows, tmp_path):
    assert verify(V1 / "dataset") == []
    assert sorted(row for batch in ShardReader(V1 / "dataset") for row in batch.rows) == [*range(7), *range(8, 36)]
    rebudget(V1 / "dataset", tmp_path / "wider", hot_budget="80%")
    assert audit(tmp_path / "wider", rows)["train"] > audit(V1 / "dataset", rows)["train"]
    apply(V1 / "dataset", V1 / "log.tsv", tmp_path / "new", on_bad_row="skip")
    audit(tmp_path / "new", rows, train_rows=[row for row in rows[:36] if row])


def test_version_1_with_lists_weights_kept_columns_scattered_splits_and_parents(tmp_path):
    columns = tomllib.loads((LISTS / "schema.toml").read_text())["columns"]
    samples = read_log(LISTS / "log.tsv", columns)
    rebudget(LISTS / "dataset", tmp_path / "wider", hot_budget="80%")
    apply(LISTS / "dataset", LISTS / "log.tsv", tmp_path / "new")
    for dataset in (LISTS / "dataset", tmp_path / "wider", tmp_path / "new"):
        assert verify(dataset) == []
        Stored(dataset).check_samples(columns, samples)
    again = preprocess(LISTS / "log.tsv", tmp_path / "out", extends=LISTS / "dataset", holdout=0.25, holdout_by="time")
    assert again.id_space == again.parent_id_space
    assert Stored(tmp_path / "out").rows("test") == Stored(LISTS / "dataset").rows("test")


def test_version_1_with_joins_buckets_hashes_vectors_and_labels(tmp_path):
    """Its side tables are in several parts, which keys find by their hashes."""
    assert verify(JOINS / "dataset") == []
    apply(JOINS / "dataset", JOINS / "log.csv", tmp_path / "new")
    assert pl.read_parquet(tmp_path / "new/test/hot").equals(pl.read_parquet(JOINS / "dataset/train/hot"))


def test_the_same_log_still_gets_the_same_ids(tmp_path):
    again = preprocess(V1 / "log.tsv", tmp_path / "out", schema=V1 / "schema.toml", on_bad_row="skip")
    assert again.id_space == Manifest.load(V1 / "dataset").id_space
