"""Follows docs/weekly.md, and runs the worked schemas of docs/inputs.md on the lines that it shows."""

import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from hotset import trainer
from hotset.trainer.cli import app as train

pipeline = pytest.importorskip("hotset.pipeline.cli")
DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run(line):
    program, *words = shlex.split(line)
    result = CliRunner().invoke({"hotset": pipeline.app, "hotset-train": train}[program], words, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.slow
def test_two_weeks_and_a_request(tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    for week in (1, 2, 3):
        run(f"hotset synth --rows 3000 --seed {week} --out week{week}.tsv")
    for line in "".join(blocks("weekly.md", "sh")).splitlines():
        run(line)
    names = {}
    exec(*blocks("weekly.md", "python"), names)

    run("hotset apply week2 week3.tsv --out week3")
    trainer.predict("run2", "week3", "scores.parquet")
    manifest = names["manifest"]
    columns = ["label", *manifest.dense_columns, *manifest.id_columns]
    rows = pandas.read_csv("week3.tsv", sep="\t", names=columns, dtype=dict.fromkeys(manifest.id_columns, str))
    expected = pq.read_table("scores.parquet")["probability"].to_numpy()
    assert expected.std() > 1e-3
    np.testing.assert_allclose(names["probabilities"](rows.drop(columns="label")), expected, atol=1e-6)


def test_the_worked_schemas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ratings, events, export = re.findall(
        r"such as `([^`]+)`[^`]*(?:`[^`]+`[^`]*)*?```toml", (DOCS / "inputs.md").read_text()
    )
    Path("0").write_text(ratings + "\n")
    Path("1").write_text(events + "\n" + events.replace("buy", "test"))
    Path("2", export).parent.mkdir(parents=True)
    pq.write_table(
        pa.table({"request_id": ["r1"], "clicked": [False], "price": [-1.0], "shop": [-1]}), Path("2", export)
    )
    expected = [
        {"label": 1, "user": 2, "movie": 2, "time": "2000-12-31 22:12:40+00:00"},
        {"label": 1, "user": 2, "item": 2, "hour": 2, "cart": [3, 2], "time": "2024-03-01 09:15:00+00:00"},
        {
            "label": 0,
            "price": 0.0,
            "shop": 0,
            "country": 2,
            "importance": 10.0,
            "request_id": "r1",
            "day": "2024-03-01 00:00:00+00:00",
        },
    ]
    for number, (schema, sample) in enumerate(zip(blocks("inputs.md", "toml"), expected, strict=True)):
        Path("schema.toml").write_text(schema)
        run(f"hotset preprocess {number} --schema schema.toml --holdout 0 --out out{number}")
        (found,) = pq.read_table(f"out{number}/train/hot").drop_columns("row").to_pylist()
        assert {name: str(value) for name, value in found.items()} == {n: str(value) for n, value in sample.items()}
