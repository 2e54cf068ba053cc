"""`evaluate --by`, against the predictions and a loop over the groups."""

import collections
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from hotset.schemas import SettingsError
from hotset.trainer import cli, evaluate, fit, predict
from tests.trainer.reference import small

sklearn_metrics = pytest.importorskip("sklearn.metrics")
pipeline = pytest.importorskip("hotset.pipeline")
pytest.importorskip("dask")

SCHEMA = """columns = [
    { name = "y", role = "label" },
    { name = "user", role = "categorical", type = "string" },
    { name = "shop", role = "categorical", type = "integer" },
    { name = "w", role = "weight" },
    { name = "who", role = "keep", type = "string", sql = "user" },
    { name = "day", role = "keep", type = "timestamp" },
]"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Users come often and seldom, some only in the held-out part. With two columns, many predictions tie."""
    folder = tmp_path_factory.mktemp("slices")
    rng = np.random.default_rng(0)
    lines = ["y,user,shop,w,day"]
    for line in range(4000):
        user = int(120 * rng.random() ** 2)
        name = f"new{user}" if line > 3000 and user % 9 == 4 else {0: "", 1: "<missing>"}.get(user, f"u{user}")
        shop = rng.integers(3)
        lines.append(f"{int(rng.random() < 0.2 + 0.2 * shop)},{name},{shop},{rng.integers(3)},2024-03-0{line % 3 + 1}")
    (folder / "log.csv").write_text("\n".join(lines))
    (folder / "schema.toml").write_text(SCHEMA)
    pipeline.preprocess(
        folder / "log.csv", folder / "dataset", schema=folder / "schema.toml", holdout=0.5, hot_budget="50%"
    )
    fit(folder / "dataset", folder / "run", small(batch_size=100))
    predict(folder / "run", folder / "dataset", folder / "scores.parquet")
    return folder


def groups_of(folder, name_of):
    weights = {sample["row"]: sample["w"] for sample in pq.read_table(folder / "dataset/test").to_pylist()}
    groups = collections.defaultdict(list)
    for sample in pq.read_table(folder / "scores.parquet").to_pylist():
        groups[name_of(sample["who"])].append((sample["label"], sample["probability"], weights[sample["row"]]))
    return {name: np.array(samples).T for name, samples in groups.items()}


def auc_of(labels, probabilities, weights):
    if len(set(labels[weights > 0])) < 2:
        return None
    return sklearn_metrics.roc_auc_score(labels, probabilities, sample_weight=weights)


@pytest.mark.parametrize("column", ["who", "user"])
def test_gauc_and_slices(folder, column):
    known = set(pq.read_table(folder / "dataset/vocab/user")["value"].to_pylist())

    def name_of(who):
        return "<<missing>>" if who is None else who if column == "who" or who in known else "<unseen>"

    groups = groups_of(folder, name_of)
    aucs = {name: auc_of(*group) for name, group in groups.items()}
    counted = [name for name in groups if aucs[name] is not None and name != "<unseen>"]
    assert 50 < len(counted) < len(groups) - 5

    found = evaluate(folder / "run", folder / "dataset", by=column)
    sizes = {name: group.shape[1] for name, group in groups.items()}
    expected = np.average([aucs[name] for name in counted], weights=[sizes[name] for name in counted])
    assert found.pop("gauc") == pytest.approx(expected)
    slices = found.pop("slices")
    assert found == evaluate(folder / "run", folder / "dataset")
    assert [each["samples"] for each in slices.values()] == sorted(sizes.values(), reverse=True)[:50]
    assert {"<missing>", "<<missing>>"} < set(slices)
    for name, each in slices.items():
        assert (each["samples"], each["auc"]) == (sizes[name], pytest.approx(aucs[name]))
    if column == "user":
        assert slices["<unseen>"]["samples"] == found["unseen"]["samples"]


def test_the_command_names_slices_by_their_values_as_text(folder):
    words = ["evaluate", str(folder / "run"), str(folder / "dataset"), "--by"]
    by_day, by_shop = (json.loads(CliRunner().invoke(cli.app, [*words, name]).stdout) for name in ("day", "shop"))
    assert sorted(name[:10] for name in by_day["slices"]) == ["2024-03-01", "2024-03-02", "2024-03-03"]
    assert sorted(by_shop["slices"]) == ["0", "1", "2"]


def test_hot_means_what_it_does_in_the_report(folder):
    found = evaluate(folder / "run", folder / "dataset")
    reported = next(split for split in pipeline.Coverage.load(folder / "dataset").splits if split.name == "test")
    assert found["hot"]["samples"] / found["samples"] == reported.hot_share_without_unseen < reported.hot_share


def test_another_column_is_refused(folder):
    with pytest.raises(SettingsError, match=r"--by is 'w', but must be a kept or id column: user, shop, who, day\."):
        evaluate(folder / "run", folder / "dataset", by="w")
