import gzip
import json
import os

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import Coverage, preprocess, verify
from hotset.pipeline.chunks import encoding
from hotset.schemas import InputError, Manifest, SettingsError
from tests.pipeline import miniature
from tests.pipeline.audit import audit, criteo_rows, data_files, order_of_merit, read_vocabulary, stored_order


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.mark.usefixtures("small_tasks", "small_files")
@pytest.mark.parametrize("selection", ["samples", "frequency"])
@pytest.mark.parametrize(("min_count", "max_table_rows"), [(1, None), (2, 40)])
def test_shards_and_order_match_plain_python(log, tmp_path, selection, min_count, max_table_rows):
    out, rows = tmp_path / "out", criteo_rows(log.read_text().splitlines())
    manifest = preprocess(
        log, out, hot_budget="70%", selection=selection, min_count=min_count, max_table_rows=max_table_rows
    )

    assert 0 < audit(out, rows)["train"] < 1
    expected = order_of_merit(rows[:1800], selection, min_count=min_count, max_values=max_table_rows and 38)
    assert stored_order(out) == expected
    hot = expected[: (len(expected) + 52) * 7 // 10 - 52]
    assert [table.hot_rows for table in manifest.tables] == [2 + sum(t == n for t, _ in hot) for n in range(26)]
    assert [split.samples for split in manifest.splits.values()] == [1800, 150, 150]
    assert verify(out) == []


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize("selection", ["samples", "frequency", "fae"])
def test_bytes_depend_on_neither_workers_nor_memory_nor_cutting(log, tmp_path, monkeypatch, selection):
    options = {"hot_budget": "30%", "selection": selection, "embedding_dim": 512}
    whole = preprocess(log, tmp_path / "whole", workers=1, **options)
    lines = log.read_text().splitlines()
    for day, (start, stop) in {1: (0, 1), 2: (1, 1234), 10: (1234, None)}.items():
        write(tmp_path / "days" / f"day_{day}", lines[start:stop])
    miniature.shrink_tasks(monkeypatch)
    cut = preprocess(tmp_path / "days", tmp_path / "cut", workers=3, memory="2GiB", **options)

    assert data_files(tmp_path / "cut") == data_files(tmp_path / "whole")
    assert cut.id_space == whole.id_space


@pytest.mark.parametrize(("name", "share"), [("criteo_kaggle_137k", 0.295), ("criteo_terabyte_10k", None)])
@pytest.mark.slow
def test_real_samples(samples, tmp_path, name, share):
    path = samples / f"{name}.tsv.gz"
    preprocess(path, tmp_path / "out", hot_budget="6.8%", selection="frequency")
    found = audit(tmp_path / "out", criteo_rows(gzip.decompress(path.read_bytes()).decode().splitlines()))
    assert found["train"] == Coverage.load(tmp_path / "out").chosen.hot_samples
    assert share is None or found["train"] == pytest.approx(share, abs=0.005)


def test_counts_above_32_bits(lines, tmp_path, monkeypatch):
    """Each of three chunks claims to have seen its values 2^31 times as often as it did."""
    real = encoding.write_spill

    def inflated(location, arrays):
        arrays.entries[8].counts[:] <<= 31
        real(location, arrays)

    monkeypatch.setattr(encoding, "write_spill", inflated)
    monkeypatch.setattr("hotset.pipeline.chunks.parsing._MOST_IN_A_BUNDLE", 1)
    for day in range(3):
        write(tmp_path / "days" / f"day_{day}", lines[:1])
    preprocess(tmp_path / "days", tmp_path / "out", holdout=0)

    assert read_vocabulary(tmp_path / "out", "C9")["count"][2] == 3 * 2**31
    assert stored_order(tmp_path / "out")[0][0] == 8
    assert Coverage.load(tmp_path / "out").tables[8].lookups_by_count == (0,) * 32 + (3 * 2**31,)


def test_shards_read_as_plain_folders(dataset):
    train = pl.read_parquet(dataset / "train/*/*.parquet")
    assert dict(train.schema) == {
        "row": pl.Int64,
        "label": pl.Int8,
        **{f"I{n}": pl.Float32 for n in range(1, 14)},
        **{f"C{n}": pl.Int32 for n in range(1, 27)},
    }
    assert np.array_equal(np.sort(pq.read_table(dataset / "train")["row"]), train["row"].sort())
    assert pl.read_parquet(dataset / "vocab/C3/*.parquet")["count"].sum() == train.height == 1800


def test_held_out_files_are_left_out_of_the_input(lines, tmp_path):
    days = [
        write(tmp_path / "days" / f"day_{n}", lines[start : start + 21]) for n, start in ((2, 0), (10, 21), (3, 42))
    ]
    manifest = preprocess(tmp_path / "days", tmp_path / "a", holdout=days[2])
    assert [split.samples for split in manifest.splits.values()] == [42, 10, 11]
    audit(tmp_path / "a", criteo_rows(lines[:63]))

    manifest = preprocess(str(tmp_path / "days/day_*"), tmp_path / "b", validation=days[1], test=days[2])
    assert [split.samples for split in manifest.splits.values()] == [21, 21, 21]
    audit(tmp_path / "b", criteo_rows(lines[:63]))


def test_order_of_inputs(lines, tmp_path):
    days = {n: write(tmp_path / f"day_{n}", lines[:5]) for n in (1, 2, 10)}
    as_a_shell_sorts = preprocess([days[1], days[10], days[2]], tmp_path / "a")
    on_purpose = preprocess([days[2], days[1], days[10]], tmp_path / "b")
    assert [source.path for source in as_a_shell_sorts.inputs] == [str(days[n]) for n in (1, 2, 10)]
    assert [source.path for source in on_purpose.inputs] == [str(days[n]) for n in (2, 1, 10)]


def test_a_path_that_exists_is_no_glob(lines, tmp_path):
    write(tmp_path / "log1.tsv", lines[:3])
    literal = write(tmp_path / "log[1].tsv", lines[:7])
    assert preprocess(literal, tmp_path / "out[1]", holdout=0).vocabulary_samples == 7
    assert verify(tmp_path / "out[1]") == []


def test_a_dataset_among_the_logs_is_no_input(lines, tmp_path):
    write(tmp_path / "day_0", lines)
    first = preprocess(tmp_path, tmp_path / "out")
    assert preprocess(tmp_path, tmp_path / "out") == preprocess(tmp_path / "*", tmp_path / "out") == first


def test_a_log_beside_its_own_gzip_is_not_read_twice(lines, tmp_path):
    (tmp_path / "day_0.gz").write_bytes(gzip.compress(write(tmp_path / "day_0", lines).read_bytes()))
    with pytest.raises(InputError, match="look like the same log"):
        preprocess(tmp_path, tmp_path / "out")


def test_a_file_is_in_one_split_only(lines, tmp_path):
    log = write(tmp_path / "log.tsv", lines)
    os.link(log, tmp_path / "twin.tsv")
    with pytest.raises(InputError, match="given twice"):
        preprocess([log, tmp_path / "twin.tsv"], tmp_path / "out")
    with pytest.raises(InputError, match="Every input file is held out"):
        preprocess(log, tmp_path / "out", test=log)


@pytest.mark.parametrize("names", [("train.csv", "valid.csv", "test.csv"), ("train/part-0", "test/part-0")])
def test_a_folder_of_ready_splits_is_refused_with_its_command(lines, tmp_path, names):
    paths = [write(tmp_path / "x4" / name, lines) for name in names]
    with pytest.raises(InputError, match=f"hotset preprocess {paths[0]} .*--test {paths[-1]} --out"):
        preprocess(tmp_path / "x4", tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hot_budget": "100B"}, "holds 1 rows, and the 52 reserved"),
        ({"hot_budget": "0.1%"}, "reserved rows"),
        ({"hot_budget": "0.068"}, "expected a size"),
        ({"hot_budget": "-1MiB"}, "expected a size"),
        ({"hot_budget": "101%"}, "at most 100%"),
        ({"hot_budget": "1MiB", "target_hot_share": 0.5}, "not both"),
        ({"target_hot_share": 75}, "up to 1"),
        ({"holdout": 1}, "below 1"),
        ({"holdout": 0.1, "test": "x"}, "--holdout makes"),
        ({"selection": "best"}, "one of: samples"),
        ({"min_count": 0}, "at least 1"),
        ({"max_table_rows": 1}, "at least 2"),
        ({"workers": 0}, "at least 1"),
        ({"memory": "100MiB"}, "at least 768MiB"),
        ({"schema": "kriteo"}, "avazu, criteo"),
    ],
)
def test_bad_settings(log, tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        preprocess(log, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_budget_in_bytes(log, tmp_path):
    manifest = preprocess(log, tmp_path / "out", hot_budget="64.1KiB", embedding_dim=32)
    assert sum(table.hot_rows for table in manifest.tables) == 512
    assert manifest == Manifest.load(tmp_path / "out")
    assert json.loads((tmp_path / "out/manifest.json").read_text())["settings"]["hot_budget"] == "64.1KiB"


def test_a_log_of_one_empty_sample(tmp_path):
    line = "1" + "\t" * 39
    preprocess(write(tmp_path / "log.tsv", [line]), tmp_path / "out")
    assert audit(tmp_path / "out", criteo_rows([line])) == {"train": 1}
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "README.md",
        "manifest.json",
        "report",
        "train",
        "vocab",
    ]
    assert verify(tmp_path / "out") == []
