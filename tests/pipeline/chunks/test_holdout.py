"""`--holdout-by`."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import apply, export, preprocess, rebudget, verify
from hotset.pipeline.vocab.policies import fae
from hotset.schemas import InputError, SettingsError
from hotset.schemas.layout import SPLITS
from tests.pipeline import miniature
from tests.pipeline.audit import data_files
from tests.pipeline.commands.test_lists import ITEM, LABEL, make
from tests.pipeline.commands.test_verify import edit_json, forge
from tests.pipeline.invented import Stored, order_of_merit, random_columns, random_samples, write_log

TIME = {"name": "time", "role": "keep", "type": "integer"}


def timed(times):
    return [{"y": n % 2, "item": str(n % 5), "time": time} for n, time in enumerate(times)]


@pytest.mark.parametrize("by", ["timestamp", "float", "random"])
def test_splits_against_plain_python(by, tmp_path, monkeypatch, capsys):
    """The columns have 80 values, so each split starts within a tie."""
    columns = random_columns(seed=4)
    samples = random_samples(columns, 1100, seed=4)
    samples[600]["y"] = "bad"
    options = {"holdout": 0.25, "holdout_by": by, "on_bad_row": "skip"}
    miniature.shrink_files(monkeypatch)
    manifest = make(tmp_path, columns, samples, hot_budget="30%", **options)
    samples[600] = None
    stored = Stored(tmp_path / "out")
    stored.check_samples(columns, samples)
    train = [samples[row] for row in stored.rows("train")]
    stored.check_counts(columns, train)
    assert stored.order() == order_of_merit(columns, train, "samples")
    assert [len(stored.rows(split)) for split in SPLITS] == [824, 137, 138]
    assert "scattered_splits" in manifest.requires
    if by != "random":
        keyed = sorted((sample[by], row) for row, sample in enumerate(samples) if sample and sample[by] is not None)
        assert stored.rows("validation") == sorted(row for _, row in keyed[-275:-138])
        assert stored.rows("test") == sorted(row for _, row in keyed[-138:])
        assert f"{1099 - len(keyed)} of 1,099 samples have no {by}" in capsys.readouterr().err

    miniature.shrink_tasks(monkeypatch)
    preprocess(tmp_path / "log", tmp_path / "cut", schema=tmp_path / "schema.toml", target_hot_share=0.5, **options)
    assert rebudget(tmp_path / "cut", tmp_path / "again", hot_budget="30%").requires == manifest.requires
    assert data_files(tmp_path / "again") == data_files(tmp_path / "out")
    assert verify(tmp_path / "out") == verify(tmp_path / "cut") == []


@pytest.mark.parametrize(
    ("times", "validation", "test"),
    [
        ([2**63 - 1, -(2**63), 0, 2**63 - 2, -1, 2**62], [5], [0, 3]),
        ([7] * 6, [3], [4, 5]),
        ([-(2**63), None, -(2**63), None, -(2**63), None], [0], [2, 4]),
    ],
)
def test_extreme_and_equal_keys(times, validation, test, tmp_path):
    make(tmp_path, [LABEL, ITEM, TIME], timed(times), holdout=0.5, holdout_by="time")
    assert (Stored(tmp_path / "out").rows("validation"), Stored(tmp_path / "out").rows("test")) == (validation, test)


def test_random_splits_follow_the_seed_and_not_faes_sample(log, tmp_path):
    held = []
    for seed in (0, 1):
        preprocess(log, tmp_path / str(seed), holdout=0.5, holdout_by="random", seed=seed)
        held.append(np.array(Stored(tmp_path / str(seed)).rows("test")))
        assert 0.02 < fae.is_sampled(held[-1], seed).mean() < 0.08
        assert 950 < held[-1].mean() < 1150
    assert 90 < len(np.intersect1d(*held)) < 170


def test_other_commands_take_scattered_splits(tmp_path):
    samples = timed(range(40, 0, -1))
    make(tmp_path, [LABEL, ITEM, TIME], samples, holdout=0.25, holdout_by="time")
    export(tmp_path / "out", tmp_path / "files", format="torchrec")
    assert np.load(tmp_path / "files/validation_labels.npy").ravel().tolist() == [1, 0, 1, 0, 1]
    assert apply(tmp_path / "out", write_log(tmp_path / "new", samples), tmp_path / "applied").requires == ("kept",)

    test, validation = (f"{split}/hot/part-00000.parquet" for split in ("test", "validation"))
    forge(tmp_path / "out", test, pq.read_table(tmp_path / "out" / validation))
    edit_json(tmp_path / "out/manifest.json", lambda manifest: manifest["requires"].pop())
    faults = "\n".join(verify(tmp_path / "out"))
    assert "5 samples are there more than once, first row 5" in faults
    assert "5 samples are in no shard, first row 0" in faults
    assert "`requires` lacks a feature" in faults


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"holdout_by": "item"}, SettingsError, "numbers or timestamps, not 'item'. The schema has time"),
        ({"holdout_by": "note"}, SettingsError, "numbers or timestamps, not 'note'"),
        ({"holdout_by": "random", "test": "other"}, SettingsError, "Give it, or held-out files"),
        ({"holdout_by": "time", "holdout": "other"}, SettingsError, "Give it, or held-out files"),
        ({"holdout_by": "time", "holdout": 0.75}, InputError, "3 samples, and only 2 have a value in the column time"),
        ({"holdout_by": "random", "holdout": 0.9}, InputError, "leaves none of the 4 rows to train on"),
    ],
)
def test_refusals(options, error, message, tmp_path):
    samples = [sample | {"note": "a"} for sample in timed([1, None, None, 2])]
    with pytest.raises(error, match=message):
        make(tmp_path, [LABEL, ITEM, TIME, {"name": "note", "role": "keep"}], samples, **options)
