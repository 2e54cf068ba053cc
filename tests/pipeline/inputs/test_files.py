"""Which files are read, and into which split, however they are named."""

import glob
import json
import os
import shutil

import deltalake
import pyarrow as pa
import pytest

from hotset.pipeline import apply, export, preprocess, schema, sequences
from hotset.schemas import InputError
from tests.pipeline.events import invented_events, write_taobao
from tests.pipeline.parse.own import ITEM, LABEL, write_schema
from tests.pipeline.parse.test_forms import tarred
from tests.pipeline.runtime.test_remote import s3  # noqa: F401
from tests.pipeline.shop import LINES, SAMPLES, SCHEMA, read, samples_of, write

NAMINGS = {
    "folder": lambda folder: folder,
    "glob": lambda folder: f"{folder}/**/*",
    "glob of folders": lambda folder: f"{folder}/*",
    "shell": lambda folder: sorted(glob.glob(f"{folder}/*")),
    "shell, recursive": lambda folder: sorted(filter(os.path.isfile, glob.glob(f"{folder}/**/*", recursive=True))),
    "URL": lambda folder: f"local://{folder}/**",
}
LEFTOVERS = [
    "_temporary/0/_temporary/attempt_1/day=1/part-0.csv",
    ".hive-staging_hive_2024/-ext-10000/000000_0",
    ".spark-staging-1/part-0.csv",
    "_tmp.-ext-10002/000000_0",
    "_spark_metadata/0",
    "_logs/history/job_1",
    "day=1/_tmp.000001_0",
    "day=1/part-1.csv._COPYING_",
    "day=1/.part-0.csv.crc",
    "day=1_$folder$",
    "_SUCCESS",
]


@pytest.mark.parametrize("naming", NAMINGS)
def test_leftovers_and_datasets_are_never_read(naming, tmp_path):
    for name in ("day=1/part-0.csv", *LEFTOVERS):
        write(tmp_path / "logs" / name, LINES)
    preprocess(tmp_path / "logs/day=1", tmp_path / "logs/dataset", schema=SCHEMA)
    assert read(NAMINGS[naming](tmp_path / "logs"), tmp_path) == SAMPLES


def test_nor_are_samples_and_exports_unless_they_are_named(tmp_path, dataset):
    log = write_taobao(tmp_path / "events.csv", invented_events())
    made = sequences(log, tmp_path / "first")
    for format in ("hugectr", "torchrec", "dlrm"):
        export(dataset, tmp_path / format, format=format)
    for number, inputs in enumerate([tmp_path, f"{tmp_path}/**/*"]):
        assert sequences(inputs, tmp_path / f"again{number}").samples == made.samples
    for number, inputs in enumerate([tmp_path / "first/train", f"{tmp_path}/first/train/*.parquet"]):
        manifest = preprocess(inputs, tmp_path / f"dataset{number}", schema=tmp_path / "first/schema.toml", holdout=0)
        assert manifest.splits["train"].samples == made.samples["train"]
    assert "item_history" in schema(tmp_path / "first")


RECORDS = [json.dumps(sample).replace("label", "clicked") for sample in SAMPLES]


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("2.json", ['em": "hat"}', *RECORDS], "2.json, line 1"),
        ("2.json", [f"[{', '.join(RECORDS)}]"], "one JSON array"),
        ("2.json", [f'{{"data": [{RECORDS[0]}]}}'], "none of the schema's columns"),
        ("2.json", json.dumps(json.loads(RECORDS[0]), indent=1).splitlines(), "not JSON Lines"),
        ("license_plates.csv", ["1,2.5"], "license_plates.csv"),
        ("2.csv.tmp", LINES, "still being written"),
        ("_old/2.csv", LINES, "_old starts with an underscore"),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_what_might_hold_samples_is_never_passed_over(name, lines, message, is_packed, tmp_path):
    files = {"1.csv": write(tmp_path / "logs/1.csv", LINES), name: write(tmp_path / "logs" / name, lines)}
    (tmp_path / "tar").write_bytes(tarred({name: path.read_bytes() for name, path in files.items()}))
    with pytest.raises(InputError, match=message.replace("_old ", "_old.* ")):
        read(tmp_path / ("tar" if is_packed else "logs"), tmp_path)


@pytest.mark.parametrize("pattern", ["", "/*/*.csv", "/**/*.csv"])
def test_a_folder_that_cannot_be_listed(pattern, tmp_path, monkeypatch):
    def refusing(path):
        if str(path).endswith("day=2"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    for day in "12":
        write(tmp_path / f"logs/day={day}/a.csv", LINES)
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", refusing)  # root may list any folder
    with pytest.raises(InputError, match=r"cannot be listed.*day=2"):
        read(f"{tmp_path}/logs{pattern}", tmp_path)


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize(
    "names",
    [("train.csv", "test.csv"), ("clicks.csv", "test.csv"), ("train/0.csv", "test/0.csv"), ("a.csv", "a_test.csv")],
)
def test_a_test_file_never_reaches_the_training_split(naming, names, tmp_path):
    for name in names:
        write(tmp_path / "logs" / name, LINES)
    with pytest.raises(InputError, match=r"already divided into splits.* --test "):
        read(NAMINGS[naming](tmp_path / "logs"), tmp_path)
    assert len(read(NAMINGS[naming](tmp_path / "logs"), tmp_path, test=tmp_path / "logs" / names[1])) == 10


def test_nor_through_a_link(tmp_path):
    write(tmp_path / "logs/a.csv", LINES)
    (tmp_path / "logs/b.csv").symlink_to(write(tmp_path / "test.csv", LINES))
    with pytest.raises(InputError, match="already divided into splits"):
        read(tmp_path / "logs", tmp_path)


@pytest.mark.parametrize("names", [["test.csv"], ["variant=control/0", "variant=test/0"], ["train.csv", "valid.csv"]])
def test_names_that_are_meant(names, tmp_path):
    assert read([write(tmp_path / name, LINES) for name in names], tmp_path) == SAMPLES * len(names)


@pytest.mark.parametrize("spelling", ["local://{}/1.csv", "file:{}/1.csv", "{}/../logs/./1.csv"])
def test_a_held_out_file_is_known_by_any_name(spelling, tmp_path):
    for day in "01":
        write(tmp_path / f"logs/{day}.csv", LINES)
    held_out = spelling.format(tmp_path / "logs")
    manifest = preprocess(f"local://{tmp_path}/logs/*.csv", tmp_path / "out", schema=SCHEMA, holdout=held_out)
    assert manifest.splits["train"].samples == 5


@pytest.mark.slow
def test_so_it_is_in_an_object_store(tmp_path, s3):  # noqa: F811
    for name in ("0.csv", "1.csv", "_temporary/0.csv"):
        s3.pipe_file(f"bucket/days/{name}", "\n".join(LINES).encode())
    manifest = preprocess(
        "s3a://bucket/days/**/*.csv", tmp_path / "out", schema=SCHEMA, holdout="s3://bucket/days/1.csv"
    )
    assert manifest.splits["train"].samples == 5


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    """After a delete, an update, and an append with a new column."""
    folder = tmp_path_factory.mktemp("delta") / "table"
    items = [f"i{n}" for n in range(100)]
    table = pa.table({"y": [n % 2 for n in range(100)], "item": items, "city": ["São Paulo", "a/b%", None, "x"] * 25})
    deltalake.write_deltalake(
        folder, table, partition_by=["city"], configuration={"delta.enableChangeDataFeed": "true"}
    )
    deltalake.DeltaTable(folder).delete("item = 'i7'")
    deltalake.DeltaTable(folder).update({"item": "'changed'"}, predicate="item = 'i8'")
    deltalake.DeltaTable(folder).create_checkpoint()
    later = pa.table({"y": [1], "item": ["late"], "city": ["x"], "shop": ["north"]})
    deltalake.write_deltalake(folder, later, mode="append", schema_mode="merge")
    return folder


def delta_rows(inputs, folder):
    columns = [LABEL, *(ITEM.replace("item", name) for name in ("item", "city", "shop"))]
    return sorted(map(str, read(inputs, folder, write_schema(folder, *columns))))


def live_rows(table, **only):
    rows = deltalake.DeltaTable(table).to_pyarrow_table().select(["y", "item", "city", "shop"]).to_pylist()
    return sorted(str(row).replace("'y'", "'label'") for row in rows if only.items() <= row.items())


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_delta_table_is_read_through_its_log(naming, delta, tmp_path):
    assert len(live_rows(delta)) == 100
    assert delta_rows(NAMINGS[naming](delta), tmp_path) == live_rows(delta)


def test_so_is_a_part_of_one_and_a_folder_above_it(delta, tmp_path):
    assert delta_rows(delta / "city=x", tmp_path) == live_rows(delta, city="x")
    apply(tmp_path / "out", delta.parent, tmp_path / "applied")
    assert len(samples_of(tmp_path / "applied")) == 100
    assert '"city"' in schema(delta)


@pytest.mark.slow
def test_a_delta_table_in_an_object_store(delta, tmp_path, s3):  # noqa: F811
    s3.put(str(delta), "bucket/table", recursive=True)
    assert delta_rows("s3://bucket/table", tmp_path) == live_rows(delta)


def test_a_delta_table_that_lacks_a_live_file(delta, tmp_path):
    shutil.rmtree(shutil.copytree(delta, tmp_path / "table") / "city=x")
    with pytest.raises(InputError, match=r"city=x/part.* cannot be read"):
        delta_rows(tmp_path / "table", tmp_path)


@pytest.mark.parametrize(
    ("setting", "feature"),
    [
        ({"delta.enableDeletionVectors": "true"}, "deletionVectors"),
        ({"delta.columnMapping.mode": "name"}, "columnMapping"),
    ],
)
def test_a_delta_feature_that_is_not_read_is_named(setting, feature, tmp_path):
    deltalake.write_deltalake(tmp_path / "table", pa.table({"y": [1], "item": ["a"]}), configuration=setting)
    with pytest.raises(InputError, match=f"uses {feature}, which hotset does not read"):
        delta_rows(tmp_path / "table", tmp_path)


@pytest.mark.parametrize(
    ("mark", "name"), [("metadata/00002-f37c.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
@pytest.mark.parametrize("path", ["", "table", "table/data/day=1", "table/data/day=1/0.csv", "table/data/*/*.csv"])
def test_other_tables_are_refused_by_name(mark, name, path, tmp_path):
    write(tmp_path / "lake/table" / mark, ["{}"])
    write(tmp_path / "lake/table/data/day=1/0.csv", LINES)
    for command in (lambda inputs: read(inputs, tmp_path), schema):
        with pytest.raises(InputError, match=f"lake/table is an? {name} table"):
            command(tmp_path / "lake" / path)
