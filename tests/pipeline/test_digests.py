"""The digests that version 0.1.0 stored. If one changes, every stored dataset is out of date: never edit them."""

import dataclasses
import functools
import json
import os
import shutil
from pathlib import Path

import pytest

from hotset.pipeline import apply, preprocess, rebudget, verify
from hotset.pipeline.settings import DatasetSettings, fingerprint
from hotset.schemas import Manifest, records

V1 = Path(__file__).parents[1] / "fixtures/dataset-v1"
ID_SPACE = "sha256:4694ae835b7ae676d5b4591ee038ad97587a5b0114a6fdd5ebbbfaddddad4faa"
UNUSUAL = {
    "target_hot_share": 0.75,
    "embedding_dim": 8,
    "selection": "frequency",
    "holdout": "10%",
    "min_count": 2,
    "max_table_rows": 9,
    "pad_short_rows": True,
    "seed": 3,
}


def dated(path, content):
    """A file's size, time and content count, and its path does not."""
    path.write_bytes(content)
    os.utime(path, ns=(10**18, 10**18))
    return path


@pytest.fixture
def log(tmp_path):
    return dated(tmp_path / "log", (V1 / "log.tsv").read_bytes())


@pytest.mark.parametrize(
    ("options", "digest"),
    [({"hot_budget": "55%"}, "551426d107fe219288209966fea7975f"), (UNUSUAL, "61f9889b6f6cbe10125412e51ae3c878")],
)
def test_preprocess(options, digest, log, tmp_path):
    manifest = preprocess(log, tmp_path / "out", schema=V1 / "schema.toml", on_bad_row="skip", **options)
    assert manifest.fingerprint == digest


def test_preprocess_with_the_defaults_and_a_held_out_file(tmp_path):
    line = b"1" + b"\t7" * 13 + b"\t0000abcd" * 26 + b"\n"
    manifest = preprocess(dated(tmp_path / "a", line * 3), tmp_path / "out", holdout=dated(tmp_path / "b", line * 2))
    assert manifest.fingerprint == "358b4cc3589caefba89d19556a6aaf5f"


def test_preprocess_with_a_schema_beyond_ascii(tmp_path):
    columns = '{name="kauf", role="label"}, {name="größe", role="categorical", type="hex", digits=4, aliases=["☃"]}'
    schema = dated(tmp_path / "schema.toml", f"quoted = false\ncolumns = [{columns}]".encode())
    manifest = preprocess(dated(tmp_path / "log", b"1,00ab\n0,00cd\n"), tmp_path / "out", schema=schema, holdout=0)
    assert manifest.fingerprint == "baa661dfa9fb0af885928015185968f5"
    assert manifest.id_space == "sha256:9b497567ddfb73ce28ac5b9ce6f3b3a0bb01d799ade435e1654f8ee8614abf4a"


def test_rebudget(tmp_path):
    manifest = rebudget(V1 / "dataset", tmp_path / "out", hot_budget="80%", embedding_dim=4)
    assert (manifest.fingerprint, manifest.id_space) == ("bcf49888ed33807995138e33b7d6de16", ID_SPACE)


def test_apply(log, tmp_path):
    manifest = apply(V1 / "dataset", log, tmp_path / "out", on_bad_row="skip")
    assert (manifest.fingerprint, manifest.id_space) == ("10362f0eb5e8ab6f45f81134b4c89c30", ID_SPACE)


def test_a_stored_dataset_is_up_to_date(log, tmp_path, capsys):
    """The fixture's own fingerprint holds a time that git does not keep, so it gets that of the dated log."""
    out = shutil.copytree(V1 / "dataset", tmp_path / "out")
    dataclasses.replace(Manifest.load(out), fingerprint="551426d107fe219288209966fea7975f").save(out)
    options = {"schema": V1 / "schema.toml", "hot_budget": "55%", "on_bad_row": "skip"}
    preprocess(log, out, max_bad_share=0.5, progress=True, **options)
    assert "is up to date" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["settings", "settings.schema", "column", "manifest", "shard", "input"])
def test_an_added_field_counts_only_away_from_its_default(path):
    manifest = Manifest.load(V1 / "dataset")
    settings = DatasetSettings.of(manifest, "")
    record = {
        "settings": settings,
        "settings.schema": settings.schema,
        "column": settings.schema.columns[2],
        "manifest": manifest,
        "shard": manifest.shards[0],
        "input": manifest.inputs[0],
    }[path]
    added = [("limit", int | None, None), ("names", list, dataclasses.field(default_factory=list))]
    grown = dataclasses.make_dataclass("Grown", added, bases=(type(record),), frozen=True, kw_only=True)

    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    assert fingerprint(grown(**fields)) == fingerprint(record)
    assert fingerprint(grown(**fields, limit=0)) != fingerprint(record)
    assert fingerprint(grown(**fields, names=["a"])) != fingerprint(record)


def test_the_spacing_of_stored_json_does_not_count(monkeypatch):
    manifest = Manifest.load(V1 / "dataset")
    before = fingerprint(manifest)
    monkeypatch.setattr(records.json, "dumps", functools.partial(json.dumps, separators=(",", ":")))
    assert records.dumps([1, 2]) == "[1,2]"
    assert fingerprint(manifest) == before
    assert verify(V1 / "dataset") == []
