"""`best_possible_hot_samples` is a proof, so it is held against every hot set that there is."""

import itertools
import json
import math
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from hotset.pipeline import Coverage, apply, preprocess, rebudget, verify
from hotset.pipeline.vocab.loads import ONE_SAMPLE, Loads
from hotset.pipeline.vocab.score import tally_loads
from tests.pipeline import invented, miniature
from tests.pipeline.audit import criteo_rows

COLUMNS = [
    {"name": "y", "role": "label"},
    {"name": "seen", "role": "categorical", "type": "string", "table": "item", "max_length": 3, "separator": "|"},
    {"name": "user", "role": "categorical", "type": "string", "table": "user"},
    {"name": "item", "role": "categorical", "type": "string", "table": "item"},
]


def tiny_log(draw):
    def value(choices):
        return draw.choices([None, *choices], [1, *range(len(choices), 0, -1)])[0]

    return [
        {
            "y": n % 2,
            "seen": draw.choices("abcdefg", range(7, 0, -1), k=draw.randrange(5)),
            "user": value("abcd"),
            "item": value("abcdefg"),
        }
        for n in range(draw.randint(4, 30))
    ]


@pytest.mark.parametrize("seed", range(24))
def test_no_hot_set_beats_the_bound(seed, tmp_path):
    draw = random.Random(seed)
    samples = tiny_log(draw)
    min_count = draw.choice([1, 1, 3])
    log = invented.write_log(tmp_path / "log.tsv", samples)
    schema = invented.write_schema(tmp_path / "schema.toml", COLUMNS)
    preprocess(log, tmp_path / "out", schema=schema, holdout=0, min_count=min_count)

    rows = invented.order_of_merit(COLUMNS, samples, "frequency", min_count)
    needs = [set(invented.lookups_of(COLUMNS, sample)) & set(rows) for sample in samples]
    curve = Coverage.load(tmp_path / "out").curve
    assert [point.rows - 4 for point in curve] == list(range(len(rows) + 1))
    for point in curve:
        hot_sets = map(set, itertools.combinations(rows, point.rows - 4))
        best = max(sum(need <= hot_set for need in needs) for hot_set in hot_sets) / len(samples)
        assert point.hot_samples <= best <= point.best_possible_hot_samples <= 1
    assert curve[0].best_possible_hot_samples == curve[0].hot_samples


def test_bins_never_understate_the_largest_loads():
    generator = np.random.default_rng(0)
    loads = np.concatenate([2 ** generator.uniform(0, 34, 3000), [ONE_SAMPLE] * 50, range(40)]).astype(np.int64)
    binned = Loads.of(map(tally_loads, np.array_split(loads, 3)), free_samples=7)
    for room, largest in enumerate(itertools.accumulate(sorted(loads.tolist(), reverse=True), initial=0)):
        assert largest // ONE_SAMPLE <= binned.most_hot_samples(room) - 7 <= 1.04 * largest / ONE_SAMPLE


def test_it_is_the_sum_of_the_largest_loads(log, dataset):
    train = [[key for key in enumerate(row[2]) if key[1]] for row in criteo_rows(log.read_text().splitlines())[:1800]]
    counts = Counter(itertools.chain.from_iterable(train))
    loads = Counter()
    for sample in train:
        cost = math.fsum(1 / counts[key] for key in sample)
        loads.update({key: 1 / counts[key] / cost for key in sample})
    falling = sorted(loads.values(), reverse=True)
    report = Coverage.load(dataset)
    assert report.best_possible_hot_samples == report.chosen.best_possible_hot_samples
    for point in report.curve:
        assert point.best_possible_hot_samples == pytest.approx(sum(falling[: point.rows - 52]) / 1800, abs=0.002)


@pytest.mark.parametrize("options", [{"holdout_by": "random"}, {"max_table_rows": 30}])
def test_it_is_the_same_for_any_tasks_and_after_rebudget(options, tmp_path, monkeypatch):
    columns = invented.random_columns(3)
    log = invented.write_log(tmp_path / "log.tsv", invented.random_samples(columns, 2500, 3))
    options = options | {"schema": invented.write_schema(tmp_path / "schema.toml", columns)}
    preprocess(log, tmp_path / "whole", hot_budget="30%", workers=1, **options)
    miniature.shrink_tasks(monkeypatch)
    preprocess(log, tmp_path / "cut", hot_budget="70%", workers=2, **options)
    rebudget(tmp_path / "cut", tmp_path / "again", hot_budget="30%")
    assert Coverage.load(tmp_path / "again") == Coverage.load(tmp_path / "whole")
    assert Coverage.load(tmp_path / "again").best_possible_hot_samples < 1
    assert verify(tmp_path / "again") == []


def test_it_is_null_where_no_loads_were_spread(log, dataset, tmp_path):
    preprocess(log, tmp_path / "frequency", selection="frequency")
    apply(dataset, log, tmp_path / "applied", split="train")
    rebudget(Path(__file__).parents[2] / "fixtures/dataset-v1/dataset", tmp_path / "released", hot_budget="80%")
    for name in ("frequency", "applied", "released"):
        report = json.loads((tmp_path / name / "report/coverage.json").read_text())
        assert {each["best_possible_hot_samples"] for each in (report, *report["curve"])} == {None}
        assert verify(tmp_path / name) == []


@pytest.mark.parametrize(
    ("field", "forge"),
    [
        ("best_possible_hot_samples", lambda report: report.update(best_possible_hot_samples=0.1)),
        ("curve", lambda report: report["curve"][9].update(best_possible_hot_samples=0.9)),
        ("loads", lambda report: report["loads"]["sums"].reverse()),
    ],
)
def test_verify_recomputes_it(dataset, tmp_path, field, forge):
    path = shutil.copytree(dataset, tmp_path / "copy") / "report/coverage.json"
    report = json.loads(path.read_text())
    forge(report)
    path.write_text(json.dumps(report))
    assert verify(tmp_path / "copy") == [f"{path}: `{field}` is not what the files give."]


@pytest.mark.skipif("HOTSET_SAMPLES" not in os.environ, reason="HOTSET_SAMPLES names no folder of real logs")
@pytest.mark.slow
def test_it_is_tight_on_the_real_sample(tmp_path):
    preprocess(f"{os.environ['HOTSET_SAMPLES']}/criteo_kaggle_137k.tsv.gz", tmp_path / "out", hot_budget="6.8%")
    report = Coverage.load(tmp_path / "out")
    assert report.chosen.hot_samples < report.best_possible_hot_samples <= 0.43
    assert len(report.warnings) <= 1
