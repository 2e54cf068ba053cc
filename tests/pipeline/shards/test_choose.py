"""Budgets and `rebudget`."""

import pytest

from hotset.pipeline import Coverage, preprocess, rebudget
from hotset.schemas import DatasetError, SettingsError
from tests.pipeline.audit import data_files


def test_real_hot_shares(samples, tmp_path):
    preprocess(samples / "criteo_kaggle_137k.tsv.gz", tmp_path / "all")
    for percent, least in ((2, 0.165), (6.8, 0.365), (30, 0.675)):
        rebudget(tmp_path / "all", tmp_path / str(percent), hot_budget=f"{percent}%")
        report = Coverage.load(tmp_path / str(percent))
        assert report.chosen.hot_samples >= least
        assert report.chosen.rows <= report.total_rows * percent / 100


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize("selection", ["samples", "frequency", "fae"])
def test_rebudget_equals_a_fresh_run(log, tmp_path, selection):
    options = {"selection": selection, "embedding_dim": 512}
    first = preprocess(log, tmp_path / "first", hot_budget="10%", **options)
    preprocess(log, tmp_path / "fresh", hot_budget="65%", **options)
    again = rebudget(tmp_path / "first", tmp_path / "again", hot_budget="65%")

    assert data_files(tmp_path / "again") == data_files(tmp_path / "fresh") != data_files(tmp_path / "first")
    assert Coverage.load(tmp_path / "again") == Coverage.load(tmp_path / "fresh")
    assert again.id_space == first.id_space


@pytest.mark.parametrize("target", [0.001, 0.75, 1])
def test_a_target_share_gets_the_smallest_budget(log, dataset, tmp_path, target):
    preprocess(log, tmp_path / "fresh", target_hot_share=target)
    rebudget(dataset, tmp_path / "again", target_hot_share=target)
    chosen = Coverage.load(tmp_path / "again").chosen
    rebudget(dataset, tmp_path / "less", hot_budget=chosen.bytes - 1)

    assert Coverage.load(tmp_path / "less").chosen.hot_samples < target <= chosen.hot_samples
    assert data_files(tmp_path / "again") == data_files(tmp_path / "fresh")


def test_rebudget_refuses(dataset, tmp_path):
    with pytest.raises(SettingsError, match="Give --hot-budget"):
        rebudget(dataset, tmp_path / "out")
    with pytest.raises(SettingsError, match="the dataset being read"):
        rebudget(dataset, dataset, hot_budget="5%", overwrite=True)
    with pytest.raises(DatasetError, match="not a finished dataset"):
        rebudget(tmp_path, tmp_path / "out", hot_budget="5%")
