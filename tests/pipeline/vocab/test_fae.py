"""FAE's calibrator."""

import collections

import numpy as np
import pytest

from hotset.pipeline import Coverage, preprocess, verify
from hotset.pipeline.vocab.policies import fae
from tests.pipeline.audit import audit, criteo_rows, read_vocabulary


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
