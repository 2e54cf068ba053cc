"""Quality on real Criteo rows. Placements that share an order are held equal elsewhere."""

import pytest

from hotset.trainer import Settings, Skipping, fit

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
