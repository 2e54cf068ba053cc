"""What hotset 0.2.0 made: it passes for current only if it is, and its known values never become unseen."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hotset.pipeline import Encoder, apply, preprocess, rebudget, sequences, verify
from hotset.schemas import DatasetError, InputError, Manifest
from tests.pipeline.audit import read_vocabulary
from tests.pipeline.runtime.test_remote import s3  # noqa: F401

EARLIER = Path(__file__).parents[2] / "fixtures/release-0.2.0"


@pytest.fixture
def copy(tmp_path):
    return lambda case: shutil.copytree(EARLIER / case, tmp_path / case)


def again(folder, out=None, **options):
    options = {"schema": folder / "schema.toml", "holdout": 0, "progress": True} | options
    return preprocess(folder / "log.csv", out or folder / "dataset", **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def ids(dataset, split, column="user"):
    return pq.read_table(dataset / split).sort_by("row")[column].to_pylist()


def test_a_dataset_that_this_version_would_make_is_up_to_date(copy, capsys):
    folder = copy("unchanged")
    before = contents(folder)
    assert again(folder) == Manifest.load(EARLIER / "unchanged/dataset")
    assert "built once more" in (said := capsys.readouterr().err)
    assert "is up to date" in said
    again(folder)
    assert "built once more" not in capsys.readouterr().err
    assert contents(folder) == before
    assert verify(folder / "dataset") == []

    (folder / "log.csv").write_text((folder / "log.csv").read_text().replace("1,ann", "0,ann"))
    with pytest.raises(DatasetError, match=r"not up to date.*other values of label in train/hot"):
        again(folder)
    with pytest.raises(DatasetError, match="from other inputs or settings"):
        again(folder, min_count=2)


def test_one_that_it_would_not_says_why_and_still_opens(copy):
    folder = copy("float_ids")
    with pytest.raises(DatasetError, match=r"not up to date.*earlier version.*other values.*--overwrite"):
        again(folder)
    assert verify(folder / "dataset") == []
    again(folder, overwrite=True)
    assert read_vocabulary(folder / "dataset", "user")["value"][2:] == ["1", "1.5", "2"]


@pytest.mark.slow
def test_a_dataset_in_an_object_store_is_compared_too(s3):  # noqa: F811
    for case in ("unchanged", "float_ids"):
        s3.put(str(EARLIER / case / "dataset"), f"bucket/{case}", recursive=True)
    assert (
        again(EARLIER / "unchanged", "s3://bucket/unchanged").fingerprint
        == Manifest.load(EARLIER / "unchanged/dataset").fingerprint
    )
    with pytest.raises(DatasetError, match="not up to date"):
        again(EARLIER / "float_ids", "s3://bucket/float_ids")
    assert verify("s3://bucket/unchanged") == verify("s3://bucket/float_ids") == []


def test_earlier_samples_are_never_up_to_date(copy):
    folder = copy("samples")
    with pytest.raises(DatasetError, match=r"earlier version.*could give the label away.*--overwrite"):
        sequences(folder / "log.csv", folder / "samples")
    assert sequences(folder / "log.csv", folder / "samples", overwrite=True).samples["train"]


@pytest.mark.parametrize("case", ["unchanged", "float_ids"])
def test_known_values_keep_their_ids(case, tmp_path):
    old = EARLIER / case / "dataset"
    log = EARLIER / case / "log.csv"
    rebudget(old, tmp_path / "wider", hot_budget="100%")
    apply(tmp_path / "wider", log, tmp_path / "applied")
    apply(tmp_path / "applied", log, tmp_path / "twice")
    for column in Manifest.load(old).id_columns:
        assert (
            ids(tmp_path / "applied", "test", column)
            == ids(tmp_path / "twice", "test", column)
            == ids(old, "train", column)
        )

    preprocess(log, tmp_path / "next", extends=old, holdout=0)
    parents = read_vocabulary(tmp_path / "next", "user")["parent_id"]
    assert [parents[id_] for id_ in ids(tmp_path / "next", "train")] == ids(old, "train")
    assert len(parents) == len(read_vocabulary(old, "user")["id"])


def test_the_encoder_knows_a_float_id_in_any_spelling():
    old = EARLIER / "float_ids/dataset"
    encoded = Encoder.load(old).encode([{"user": value} for value in ("1.0", 1, 2.0, "2", 1.5)])["user"].to_pylist()
    one, two, _, _, half = ids(old, "train")
    assert encoded == [one, one, two, two, half]


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ("padded", "kept the space after each delimiter in the values of user"),
        ("two_spellings", "one row for a number such as 1, and another for 1.0"),
        ("crossed", "gave the rule of made strings such as 1.0"),
    ],
)
def test_a_vocabulary_that_cannot_be_migrated_says_to_rebuild(case, why):
    with pytest.raises(DatasetError, match=f"earlier version.*{why}.*Rebuild"):
        Encoder.load(EARLIER / case / "dataset")


def test_a_row_on_which_a_rule_now_gives_another_value_says_to_rebuild():
    encoder = Encoder.load(EARLIER / "zoned/dataset")
    assert encoder.encode([{"user": "ann"}])["made"].to_pylist() == [0]
    with pytest.raises(InputError, match=r"row 2 .*column made: its sql gives 18 .* and gave 4 .*Rebuild"):
        encoder.encode([{"user": "ann"}, {"user": "ann", "time": "2024-03-03T23:30:00Z"}])


@pytest.mark.parametrize(
    "command", [apply, lambda old, log, out, **options: preprocess(log, out, extends=old, **options)]
)
def test_skipping_does_not_hide_that(command, copy):
    folder = copy("unchanged")
    (folder / "new.csv").write_text("y,user,time\n1,ann,2024-03-04\n0,bobby,2024-03-04\n")  # ROUND(2.5) was 2
    with pytest.raises(InputError, match=r"line 3, column made: .*Rebuild"):
        command(folder / "dataset", folder / "new.csv", folder / "out", on_bad_row="skip")
