"""A new policy is one new file in `policies`: every command then takes it."""

import sys

import pytest

from hotset.pipeline import Coverage, apply, preprocess, rebudget, verify
from hotset.pipeline.vocab import policies
from hotset.schemas import DatasetError, SettingsError
from tests.pipeline.audit import audit, criteo_rows, read_vocabulary

EARLIEST = '''
"""The values that the log shows first are hot."""

import numpy as np

from hotset.pipeline.vocab.policies import Findings, Policy, Scoring


def first_seen(chunk, settings):
    found = [np.full(len(counts), np.inf) for counts in chunk.counts]
    for columns, firsts in zip(chunk.lookups, found):
        for column in columns:
            row_numbers = chunk.row_numbers if column.owners is None else chunk.row_numbers[column.owners]
            np.minimum.at(firsts, column.codes, row_numbers)
    return Findings(found)


POLICY = Policy(scoring=Scoring(of_chunk=first_seen, merge=np.minimum, start=np.inf, stored=True))
'''


@pytest.fixture
def policy_file(tmp_path, monkeypatch):
    path = tmp_path / "policies/earliest.py"
    path.parent.mkdir()
    path.write_text(EARLIEST)
    monkeypatch.setattr(policies, "__path__", [*policies.__path__, str(path.parent)])
    yield path
    sys.modules.pop(f"{policies.__name__}.earliest", None)


@pytest.mark.usefixtures("policy_file", "small_tasks", "small_files")
def test_a_file_is_a_policy(log, tmp_path):
    out = tmp_path / "out"
    manifest = preprocess(log, out, selection="earliest", hot_budget="30%")
    samples = criteo_rows(log.read_text().splitlines())

    for index, table in enumerate(manifest.tables):
        in_log_order = dict.fromkeys(sample[2][index] for sample in samples[:1800])
        expected = [value for value in in_log_order if value]
        assert read_vocabulary(out, table.name)["value"][2:] == expected
    assert Coverage.load(out).selection == "earliest"
    audit(out, samples)

    rebudget(out, tmp_path / "again", target_hot_share=0.5)
    apply(out, log, tmp_path / "applied")
    assert [verify(tmp_path / name) for name in ("out", "again", "applied")] == [[], [], []]


def test_a_policy_without_a_file_is_refused(log, policy_file, tmp_path):
    preprocess(log, tmp_path / "out", selection="earliest")
    with pytest.raises(SettingsError, match=r"'latest'.* samples, earliest, fae, frequency"):
        preprocess(log, tmp_path / "never", selection="latest")

    policy_file.unlink()
    with pytest.raises(DatasetError, match=r"manifest\.json is damaged: .*'earliest'"):
        rebudget(tmp_path / "out", tmp_path / "never", hot_budget="50%")
