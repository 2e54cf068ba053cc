import json
import tempfile

import numpy as np
import pytest

from hotset.schemas import UNSEEN_ID, Manifest, SettingsError
from hotset.trainer import ShardReader, Skipping, fit
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    OFF,
    assert_same_to_rounding,
    concatenate,
    recording_batches,
    small,
    tensors_of,
    train_plainly,
    weights_of,
)

TABLES = {"table_rows": (900, 1000, 3000), "hot_rows": (100, 100, 100), "hot_share": 0.3}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("wide"), made_with={"min_count": 1}, **TABLES)


def ids_of(dataset, share=0.0, *, seed=0, epoch=0, batch_size=500):
    """What `fit` trains on, in order of `row`."""
    settings = small(unseen_share=share, seed=seed, epochs=epoch + 1, batch_size=batch_size, skip=OFF, order="mixed")
    with tempfile.TemporaryDirectory() as run, recording_batches() as batches:
        fit(dataset, run, settings)
    samples = concatenate(batches)[-2000:]
    return samples.ids[np.argsort(samples.rows)]


def test_in_a_share_of_the_samples_every_rare_id_of_a_large_table_becomes_unseen(wide):
    before = ids_of(wide)
    after = ids_of(wide, 0.25)
    is_rare = before >= [900, 500, 1500]
    chosen = (after != before).any(axis=1)
    np.testing.assert_array_equal(after, np.where(is_rare & chosen[:, None], UNSEEN_ID, before))
    assert chosen.sum() / is_rare.any(axis=1).sum() == pytest.approx(0.25, abs=0.04)


def test_the_choice_follows_seed_and_epoch_and_not_the_batches(wide):
    ids = ids_of(wide, 0.25)
    np.testing.assert_array_equal(ids_of(wide, 0.25, batch_size=77), ids)
    assert (ids_of(wide, 0.25, seed=1) != ids).any()
    assert (ids_of(wide, 0.25, epoch=1) != ids).any()


@pytest.mark.parametrize(
    ("made_with", "changed"),
    [
        ({"min_count": 2}, [False, False, False]),
        ({"min_count": 1, "frozen": True}, [False, False, False]),
        ({"min_count": 1, "max_table_rows": 3000}, [False, True, False]),
    ],
)
def test_a_table_whose_own_samples_have_the_unseen_id_is_left_alone(tmp_path, made_with, changed):
    dataset = write_dataset(tmp_path, made_with=made_with, **TABLES)
    assert (ids_of(dataset, 0.5) != ids_of(dataset)).any(axis=0).tolist() == changed


@pytest.mark.parametrize("placement", ["staged", "fae"])
def test_a_new_run_trains_on_the_changed_ids(wide, tmp_path, placement):
    settings = small(placement=placement, skip=OFF, batch_size=100)
    with recording_batches() as batches:
        assert fit(wide, tmp_path, settings)["settings"]["unseen_share"] == 0.25
    assert_same_to_rounding(weights_of(tmp_path), train_plainly(Manifest.load(wide), settings, batches))


@pytest.mark.parametrize("skip", [Skipping(mode="random", share=0.9), Skipping(share=0.6, guard=False, alpha=1)])
@pytest.mark.parametrize("order", ["mixed", "interleaved"])
def test_skipping_drops_no_cold_sample_that_looks_hot_once_its_rare_ids_are_unseen(wide, tmp_path, skip, order):
    with recording_batches() as batches:
        metrics = fit(wide, tmp_path, small(skip=skip, unseen_share=0.9, order=order, batch_size=16))
    cold = concatenate(list(ShardReader(wide).stream("cold"))).rows
    assert metrics["samples_skipped"] > 100
    assert np.isin(cold, concatenate(batches).rows).all()


@pytest.mark.parametrize("limit", [{}, {"max_table_rows": 6000}], ids=["all values", "old ones cut"])
def test_the_unseen_row_is_trained_on_a_dataset_that_extends_another(tmp_path, limit):
    pytest.importorskip("dask")
    from hotset.pipeline import preprocess

    (tmp_path / "schema.toml").write_text(
        'columns = [{name = "y", role = "label"}, {name = "user", role = "categorical", type = "string"}]'
    )
    for week, users in enumerate((5000, 1200)):
        (tmp_path / f"{week}.csv").write_text("y,user\n" + "".join(f"{n % 2},w{week}u{n}\n" for n in range(users)))
    preprocess(tmp_path / "0.csv", tmp_path / "old", schema=tmp_path / "schema.toml", holdout=0, workers=1)
    preprocess(tmp_path / "1.csv", tmp_path / "new", extends=tmp_path / "old", holdout=0, workers=1, **limit)
    with recording_batches() as batches:
        fit(tmp_path / "new", tmp_path / "run", small(skip=OFF, batch_size=300))
    assert (concatenate(batches).ids == UNSEEN_ID).mean() == pytest.approx(0.25 / 2, abs=0.03)
    assert tensors_of(tmp_path / "run")["rows/0/0"][UNSEEN_ID].any()


def test_a_run_from_before_the_option_goes_on_without_it(wide, tmp_path):
    options = {"skip": OFF, "batch_size": 100}
    fit(wide, tmp_path / "whole", small(epochs=2, unseen_share=0, **options))
    fit(wide, tmp_path / "old", small(unseen_share=0, **options))
    index = json.loads((tmp_path / "old" / "checkpoint.json").read_text())
    del index["settings"]["unseen_share"]
    (tmp_path / "old" / "checkpoint.json").write_text(json.dumps(index))
    fit(wide, tmp_path / "old", small(epochs=2, **options), resume=True)
    assert_same_to_rounding(weights_of(tmp_path / "old"), weights_of(tmp_path / "whole"))


def test_a_resumed_run_keeps_its_share(wide, tmp_path):
    fit(wide, tmp_path, small(batch_size=500, unseen_share=0.1))
    assert fit(wide, tmp_path, small(batch_size=500, epochs=2), resume=True)["settings"]["unseen_share"] == 0.1


@pytest.mark.parametrize("share", [-0.1, 1, float("nan")])
def test_a_share_out_of_range_is_refused(share):
    with pytest.raises(SettingsError, match="--unseen-share"):
        small(unseen_share=share)
