"""Budgets, FAE's calibrator, and `rebudget`."""

import collections

import numpy as np
import pytest

from hotset.pipeline import Coverage, preprocess, rebudget, verify
from hotset.pipeline.policies import fae
from hotset.schemas import DatasetError, SettingsError
from tests.pipeline.audit import audit, criteo_rows, data_files, read_vocabulary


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


def test_fae_keeps_small_tables_whole_and_thresholds_the_rest(log, tmp_path):
    manifest = preprocess(log, tmp_path / "out", selection="fae", hot_budget="25%", embedding_dim=512, seed=3)
    rows, found = criteo_rows(log.read_text().splitlines()), Coverage.load(tmp_path / "out").calibration
    drawn = [rows[n] for n in np.flatnonzero(fae.is_sampled(np.arange(1800), seed=3))]
    assert 60 < len(drawn) < 120

    def hot_values(index, table, least):
        sampled = collections.Counter(row[2][index] for row in drawn)
        every = read_vocabulary(tmp_path / "out", table.name)["value"][2:]
        return {value for value in every if table.num_embeddings * 2048 < 10**6 or sampled[value] >= least}

    for index, table in enumerate(manifest.tables):
        hot = read_vocabulary(tmp_path / "out", table.name)["value"][2 : table.hot_rows]
        assert set(hot) == hot_values(index, table, found.least_count)
    one_lower = sum(2 + len(hot_values(*pair, found.least_count - 1)) for pair in enumerate(manifest.tables))
    assert found.exact <= sum(table.num_embeddings for table in manifest.tables) // 4 < one_lower
    assert 0 < sum(table.hot_rows == table.num_embeddings for table in manifest.tables) < 26
    audit(tmp_path / "out", rows)
    assert verify(tmp_path / "out") == []


def test_fae_is_trimmed_to_the_budget(log, tmp_path):
    preprocess(log, tmp_path / "out", selection="fae", hot_budget=100 * 64)
    report = Coverage.load(tmp_path / "out")
    assert report.chosen.rows == 100 < report.calibration.exact


@pytest.mark.parametrize("hot_rows", [20, 2_000, 50_000])
def test_the_interval_covers_as_often_as_it_claims(hot_rows):
    """At 99.9%, 1,500 trials miss more than 6 times once in a thousand runs. A needlessly wide one never nears."""
    generator, errors = np.random.default_rng(0), []
    for _ in range(1500):
        table = fae.TableCounters(np.array([5, 0]), np.array([hot_rows, 200_000 - hot_rows]), generator)
        size, variance = table.estimate(1)
        errors.append(abs(size - hot_rows) / (fae.STUDENT_T * variance**0.5))
    assert sum(error > 1 for error in errors) <= 6
    assert max(errors) > 0.6
