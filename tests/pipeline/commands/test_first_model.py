"""A new user's way from a real log to a model: a drafted schema, a few edits, and the commands."""

import json

import pytest
from typer.testing import CliRunner

from hotset.pipeline import cli
from hotset.schemas import Manifest
from hotset.trainer import cli as trainer_cli

pytestmark = pytest.mark.slow


def output_of(app, *words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def trained(log, edits, folder, *options):
    """The dataset's manifest, and the AUC of validation and test on average."""
    draft = output_of(cli.app, "schema", log)
    for old, new in edits.items():
        assert old in draft
        draft = draft.replace(old, new)
    (folder / "schema.toml").write_text(draft)
    output_of(cli.app, "preprocess", log, "--schema", folder / "schema.toml", "--out", folder / "dataset", *options)
    output_of(
        trainer_cli.app, "fit", folder / "dataset", "--out", folder / "run", "--model", "small", "--batch-size", 256
    )
    metrics = json.loads((folder / "run/metrics.json").read_text())
    return Manifest.load(folder / "dataset"), (metrics["validation"]["auc"] + metrics["test"]["auc"]) / 2


def test_avazu(samples, tmp_path):
    edits = {'"hour", role = "categorical"': '"hour", role = "dense", transform = "hour_of_day"'}
    manifest, auc = trained(samples / "avazu_10k.csv.gz", edits, tmp_path)
    assert (manifest.dense_columns, len(manifest.id_columns), manifest.kept_columns) == (["hour"], 21, ["id"])
    assert auc > 0.65


def test_taobao_for_whether_an_event_is_more_than_a_view(samples, tmp_path):
    edits = {f"column_{n}": name for n, name in enumerate(["user", "item", "category", "behaviour", "time"], 1)} | {
        '"behaviour", role = "categorical"': '"behaviour", role = "ignore"',
        '# { name = "label"': '{ name = "label"',
        "rating >= 4": "behaviour <> 'pv'",
        "\n]": '\n{ name = "hour", role = "categorical", type = "integer", sql = "EXTRACT(HOUR FROM time)" },\n]',
    }
    manifest, auc = trained(samples / "taobao_84k.csv.gz", edits, tmp_path, "--holdout-by", "time")
    assert (manifest.id_columns, manifest.kept_columns) == (["user", "item", "category", "hour"], ["time"])
    assert manifest.tables[-1].num_embeddings == 2 + 24
    assert auc > 0.6
