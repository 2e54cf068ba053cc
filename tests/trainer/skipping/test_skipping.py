"""Planted rows: in the last table, ids below 10 are still, those below 20 move, and the rest are unused."""

import dataclasses

import numpy as np
import pytest
import torch

from hotset.schemas import Manifest, SettingsError
from hotset.trainer import Batch, HotEmbedding, ShardReader, Skipper, Skipping, fit
from hotset.trainer.skipping import threshold
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, assert_same_batches, concatenate, layer, small, tensors_of

ALL_TOUCHED = np.stack([np.arange(20) % 5, np.arange(20), np.arange(20)], axis=1)


def push(embedding, ids, gradients=1.0):
    """Under SGD at rate 1, each lookup moves its row by its gradient."""
    (embedding(ids).cpu() * torch.as_tensor(gradients)).sum().backward()
    embedding.step()


def planted(dataset, *, moves=None, placement="staged", device="cpu", **options):
    embedding = layer(dataset, optimizer="sgd", lr=1, placement=placement, device=device, seed=None)
    skipper = Skipper(embedding, Skipping(**{"rule": "paper", **options}))
    skipper.measure()
    if moves is None:
        moves = np.full((20, 3, 1), 2.0**-10)
        moves[10:, 2] = 1
    push(embedding, ALL_TOUCHED, moves)
    return embedding, skipper


def everything(dataset, **options):
    return concatenate(list(ShardReader(dataset, **options)))


def is_hot(batch):
    return (batch.ids < [5, 20, 30]).all(axis=1)


def share_of_hot(batch, chosen):
    return (chosen & is_hot(batch)).sum() / is_hot(batch).sum()


@pytest.mark.parametrize("placement", ["staged", "fae", "resident"])
@pytest.mark.parametrize("order", ["interleaved", "mixed"])
def test_exactly_the_samples_of_still_rows_are_dropped(dataset, order, placement, device):
    whole = everything(dataset)
    still = is_hot(whole) & (whole.ids[:, 2] < 10)
    _, skipper = planted(dataset, share=share_of_hot(whole, still), placement=placement, device=device)
    reader = ShardReader(dataset, batch_size=50, order=order)
    assert sum(map(len, skipper.filter(reader, batch_size=50))) == 2000, "one snapshot is not enough"
    skipper.measure()
    batches = list(skipper.filter(reader, batch_size=50))
    assert sorted(concatenate(batches).rows) == sorted(whole.rows[~still])
    assert sum(len(batch) != 50 for batch in batches) <= len(reader.steps), "batches are refilled"
    assert all(is_hot(batch).all() for batch in batches if batch.is_hot)
    report = skipper.report()
    assert report["samples_skipped"] == still.sum()
    assert report["click_rate_of_skipped"] == pytest.approx(whole.labels[still].mean())
    assert report["history"][0]["stale_rows"] == {"C1": 5, "C2": 20, "C3": 10}


@pytest.mark.parametrize("order", ["interleaved", "mixed"])
@pytest.mark.parametrize("options", [{"rule": "weighted"}, {"rule": "paper", "share": 0.5}, {"mode": "random"}])
def test_the_size_of_the_windows_changes_nothing(dataset, monkeypatch, order, options):
    monkeypatch.setattr("hotset.trainer.skipping.skipper._SAMPLE_SIZE", 300)
    reader = ShardReader(dataset, batch_size=48, order=order, shuffle_samples=1)

    def kept(source, window_samples=None):
        embedding, skipper = planted(dataset, **options)
        skipper.measure()
        batches = skipper.filter(source, batch_size=40)
        if window_samples:
            batches = (batch.source for batch in embedding.prefetch(batches, window_samples=window_samples))
        return list(batches), skipper.report()

    expected, report = kept(list(reader))
    assert sum(map(len, expected)) == 2000 - report["samples_skipped"] < 1800
    for window_samples in (None, 100, 700, 10_000):
        batches, same_report = kept(reader, window_samples)
        assert_same_batches(batches, expected)
        assert (same_report, reader.state_dict()["step"]) == (report, len(reader))


def test_a_measurement_holds_from_the_next_batch_on(dataset):
    _, skipper = planted(dataset, mode="random", share=0.9)
    batches = skipper.filter(ShardReader(dataset, batch_size=50, order="mixed"), batch_size=50)
    next(batches)
    skipper.measure()
    next(batches)
    assert 50 < skipper.report()["samples_skipped"] < 150


def test_untouched_rows_are_not_stale_unless_alpha_overlooks_them(dataset):
    whole = everything(dataset)
    for alpha, kept in ((3, ~is_hot(whole) | (whole.ids[:, 2] >= 20)), (2, ~is_hot(whole))):
        _, skipper = planted(dataset, share=1 - 1e-12, alpha=alpha)
        skipper.measure()
        assert sorted(concatenate(list(skipper.filter([whole], batch_size=9))).rows) == sorted(whole.rows[kept])


def test_ties_are_broken_to_reach_the_share(dataset):
    _, skipper = planted(dataset, share=0.3, moves=np.full((20, 3, 1), 0.5))
    skipper.measure()
    list(skipper.filter(ShardReader(dataset), batch_size=100))
    assert skipper.report()["share_reached"] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(("norm", "stale"), [("max", 0), ("l2", 1)])
def test_the_two_norms_rank_rows_differently(dataset, norm, stale):
    moves = np.full((20, 3, 4), 2.0**-10)
    moves[0, 2], moves[1, 2] = [2, 2, 2, 2], [3, 0, 0, 0]
    _, skipper = planted(dataset, share=0.5, drift=norm, moves=moves)
    skipper.measure()
    ids = np.array([[0, 0, 0], [0, 0, 1]], np.int32)
    pair = Batch(dense=np.zeros((2, 0), "f4"), ids=ids, labels=np.zeros(2, "f4"), rows=np.arange(2), is_hot=True)
    assert next(skipper.filter([pair], batch_size=2)).rows.tolist() == [1 - stale]


def test_the_weighted_rule_keeps_clicks_and_the_total_weight(tmp_path):
    dataset = write_dataset(tmp_path, train=30_000, part_samples=30_000, group_samples=30_000)
    whole, (embedding, skipper) = everything(dataset), planted(dataset, rule="weighted", share=0.2)
    push(embedding, np.array([[0, 0, i] for i in range(20, 28)]), [[[0], [0], [m]] for m in [1] * 4 + [9] * 4])
    skipper.measure()
    kept = concatenate(list(skipper.filter(ShardReader(dataset, order="mixed"), batch_size=1024)))
    dropped = whole[~np.isin(whole.rows, kept.rows)]
    assert is_hot(dropped).all()
    assert (dropped.ids[:, 2] < 24).all(), "the least settled rows, and the unused ones, are spared"
    assert not dropped.labels.any()
    assert len(dropped) / is_hot(whole).sum() == pytest.approx(0.2, abs=0.015)
    assert (kept.weights[(kept.labels == 1) | (kept.ids[:, 2] >= 24) | ~is_hot(kept)] == 1).all()
    assert kept.weights.sum() == pytest.approx(len(whole), rel=0.01)


@pytest.mark.parametrize("placement", ["staged", "fae"])
def test_exactly_the_updates_of_still_rows_are_skipped_until_they_wake(dataset, placement, device):
    # Still: all of C1; all of C2's hot rows but the last; C3's first ten. That is 49 of 60 uses.
    moves = np.full((20, 3, 1), 2.0**-10)
    moves[10:, 2] = moves[19, 1] = 1
    options = {"mode": "stale-updates", "share": 49.5 / 60, "placement": placement, "device": device}
    embedding, skipper = planted(dataset, moves=moves, **options)
    skipper.measure()

    def moved_by(ids):
        before = embedding.state_dict()
        push(embedding, ids)
        return [
            (rows != before[name]).any(dim=1).nonzero().flatten().tolist()
            for name, rows in embedding.state_dict().items()
            if name != "id_space"
        ]

    ids = np.stack([np.arange(40) % 5, np.arange(40), np.arange(40)], axis=1)
    assert moved_by(ids) == [[], list(range(19, 40)), list(range(10, 40))]
    assert skipper.report()["updates_skipped"] == 40 + 19 + 10
    assert skipper.report()["share_reached"] == 69 / (40 + 20 + 30)
    assert sum(map(len, skipper.filter(ShardReader(dataset), batch_size=1024))) == 2000
    for _ in range(4):
        assert moved_by(ids)[0] == []
        skipper.measure()
    assert moved_by(ids)[0] == [0, 1, 2, 3, 4]


def test_a_table_that_is_all_but_still_is_frozen_whole(dataset):
    embedding = HotEmbedding(Manifest.load(dataset), optimizer="sgd", lr=1, device="cpu")
    skipper = Skipper(embedding, Skipping(mode="stale-updates", rule="paper", share=0.66))
    skipper.measure()
    ids, moves = np.zeros((100, 3), int), np.full((100, 3, 1), 1e-4)
    ids[0], moves[0], moves[:, 2] = 1, 1, 1
    push(embedding, ids, moves)
    skipper.measure()
    assert skipper.report()["history"][0]["stale_rows"] == {"C1": 5, "C2": 1, "C3": 0}, "C2 has cold rows"


@pytest.mark.parametrize(("rule", "stale"), [("paper", {"C2": 9, "C3": 0}), ("weighted", {"C2": 0, "C3": 1})])
def test_the_weighted_rule_weighs_drift_by_use(dataset, rule, stale):
    embedding = HotEmbedding(Manifest.load(dataset), optimizer="sgd", lr=1, device="cpu")
    skipper = Skipper(embedding, Skipping(mode="stale-updates", rule=rule, share=0.34))
    skipper.measure()
    push(embedding, np.array([[0, i, 0] for i in range(9)]), [[9], [2], [1]])
    skipper.measure()
    assert skipper.report()["history"][0]["stale_rows"] == {"C1": 0, **stale}


def test_a_row_that_moves_again_wakes_up(dataset):
    whole = everything(dataset)
    later_still = is_hot(whole) & (whole.ids[:, 2] >= 10) & (whole.ids[:, 2] < 20)
    embedding, skipper = planted(dataset, share=share_of_hot(whole, later_still))
    skipper.measure()
    moves = np.full((20, 3, 1), 2.0**-10)
    moves[:10, 2] = 1
    push(embedding, ALL_TOUCHED, moves)
    skipper.measure()
    assert sorted(concatenate(list(skipper.filter([whole], batch_size=64))).rows) == sorted(whole.rows[~later_still])


@pytest.mark.parametrize(("guard", "shares"), [(True, [0.4, 0.2, 0.1, 0.1, 0.2, 0.4]), (False, [0.4] * 6)])
def test_the_guard_backs_off_and_recovers(dataset, guard, shares):
    embedding, skipper = planted(dataset, share=0.4, guard=guard)
    for loss in (0.5, 0.52, 0.51, 0.5001, 0.49, 0.48):
        push(embedding, ALL_TOUCHED)
        skipper.measure(validation_loss=loss)
        list(skipper.filter(ShardReader(dataset), batch_size=1024))
    assert [entry["target_share"] for entry in skipper.report()["history"]] == shares


@pytest.mark.parametrize(("pace", "share"), [(0.1, 0.02), (0.02, 0.1), (0.001, 0.3), (-0.001, 0.3)])
def test_without_a_share_the_guard_skips_less_the_faster_the_model_learns(dataset, pace, share):
    embedding, skipper = planted(dataset, share=None)
    for snapshot in range(2, 8):
        push(embedding, ALL_TOUCHED)
        skipper.measure(validation_loss=0.5 * snapshot**-pace)
        list(skipper.filter(ShardReader(dataset), batch_size=1024))
    assert [entry["target_share"] for entry in skipper.report()["history"][1:]] == pytest.approx([share] * 5)


def test_the_control_drops_any_hot_sample_and_no_cold_one(dataset):
    whole, (_, skipper) = everything(dataset), planted(dataset, mode="random", share=0.5)
    skipper.measure()
    kept = concatenate(list(skipper.filter([whole], batch_size=64)))
    dropped = ~np.isin(whole.rows, kept.rows)
    assert not dropped[~is_hot(whole)].any()
    for group in (whole.ids[:, 2] < 10, whole.ids[:, 2] >= 10, whole.labels == 1):
        assert dropped[group & is_hot(whole)].mean() == pytest.approx(0.5, abs=0.07)


def test_the_interval_covers_the_true_threshold():
    rng = np.random.default_rng(0)
    found = [threshold.find(rng.random(500, np.float32), 0.3) for _ in range(1000)]
    assert 0.93 < np.mean([f.low <= 0.3 <= f.high for f in found]) < 0.98


@pytest.mark.parametrize("mode", ["stale", "stale-updates", "random"])
def test_a_share_of_zero_equals_off(dataset, tmp_path, mode):
    for name, skip in (("zero", Skipping(mode=mode, share=0)), ("off", OFF)):
        fit(dataset, tmp_path / name, small(skip=skip, batch_size=32))
    torch.testing.assert_close(tensors_of(tmp_path / "zero"), tensors_of(tmp_path / "off"), rtol=0, atol=0)


def test_a_run_says_why_it_skipped_less(dataset, tmp_path):
    short = fit(dataset, tmp_path / "short", small(batch_size=50))
    assert (short["samples_trained"], "too short" in short["notes"][0]) == (2000, True)
    sparse = write_dataset(tmp_path / "sparse", table_rows=(10**5,) * 2, hot_rows=(10**5,) * 2)
    starved = fit(sparse, tmp_path / "starved", small(skip=Skipping(share=0.6, rule="paper", guard=False)))
    assert f"fell short: {starved['skipping']['share_reached']:.1%}" in starved["notes"][0]


def test_the_trainer_applies_the_weights(dataset, tmp_path, monkeypatch):
    def weightless(self, batches, batch_size):
        return (dataclasses.replace(batch, weights=np.zeros(len(batch), "f4")) for batch in batches)

    monkeypatch.setattr(Skipper, "filter", weightless)
    fit(dataset, tmp_path, small(skip=OFF))
    assert not tensors_of(tmp_path)["optimizer/squares"].any()


def test_hybrid_has_nothing_to_skip(dataset):
    with pytest.raises(SettingsError, match="hybrid keeps none there"):
        Skipper(HotEmbedding(Manifest.load(dataset), placement="hybrid", device="cpu"))
