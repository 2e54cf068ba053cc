"""Other people's Parquet readers find in our files the numbers that we put there."""

import duckdb
import fastparquet
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import export, preprocess
from hotset.pipeline.shards.files import ShardWriter
from hotset.schemas import Manifest, layout, shards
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
    writer = ShardWriter(columns)
    writer.append(list(arrays.values()))
    assert_same(read(tmp_path / writer.save(str(tmp_path), "train", "cold", 0).path), arrays)


def every_kind_of_column(samples):
    draw = np.random.default_rng(samples)
    lengths = draw.integers(0, 4, samples)

    def kept(values, kind):
        return pa.array(values, mask=draw.random(samples) < 0.3).cast(kind)

    def dense(distinct):
        return draw.normal(size=distinct).astype(np.float32)[draw.integers(distinct, size=samples)]

    return {
        Column("row", "row", "int64"): np.arange(samples) * 3 + 2**40,
        Column("label", "label", "int8"): draw.integers(0, 2, samples, np.int8),
        **{Column(f"dense{n}", "dense", "float32"): dense(n) for n in (1, 2, 3, 16, 17, 256, 257, 10**5)},
        **{
            Column(f"id{bits}", "id", "int32", table="t"): draw.integers(0, 2**bits, samples, np.int32)
            for bits in range(28)
        },
        Column("seen", "list", layout.ID_LIST, table="t"): shards.as_lists(
            draw.integers(0, 999, lengths.sum(), np.int32), lengths
        ),
        Column("empty", "list", layout.ID_LIST, table="t"): shards.as_lists(np.empty(0, np.int32), 0 * lengths),
        Column("weight", "weight", "float32"): pa.array(dense(5)),
        Column("größe", "keep", "string"): kept(draw.choice(["", "ä", "long" * 99], samples), pa.string()),
        Column("nothing", "keep", "string"): pa.nulls(samples, pa.string()),
        Column("count", "keep", "int64"): kept(draw.integers(-(2**63), 2**63, samples), pa.int64()),
        Column("price", "keep", "float64"): kept(draw.normal(size=samples), pa.float64()),
        Column("time", "keep", layout.TIMESTAMP): kept(draw.integers(2**50, size=samples), pa.timestamp("us", "UTC")),
    }


def by_duckdb(path):
    return pa.table(duckdb.read_parquet(str(path)).arrow())


@pytest.mark.parametrize("samples", [1, 2, 7, 33, 128, 129, 130, 2000])
def test_every_kind_of_column_at_sizes_around_a_block(samples, tmp_path):
    columns = every_kind_of_column(samples)
    writer = ShardWriter(list(columns))
    for _ in range(2):
        writer.append(list(columns.values()))
    path = tmp_path / writer.save(str(tmp_path), "train", "hot", 0).path
    once = pa.Table.from_arrays(list(columns.values()), schema=shards.shard_schema(list(columns)))
    expected = pa.concat_tables([once, once])

    assert pq.ParquetFile(path, page_checksum_verification=True).read() == expected
    assert pl.read_parquet(path).to_arrow().to_pydict() == expected.to_pydict()
    assert by_duckdb(path).cast(expected.schema) == expected
    flat = [column.name for column in columns if column.role != "list"]
    with open(path, "rb") as file:
        frame = fastparquet.ParquetFile(file).to_pandas(flat)
    assert pa.table(frame).cast(expected.select(flat).schema).to_pydict() == expected.select(flat).to_pydict()
    rows = pq.read_metadata(path).row_group(1).column(0).statistics
    assert (rows.min, rows.max) == (2**40, 2**40 + 3 * (samples - 1))


def test_a_dataset_and_its_export(read, dataset, tmp_path):
    export(dataset, tmp_path, format="hugectr")
    paths = [*(dataset / shard.path for shard in Manifest.load(dataset).shards), *tmp_path.glob("*/*.parquet")]
    assert len(paths) > 6
    for path in paths:
        assert_same(read(path), READERS["pyarrow"](path))


def test_a_vocabulary(log, tmp_path):
    preprocess(log, tmp_path / "old", holdout=0.5)
    for part in preprocess(log, tmp_path / "out", extends=tmp_path / "old", selection="fae").vocabulary:
        path = tmp_path / "out" / part.path
        expected = pq.read_table(path).to_pydict()
        assert list(expected) == ["id", "value", "count", "rank", "score", "parent_id"]
        assert pl.read_parquet(path).to_dict(as_series=False) == by_duckdb(path).to_pydict() == expected
