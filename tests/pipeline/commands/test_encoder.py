"""`Encoder` against `apply`, and what it says of bad rows."""

import datetime
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import Encoder, apply, preprocess
from hotset.schemas import DatasetError, InputError
from tests.pipeline.invented import random_columns, random_samples, write_log, write_schema

RULES = [
    {"name": "day", "role": "categorical", "type": "integer", "sql": "EXTRACT(DAY FROM timestamp)"},
    {"name": "both", "role": "categorical", "type": "string", "sql": "CONCAT(ARRAY_LENGTH(c0), '/', \"integer\" % 3)"},
    {"name": "size", "role": "dense", "transform": "log1p", "sql": "LENGTH(string) - x - 9"},
]
SHOP = [
    {"name": "price", "role": "dense", "transform": "none"},
    {"name": "item", "role": "categorical", "type": "integer", "aliases": ["sku"]},
    {"name": "seen", "role": "categorical", "type": "integer", "table": "item", "max_length": 2, "separator": "|"},
    {"name": "kind", "role": "ignore", "type": "string"},
    {"name": "bought", "role": "label", "sql": "kind = 'buy'"},
    {"name": "w", "role": "weight"},
]
ROW = {"price": 2.5, "item": 5, "seen": [7]}


def written(dataset, names):
    return pa.concat_tables(map(pq.read_table, dataset.glob("test/*/*.parquet"))).sort_by("row").select(names)


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_apply_on_random_schemas(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("hotset.pipeline.commands.encoder._CELLS_AT_ONCE", 1000)
    columns = random_columns(seed)
    schema = write_schema(tmp_path / "schema.toml", columns + RULES)
    old = write_log(tmp_path / "old", random_samples(columns, 300, seed))
    manifest = preprocess(old, tmp_path / "dataset", schema=schema, hot_budget="50%", min_count=1 + seed % 2)
    rows = random_samples(columns, 400, seed + 100)
    apply(tmp_path / "dataset", write_log(tmp_path / "new", rows), tmp_path / "applied")
    expected = written(tmp_path / "applied", [*manifest.dense_columns, *manifest.id_columns, *manifest.list_columns])
    assert {0, 1, 2} <= set(expected["c0"].combine_chunks().flatten().to_pylist())

    encoder = Encoder.load(tmp_path / "dataset")
    table = pa.Table.from_pylist(rows)
    as_text = pl.read_csv(tmp_path / "new", separator="\t", infer_schema=False)
    for given in (rows, table, table.drop_columns(["y", "w"]), pl.DataFrame(table), pd.DataFrame(rows), as_text):
        assert encoder.encode(given).equals(expected), type(given)
    with ThreadPoolExecutor(4) as pool:
        singly = list(pool.map(lambda row: encoder.encode([row]), rows[:40]))
    assert pa.concat_tables(singly).equals(expected[:40])


def test_it_equals_apply_on_criteo_without_the_shards(log, dataset, tmp_path):
    manifest = apply(dataset, log, tmp_path / "applied")
    names = [*manifest.dense_columns, *manifest.id_columns]
    shutil.copytree(
        dataset, tmp_path / "served", ignore=shutil.ignore_patterns("train", "validation", "test", "report")
    )
    rows = pd.read_csv(log, sep="\t", names=["label", *names], dtype=dict.fromkeys(manifest.id_columns, str))
    assert Encoder.load(tmp_path / "served").encode(rows).equals(written(tmp_path / "applied", names))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "log").write_text("1,5,7|5,buy,1\n2,5,,view,1\n3,9,9,test,1\n")
    schema = write_schema(folder / "schema.toml", SHOP, where="price < 3", missing=["-1"])
    preprocess(folder / "log", folder / "out", schema=schema, holdout=0)
    return folder / "out"


def test_rows_as_a_service_has_them(shop):
    rows = [
        {"price": 99, "SKU": 7, "seen": (9, 7, np.int64(5)), "kind": 3, "w": -1, "other": {"a": 1}},
        {"price": "2.5", "SKU": "5", "seen": "5|-1"},
        {"price": float("nan"), "SKU": 9.0, "seen": None},
        {"price": True, "SKU": -1, "seen": np.array([7.0])},
        {},
    ]
    encoder = Encoder.load(shop)
    expected = {"price": [99, 2.5, 0, 1, 0], "item": [3, 2, 1, 0, 0], "seen": [[3, 2], [2, 0], [], [3], []]}
    assert encoder.encode(rows).to_pydict() == expected
    assert pa.concat_tables(encoder.encode([row]) for row in rows).to_pydict() == expected
    assert encoder.encode([]).schema == encoder.encode(rows).schema


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "cheap"}, "price: 'cheap' is not a number"),
        ({"price": float("inf")}, "price: 'inf' is not a number"),
        ({"price": datetime.date(2024, 3, 1)}, "price: '2024-03-01' is not a number"),
        ({"item": 2**70}, "item: .* is not a 64-bit integer"),
        ({"item": 2.0**53}, "item: .* too large to hold an id"),
        ({"item": [5]}, r"item: \[5\] is not a single value"),
        ({"seen": 5}, "seen: 5 is not a list"),
        ({"seen": [5, "x"]}, "seen: in entry 2 of its list, 'x'"),
    ],
)
def test_a_bad_value_is_named_by_row_and_column(change, message, shop, monkeypatch):
    monkeypatch.setattr("hotset.pipeline.commands.encoder._CELLS_AT_ONCE", 16)
    with pytest.raises(InputError, match=rf"row 201 \(index 200\), column {message}"):
        Encoder.load(shop).encode([ROW] * 200 + [ROW | change])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pa.Table.from_pylist([ROW]).drop_columns("item"), "lack the column item"),
        ([{"price": 1, "item_id": 5}], "lack item, and have 'item_id', which resembles it"),
        ([{"a": 1}], "none of the schema's columns"),
        ([ROW | {"sku": 5}], "item twice"),
        (pl.DataFrame([ROW | {"seen": 7}]), "int64 in the column seen, where the schema expects lists"),
        (ROW, "a list of dicts, not this dict"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_rows_of_another_shape(rows, message, shop):
    with pytest.raises(InputError, match=message):
        Encoder.load(shop).encode(rows)


def test_times_of_several_types_in_one_batch(tmp_path):
    time = {"name": "time", "role": "ignore", "type": "timestamp"}
    hour = {"name": "hour", "role": "dense", "transform": "none", "sql": "EXTRACT(HOUR FROM time)"}
    schema = write_schema(tmp_path / "schema.toml", [{"name": "y", "role": "label"}, SHOP[1], time, hour])
    preprocess(
        write_log(tmp_path / "log", [{"y": 1, "item": 5, "time": 10**9}]), tmp_path / "out", schema=schema, holdout=0
    )
    noon = datetime.datetime(2024, 3, 1, 12)
    times = [noon.date(), noon, 1709294400, "2024-03-01T14:00+02:00", pd.Timestamp(noon, tz="Asia/Tokyo"), pd.NaT]
    encoded = Encoder.load(tmp_path / "out").encode([{"time": time} for time in times])
    assert encoded["hour"].to_pylist() == [0, 12, 12, 12, 3, 0]


def test_strings_with_the_same_hash_keep_their_ids(tmp_path, monkeypatch):
    columns = [{"name": "y", "role": "label"}, {"name": "item", "role": "categorical", "type": "string"}]
    log = write_log(tmp_path / "log", [{"y": 1, "item": item} for item in ("a", "b", "ab")])
    preprocess(log, tmp_path / "out", schema=write_schema(tmp_path / "schema.toml", columns), holdout=0)
    monkeypatch.setattr("hotset.pipeline.values.keys_of", lambda texts: np.zeros(len(texts), np.uint64))
    encoded = Encoder.load(tmp_path / "out").encode(pa.table({"item": ["b", "ab", "a", "ba", "c", None]}))
    assert encoded["item"].to_pylist() == [4, 3, 2, 1, 1, 0]


def test_a_damaged_vocabulary(shop, tmp_path):
    shutil.copytree(shop, tmp_path / "copy")
    (tmp_path / "copy/vocab/item/part-00000.parquet").unlink()
    with pytest.raises(DatasetError, match=r"part-00000\.parquet is missing"):
        Encoder.load(tmp_path / "copy")


@pytest.mark.slow
def test_a_released_dataset_needs_neither_dask_nor_torch():
    dataset = Path(__file__).parents[2] / "fixtures/dataset-v1/dataset"
    program = f"""
import sys
from hotset.pipeline import Encoder
encoded = Encoder.load({str(dataset)!r}).encode([{{"shop": 10**9}}])
print(encoded["shop"].to_pylist(), {{"dask", "torch"}} & {{*sys.modules}})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1] set()\n"
