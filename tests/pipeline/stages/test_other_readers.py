"""Other people's Parquet readers find in our files the numbers that we put there."""

import duckdb
import fastparquet
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import export, preprocess
from hotset.schemas import Manifest, shards
from hotset.schemas.manifest import Column


def by_fastparquet(path):
    with open(path, "rb") as file:
        return {name: column.to_numpy() for name, column in fastparquet.ParquetFile(file).to_pandas().items()}


READERS = {
    "pyarrow": lambda path: pq.ParquetFile(path).read().to_pydict(),
    "polars": lambda path: pl.read_parquet(path).to_dict(as_series=False),
    "duckdb": lambda path: duckdb.read_parquet(str(path)).fetchnumpy(),
    "fastparquet": by_fastparquet,
}


@pytest.fixture(params=READERS)
def read(request):
    return READERS[request.param]


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)


def test_a_shard_of_several_row_groups_and_tables_of_any_size(read, tmp_path):
    draw, samples = np.random.default_rng(0), shards.ROW_GROUP_SAMPLES + 1000
    table_rows = {"tiny": 3, "widest_packed": 2**27, "wider": 2**28, "widest": 2**31 - 1}
    columns = [Column("row", "row", "int64"), Column("label", "label", "int8"), Column("price", "dense", "float32")]
    columns += [Column(name, "id", "int32", table=name) for name in table_rows]
    arrays = {
        "row": 5 * 10**9 + np.cumsum(draw.integers(1, 4, samples)),
        "label": draw.integers(0, 2, samples, np.int8),
        "price": draw.random(samples, np.float32),
        **{name: draw.integers(0, rows, samples, np.int32) for name, rows in table_rows.items()},
    }
    writer = shards.ShardWriter(columns, table_rows)
    writer.append(list(arrays.values()))
    assert_same(read(tmp_path / writer.save(str(tmp_path), "train", "cold", 0).path), arrays)


def test_a_dataset_and_its_export(read, dataset, tmp_path):
    export(dataset, tmp_path, format="hugectr")
    paths = [*(dataset / shard.path for shard in Manifest.load(dataset).shards), *tmp_path.glob("*/*.parquet")]
    assert len(paths) > 6
    for path in paths:
        assert_same(read(path), READERS["pyarrow"](path))


def test_the_pipeline_does_not_pack_the_ids_of_huge_tables(log, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_MOST_PACKED_ROWS", 500)
    manifest = preprocess(log, tmp_path / "out")
    group = pq.read_metadata(tmp_path / "out" / manifest.shards[0].path).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    packed = {chunk.path_in_schema for chunk in chunks if "DELTA_BINARY_PACKED" in chunk.encodings}
    assert packed == {"row", *(table.name for table in manifest.tables if table.num_embeddings <= 500)}
    assert 1 < len(packed) < len(manifest.tables)
