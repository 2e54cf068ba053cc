"""Lists, shared tables, kept columns and weights, from the parsed log to every command."""

import collections
import json
from pathlib import Path

import numpy as np
import pytest

from hotset.pipeline import Coverage, apply, export, preprocess, rebudget, verify
from hotset.pipeline.chunks import bands
from hotset.pipeline.report.summary import gist
from hotset.pipeline.vocab.policies import fae
from hotset.schemas import DatasetError
from tests.pipeline import miniature
from tests.pipeline.audit import data_files
from tests.pipeline.commands.test_verify import forge_value
from tests.pipeline.invented import (
    Stored,
    lookups_of,
    order_of_merit,
    random_columns,
    random_samples,
    write_log,
    write_schema,
)

CASES = Path(__file__).parents[2] / "fixtures/dataset-cases"
LABEL = {"name": "y", "role": "label"}
ITEM = {"name": "item", "role": "categorical", "type": "integer", "table": "item"}
SEEN = ITEM | {"name": "seen", "max_length": 8, "separator": "|"}


def make(folder, columns, samples, where=None, **options):
    schema = write_schema(folder / "schema.toml", columns, **({"where": where} if where else {}))
    return preprocess(write_log(folder / "log", samples), folder / "out", schema=schema, **options)


@pytest.mark.parametrize("log", ["history_in_text/log.csv", "history_in_parquet/log.parquet"])
def test_a_history_shares_the_items_table(log, tmp_path):
    case = (CASES / log).parent
    manifest = preprocess(CASES / log, tmp_path / "out", schema=case / "schema.toml", holdout=0)
    stored = Stored(tmp_path / "out")
    raw = stored.vocabulary["item"]["value"]
    found = [
        {"label": sample["label"], "item": raw[sample["item"]], "seen": [raw[n] for n in sample["seen"]]}
        for _, sample in sorted(stored.samples.items())
    ]
    assert found == [json.loads(line) for line in (case / "expected.txt").read_text().splitlines()]
    assert manifest.requires == ("lists", "shared_tables")
    report = Coverage.load(tmp_path / "out")
    assert report.cut_lists == {"seen": 1}
    for text in (gist(report, "out"), (tmp_path / "out/report/coverage.html").read_text()):
        assert "Lists cut to their max_length: 1 in seen." in text


@pytest.mark.parametrize(
    ("seed", "selection", "min_count"), [(0, "samples", 1), (1, "frequency", 2), (2, "samples", 2), (3, "fae", 1)]
)
def test_random_schemas_against_plain_python(seed, selection, min_count, tmp_path, monkeypatch):
    columns = random_columns(seed)
    samples = random_samples(columns, 1050, seed)
    options = {"selection": selection, "min_count": min_count, "embedding_dim": 2048}
    miniature.shrink_files(monkeypatch)
    make(tmp_path, columns, samples, hot_budget="30%", **options)
    stored = Stored(tmp_path / "out")
    stored.check_samples(columns, samples)
    stored.check_counts(columns, samples[:900])
    check_report(Coverage.load(tmp_path / "out"), stored, columns, samples)
    assert stored.rows("train") == list(range(900))
    if selection != "fae":
        assert stored.order() == order_of_merit(columns, samples[:900], selection, min_count)

    miniature.shrink_tasks(monkeypatch)
    monkeypatch.setattr(bands, "MOST_BANDS", 1)
    preprocess(tmp_path / "log", tmp_path / "cut", schema=tmp_path / "schema.toml", target_hot_share=0.6, **options)
    rebudget(tmp_path / "cut", tmp_path / "again", hot_budget="30%")
    assert data_files(tmp_path / "again") == data_files(tmp_path / "out")
    assert Coverage.load(tmp_path / "again") == Coverage.load(tmp_path / "out")

    new = random_samples(columns, 300, seed + 9)
    applied = apply(tmp_path / "out", write_log(tmp_path / "new", new), tmp_path / "applied")
    Stored(tmp_path / "applied").check_samples(columns, new)
    assert applied.requires == ("lists", "shared_tables", "kept", "weights")
    assert [verify(tmp_path / name) for name in ("out", "cut", "applied")] == [[], [], []]


def check_report(report, stored, columns, samples):
    lookups = [[(table, stored.id_of(table, raw)) for table, raw in lookups_of(columns, each)] for each in samples]
    cold = [[table for table, id_ in own if id_ >= stored.hot_rows[table]] for own in lookups[:900]]
    by_cold_lookups = {n: count for n, count in enumerate(report.samples_by_cold_lookups) if count}
    assert by_cold_lookups == collections.Counter(map(len, cold))
    for table in report.tables:
        train, held = (
            np.array([id_ for own in part for name, id_ in own if name == table.name])
            for part in (lookups[:900], lookups[900:])
        )
        shares = [np.mean(flags) for flags in (train < table.hot_rows, train == 0, train == 1, held == 1)]
        assert [table.hit_rate, table.missing_share, table.rare_share, table.unseen_share] == pytest.approx(shares)
        assert table.cold_samples == sum(table.name in own for own in cold)
        assert table.only_cold_samples == sum(set(own) == {table.name} for own in cold)
    ranks = [[stored.vocabulary[table]["rank"][id_] for table, id_ in own] for own in lookups[:900]]
    worst, every = np.array([max(own, default=0) for own in ranks]), np.concatenate(ranks)
    for point in report.curve:
        shares = np.mean(worst < point.rows), np.mean(every < point.rows)
        assert (point.hot_samples, point.hot_lookups) == pytest.approx(shares)
    lists = [column for column in columns if "max_length" in column]
    assert report.cut_lists == {c["name"]: sum(len(s[c["name"]]) > c["max_length"] for s in samples) for c in lists}


def test_faes_threshold_is_a_share_of_each_tables_own_accesses(tmp_path):
    columns = [LABEL, SEEN, ITEM | {"name": "user", "table": "user"}]
    samples = random_samples(columns, 4000, seed=0)
    make(tmp_path, columns, samples, selection="fae", embedding_dim=4096, hot_budget="4%", holdout=0)
    stored, found = Stored(tmp_path / "out"), Coverage.load(tmp_path / "out").calibration
    accesses = collections.Counter(table for sample in samples for table, _ in lookups_of(columns, sample))
    drawn = np.flatnonzero(fae.is_sampled(np.arange(4000), seed=0))
    sampled = collections.Counter(key for row in drawn for key in lookups_of(columns, samples[row]))

    hot = {key for key, id_ in stored.ids.items() if id_ < stored.hot_rows[key[0]]}
    assert hot == {key for key in stored.ids if sampled[key] + 1e-9 >= found.threshold * accesses[key[0]] * 0.05}
    assert min(sampled[key] for key in hot if key[0] == "user") < found.least_count


@pytest.mark.parametrize("selection", ["samples", "frequency", "fae"])
def test_nothing_but_empty_lists(selection, tmp_path):
    samples = [{"y": n % 2, "seen": []} for n in range(14)]
    make(tmp_path, [LABEL, SEEN], samples, selection=selection)
    Stored(tmp_path / "out").check_samples([LABEL, SEEN], samples)
    assert verify(tmp_path / "out") == []


def test_long_lists_and_kept_strings_get_shorter_windows(tmp_path, monkeypatch):
    monkeypatch.setattr("hotset.pipeline.shards.samples._WINDOW_CELLS", 60_000)
    columns = [LABEL, SEEN | {"max_length": 300}, {"name": "note", "role": "keep"}]
    samples = [{"y": n % 2, "seen": ["7"], "note": "x" * (2000 if 256 <= n < 512 else 1)} for n in range(600)]
    manifest = make(tmp_path, columns, samples, holdout=0)
    assert manifest.columns[-1].text_bytes == 2000
    assert max(shard.rows for shard in manifest.shards) == 32
    miniature.shrink_tasks(monkeypatch)
    again = preprocess(tmp_path / "log", tmp_path / "again", schema=tmp_path / "schema.toml", holdout=0)
    assert (again.columns, again.shards) == (manifest.columns, manifest.shards)
    assert verify(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("column", "value", "fault"),
    [
        ("seen", [2] * 9, "its column seen has a list beyond its max_length"),
        ("seen", [2, 10**6], "its column seen has a value out of range"),
        ("seen", None, "it has nulls"),
        ("w", -1.0, "its column w has a value out of range"),
    ],
)
def test_verify_looks_into_lists_and_weights(column, value, fault, tmp_path):
    columns = [LABEL, SEEN, {"name": "w", "role": "weight"}]
    make(tmp_path, columns, random_samples(columns, 20, seed=0))
    forge_value(tmp_path / "out", "train/hot/part-00000.parquet", column, 3, lambda _: value)
    assert any(fault in found for found in verify(tmp_path / "out"))


@pytest.mark.parametrize("format", ["torchrec", "dlrm", "hugectr"])
def test_an_export_says_what_it_cannot_hold(format, tmp_path):
    case = CASES / "history_in_text"
    preprocess(case / "log.csv", tmp_path / "lists", schema=case / "schema.toml")
    with pytest.raises(DatasetError, match=f"has the list column seen, and the {format} export holds one id"):
        export(tmp_path / "lists", tmp_path / "never", format=format)

    others = [{"name": "w", "role": "weight"}, {"name": "note", "role": "keep", "type": "string"}]
    columns = [LABEL, ITEM, ITEM | {"name": "last"}, *others]
    make(tmp_path, columns, random_samples(columns, 30, seed=0))
    with pytest.raises(DatasetError, match=f"has the weights w, and the {format} format has no place for them"):
        export(tmp_path / "out", tmp_path / "never", format=format)

    columns.remove(others[0])
    rows = make(tmp_path, columns, random_samples(columns, 30, seed=0), overwrite=True).tables[0].num_embeddings
    notes = "\n".join(export(tmp_path / "out", tmp_path / "files", format=format))
    assert all(text in notes for text in ("item, last share the table item", "Dropped: note"))
    if format == "torchrec":
        assert (tmp_path / "files/num_embeddings_per_feature.txt").read_text() == f"{rows},{rows}\n"
