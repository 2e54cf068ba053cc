"""Quality on real Criteo rows. Placements that share an order are held equal elsewhere."""

import dataclasses
import gzip

import numpy as np
import pytest
import torch

from hotset.schemas import Manifest, layout
from hotset.trainer import Settings, Skipping, fit, load_model
from tests.trainer.generated import matrix, read_split
from tests.trainer.reference import OFF, without_steps

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def held_out(samples, tmp_path_factory):
    pytest.importorskip("dask")
    from hotset.pipeline import preprocess

    folder = tmp_path_factory.mktemp("real")
    preprocess([samples / "criteo_kaggle_137k.tsv.gz"], folder / "dataset", hot_budget="15%", workers=1)

    def train(**options):
        metrics = fit(folder / "dataset", folder / "run", Settings(batch_size=256, **options), overwrite=True)
        return (metrics["validation"]["auc"] + metrics["test"]["auc"]) / 2, metrics

    return train


def test_the_defaults_learn_and_skipping_costs_little(held_out):
    full, _ = held_out(skip=Skipping(mode="off"))
    skipping, metrics = held_out()
    assert full >= 0.753
    assert skipping >= full - 0.002
    assert metrics["samples_skipped"] >= 0.08 * (metrics["samples_skipped"] + metrics["samples_trained"])


def test_the_papers_placement_and_order_learn(held_out):
    assert held_out(placement="fae", skip=Skipping(mode="off"))[0] >= 0.753


def test_patience_ends_at_the_best_epoch(held_out):
    best_epoch, _ = held_out(model="small", skip=OFF)
    patient, metrics = held_out(model="small", skip=OFF, epochs=4, patience=3)
    assert patient >= best_epoch - 0.002
    assert metrics["best"]["checks_since"] == 3


def test_a_warm_start_on_the_next_week_beats_a_fresh_one(samples, tmp_path):
    pytest.importorskip("dask")
    from hotset.pipeline import apply, preprocess

    lines = gzip.decompress((samples / "criteo_kaggle_137k.tsv.gz").read_bytes()).splitlines(keepends=True)
    (tmp_path / "first.tsv").write_bytes(b"".join(lines[:100_000]))
    (tmp_path / "next.tsv").write_bytes(b"".join(lines[100_000:]))
    preprocess([tmp_path / "first.tsv"], tmp_path / "first", workers=1)
    preprocess([tmp_path / "next.tsv"], tmp_path / "next", extends=tmp_path / "first", workers=1)
    settings = Settings(model="small", batch_size=256, device="cpu")
    fit(tmp_path / "first", tmp_path / "old", settings)
    fresh = fit(tmp_path / "next", tmp_path / "fresh", settings)
    warm = fit(tmp_path / "next", tmp_path / "warm", settings, warm_start=tmp_path / "old")
    assert np.mean([warm[split]["auc"] - fresh[split]["auc"] for split in ("validation", "test")]) >= 0.015

    with without_steps():
        fit(
            tmp_path / "next",
            tmp_path / "unmoved",
            dataclasses.replace(settings, skip=OFF),
            warm_start=tmp_path / "old",
        )
    apply(tmp_path / "first", [tmp_path / "next.tsv"], tmp_path / "as-first", workers=1)
    manifest = Manifest.load(tmp_path / "first")
    now = read_split(tmp_path / "next", "train")
    before = read_split(tmp_path / "as-first", "test")[: len(now)]
    all_old = (matrix(before, manifest.id_columns) != layout.UNSEEN_ID).all(axis=1)
    logits = []
    for run, table in (("old", before), ("unmoved", now)):
        inputs = (matrix(table, names)[all_old] for names in (manifest.dense_columns, manifest.id_columns))
        logits.append(load_model(tmp_path / run)(*map(torch.from_numpy, inputs)))
    assert len(logits[0]) > 5000
    assert logits[0].equal(logits[1])
