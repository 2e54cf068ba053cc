"""Joins, buckets, `standard`, hashes, vectors and several labels, from a schema to the shards and on to a model."""

import json
import shutil
import statistics

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from sklearn.utils import murmurhash3_32

from hotset.pipeline import Coverage, Encoder, apply, export, preprocess, rebudget, schema, verify
from hotset.schemas import DatasetError, InputError, Manifest, SettingsError
from hotset.trainer import HotEmbedding, Settings, ShardReader, Skipper, Skipping, evaluate, fit, load_model, predict
from hotset.trainer.errors import RunError
from tests.pipeline import ads, miniature
from tests.pipeline.audit import data_files, read_vocabulary


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the logs, the schema, and the `dataset` of them."""
    folder = tmp_path_factory.mktemp("ads")
    log, schema = ads.write(folder)
    preprocess(log, folder / "dataset", schema=schema, hot_budget="60%")
    return folder


@pytest.fixture
def folder(made, tmp_path):
    """A copy to change."""
    return shutil.copytree(made, tmp_path / "ads", ignore=shutil.ignore_patterns("dataset"))


def run(folder, name="out", **options):
    return preprocess(folder / "log.csv", folder / name, schema=folder / "schema.toml", **options)


def samples_of(dataset, split="*"):
    return pl.read_parquet([*dataset.glob(f"{split}/hot/*"), *dataset.glob(f"{split}/cold/*")]).sort("row")


def fitted(manifest):
    return {c.name: (c.mean, c.deviation, c.edges) for c in manifest.columns if c.mean is not None or c.edges}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_the_shards_are_what_plain_polars_gives(made):
    manifest = Manifest.load(made / "dataset")
    train = manifest.splits["train"].samples
    expected = ads.reference(made, train, fitted(manifest)["age"][2])
    found = samples_of(made / "dataset")
    for column in manifest.columns[1:]:
        ours, theirs = found[column.name], expected[column.name]
        if column.table:
            known = {value: id_ for id_, value in enumerate(read_vocabulary(made / "dataset", column.table)["value"])}
            ours, theirs = (
                (ours.explode().drop_nulls(), theirs.explode().drop_nulls()) if column.max_length else (ours, theirs)
            )
            assert ours.to_list() == [0 if value is None else known.get(str(value), 1) for value in theirs], column.name
        elif column.role == "dense":
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=column.name)
        else:
            assert ours.to_list() == theirs.to_list(), column.name
    assert found.columns[:3] == ["row", "label", "purchase"]
    assert {"joins", "buckets", "standard", "hash", "vectors", "labels"} <= set(manifest.requires)
    sizes = expected["age"][:train].drop_nulls().value_counts()["count"]
    assert (len(sizes), sizes.max() < 1.4 * sizes.min()) == (8, True)
    assert verify(made / "dataset") == []


def test_the_report_tells_each_joins_matches(made):
    log = pl.read_csv(made / "log.csv").with_row_index("row")
    is_known = pl.col("user").is_in(pl.read_parquet(made / "users.parquet")["user"].to_list())
    splits = Manifest.load(made / "dataset").splits
    shares = {name: log[own.first_row : own.end_row].select(is_known.mean()).item() for name, own in splits.items()}
    users, items = Coverage.load(made / "dataset").joins
    assert (users.name, users.rows, users.matched, items.rows) == ("users", 270, pytest.approx(shares), 72)
    assert f"{shares['test']:.1%}" in (made / "dataset/report/coverage.html").read_text().partition("<h2>Joins")[2]


@pytest.mark.parametrize("options", [{}, {"holdout_by": "random"}])
def test_the_same_bytes_for_any_tasks_and_memory(folder, options, monkeypatch):
    monkeypatch.setattr("hotset.pipeline.chunks.joins.PART_BYTES", 3000)
    monkeypatch.setattr("hotset.pipeline.chunks.fitting.DRAWN_SAMPLES", 500)
    whole = run(folder, "whole", **options)
    miniature.shrink_tasks(monkeypatch)
    monkeypatch.setattr("hotset.pipeline.chunks.bands.MOST_BANDS", 2)
    cut = run(folder, "cut", workers=1, memory="768MiB", **options)  # which leaves no room to keep a part
    assert len(cut.joins) > 4
    assert (cut.columns, cut.joins) == (whole.columns, whole.joins)
    assert data_files(folder / "cut") == data_files(folder / "whole")


def test_held_out_rows_change_nothing_that_is_fitted(made, folder):
    log = pl.read_csv(folder / "log.csv")
    train = Manifest.load(made / "dataset").splits["train"].samples
    pl.concat([log[:train], log[train:].with_columns(user=pl.lit(700, pl.Int64), item=pl.lit("s9"))]).write_csv(
        folder / "log.csv"
    )
    assert fitted(run(folder)) == fitted(Manifest.load(made / "dataset")) != fitted(run(folder, "all", holdout=0))


def test_apply_and_the_encoder_need_no_other_file_and_no_label(folder):
    run(folder, hot_budget="60%")
    rebudget(folder / "out", folder / "again", hot_budget="90%")
    rows = pl.read_csv(folder / "log.csv").drop("click", "purchase")
    rows.write_ndjson(folder / "new.jsonl")
    before = samples_of(folder / "out")
    for name in ("users.parquet", "items.csv", "schema.toml"):
        (folder / name).unlink()
    shutil.rmtree(folder / "out")

    apply(folder / "again", folder / "new.jsonl", folder / "applied")
    encoder = Encoder.load(folder / "applied")
    encoded = pl.from_arrow(encoder.encode(rows))
    assert_frame_equal(encoded, samples_of(folder / "applied").select(encoded.columns), check_exact=True)
    assert_frame_equal(encoded, before.select(encoded.columns), check_exact=True)
    assert encoder.encode(rows[:3].to_dicts()).to_pylist() == encoded[:3].to_dicts()
    assert encoder.encode([{"user": -1}])["text_0"].to_pylist() == [0]
    assert verify(folder / "again") == verify(folder / "applied") == []

    part = next((folder / "applied/joins/users").iterdir())
    part.write_bytes(part.read_bytes()[:-9] + b"x" * 9)
    assert "joins/users/part-00000.parquet is damaged" in verify(folder / "applied")[0]


def test_extends_reads_the_side_tables_again_and_keeps_what_was_fitted(folder):
    first = run(folder)
    items = pl.read_csv(folder / "items.csv")
    items.with_columns(price=pl.col("price") + 100).write_csv(folder / "items.csv")
    with pytest.raises(DatasetError, match="from other inputs"):
        run(folder)
    second = preprocess(folder / "log.csv", folder / "next", extends=folder / "out")
    assert fitted(second) == fitted(first)
    shifts = (samples_of(folder / "next")["price"] - samples_of(folder / "out")["price"]).unique().round(3).unique()
    assert sorted(shifts) == pytest.approx([0, 100 / fitted(first)["price"][1]], abs=1e-3)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("schema.toml", "users.parquet", "gone.parquet", r"join users .*gone\.parquet"),
        ("items.csv", "s9,", "s10,", r"items\.csv has the key 's10' more than once"),
        ("items.csv", "s9,", ",", r"items\.csv, line 3, column sku: its value is missing"),
        ("items.csv", "price", "cost", r"join items .*items\.csv lacks the schema's column price"),
        ("items.csv", '"[', '"[1, ', r"items\.csv, line 2, column text: its vector has 5 numbers.* is 4"),
        ("schema.toml", 'on = "item"', 'on = "user"', r"items\.csv, line 2, column sku: 's8' is not a 64-bit integer"),
    ],
)
def test_a_bad_side_table_is_refused_before_the_log_is_read(folder, file, old, new, message):
    edit(folder / file, old, new)
    edit(folder / "log.csv", "\n17", "\nbad line\n17")
    with pytest.raises(InputError, match=message):
        run(folder)


def test_a_join_that_matches_nothing(made, folder, capsys):
    pl.read_csv(folder / "log.csv").with_columns(item="x" + pl.col("item")).write_csv(folder / "log.csv")
    with pytest.raises(InputError, match=r"join items matches no training sample.*items\.csv"):
        run(folder)
    apply(made / "dataset", folder / "log.csv", folder / "new")
    assert "Warning: The join items matches no sample" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('from = "users" }', 'from = "people" }', "'country' is `from` 'people'"),
        ('on = "user"', 'on = "balance"', "`on` 'balance'"),
        ('on = "item"', 'on = "country"', "`on` 'country'"),
        ("buckets = 8", "buckets = 1", "`buckets` of 2"),
        (", buckets = 8", "", "'float' only with `buckets`"),
        ("hash = 50", "hash = 50, table = 'item'", "share the table 'item'"),
        ('"balance"', '"text_2"', "'text_2' is used twice"),
        ('"purchase"', '"row"', "'row' is reserved"),
        ("size = 4", "size = 4096", "the limit is 4,096"),
    ],
)
def test_a_bad_schema(folder, old, new, message):
    edit(folder / "schema.toml", old, new)
    with pytest.raises(SettingsError, match=message):
        run(folder)


def small(tmp_path, column, cells, form="csv", **options):
    """A log of one label, one id, and a column x. Returns the manifest and the samples."""
    frame = pl.DataFrame({"y": [n % 2 for n in range(len(cells))], "id": 1, "x": cells})
    getattr(frame, f"write_{form}")(tmp_path / "log")
    ours = '{ name = "y", role = "label" }, { name = "id", role = "categorical", type = "integer" }'
    (tmp_path / "schema.toml").write_text(f'columns = [{ours}, {{ name = "x", {column} }}]')
    manifest = preprocess(tmp_path / "log", tmp_path / "out", schema=tmp_path / "schema.toml", holdout=0, **options)
    return manifest, samples_of(tmp_path / "out")


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        ("parquet", [[0.5, -1], None, [1, 2, 3], [None, 7]]),
        ("ndjson", [[0.5, -1], None, [1, 2, 3], [None, 7]]),
        ("csv", ["[0.5, -1]", None, "[1 2 3]", "[nan, 7e0]"]),
        ("csv", ["0.5|-1", "", "1|2|3", "|7"]),
    ],
)
def test_a_vector_of_another_length_is_a_bad_row(tmp_path, form, cells):
    column = 'role = "dense", size = 2, transform = "none", separator = "|"'
    cells = pl.Series(cells, strict=False)
    _, samples = small(tmp_path, column, cells, form, on_bad_row="skip")
    assert samples.select("row", "x_0", "x_1").rows() == [(0, 0.5, -1), (1, 0, 0), (3, 0, 7)]
    assert "has 3 numbers" in json.loads((tmp_path / "out/report/rejected.jsonl").read_text())["cause"]


@pytest.mark.parametrize(
    ("cells", "edges"),
    [
        ([*range(100), None], (25, 50, 75)),
        ([0] * 97 + [1, 2, 3], (1, 2, 3)),
        ([1, 2, 3, 4, 5, 6] + [9] * 94, (5, 6, 9)),
        ([5, 5, None], ()),
        ([None, None], ()),
    ],
)
def test_buckets_of_about_equal_counts(tmp_path, cells, edges):
    manifest, samples = small(tmp_path, 'role = "categorical", buckets = 4', pl.Series(cells, dtype=pl.Int64))
    names = read_vocabulary(tmp_path / "out", "x")["value"]
    assert manifest.columns[-1].edges == edges
    assert [names[id_] for id_ in samples["x"]] == [
        None if x is None else str(sum(x >= e for e in edges)) for x in cells
    ]


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_the_mean_and_the_deviation_are_exact(tmp_path, scale):
    numbers = ((np.random.default_rng(0).normal(size=3000) - 1e9) * scale / 1e9).tolist()
    manifest, samples = small(tmp_path, 'role = "dense", transform = "standard"', [*numbers, None])
    mean, deviation, _ = fitted(manifest)["x"]
    assert (mean, deviation) == (statistics.mean(numbers), statistics.pstdev(numbers))
    assert (samples["x"][-1], samples["x"].std()) == (0, pytest.approx(1.0 if scale else 0.0, abs=1e-3))


@pytest.mark.parametrize(
    ("type", "cells", "texts"),
    [
        ("string", ["a", "abcd", "abcdéfg", "12.0"], ["a", "abcd", "abcdéfg", "12"]),
        ("integer", ["-7", "007", "12.0", "9007199254740993"], ["-7", "7", "12", "9007199254740993"]),
        ("hex", ["0A", "ffffffff"], ["0000000a", "ffffffff"]),
    ],
)
def test_a_hash_is_murmur3_of_the_values_text(tmp_path, type, cells, texts):
    _, samples = small(tmp_path, f'role = "categorical", type = "{type}", hash = 1_000_003', [*cells, None])
    names = read_vocabulary(tmp_path / "out", "x")["value"]
    expected = [str(murmurhash3_32(text, positive=True) % 1_000_003) for text in texts]
    assert [names[id_] for id_ in samples["x"]] == [*expected, None]


def test_an_export_of_several_labels_is_refused(made, tmp_path):
    with pytest.raises(DatasetError, match="further label purchase"):
        export(made / "dataset", tmp_path, format="dlrm")


def test_a_draft_has_buckets_vectors_and_no_outcome_among_its_features(made, tmp_path):
    log = pl.read_csv(made / "log.csv").join(pl.read_parquet(made / "users.parquet"), on="user", how="left")
    log.join(pl.read_csv(made / "items.csv"), left_on="item", right_on="sku").drop("tags").write_csv(
        tmp_path / "log.csv"
    )
    (tmp_path / "schema.toml").write_text(schema(tmp_path / "log.csv"))
    columns = {column.name: column for column in run(tmp_path).columns}
    assert len(columns["age"].edges) == 15
    assert (columns["text_3"].role, "purchase" in columns) == ("dense", False)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["plain", "fused"])
def test_a_model_learns_both_labels(made, tmp_path, kernels):
    dataset = made / "dataset"
    metrics = fit(dataset, tmp_path / "run", Settings(batch_size=32, epochs=3, kernels=kernels))
    assert metrics["test"] == evaluate(tmp_path / "run", dataset)
    assert list(metrics["test"]["labels"]) == ["click", "purchase"]
    assert metrics["test"]["auc"] == metrics["test"]["labels"]["click"]["auc"]

    predict(tmp_path / "run", dataset, tmp_path / "scores.parquet")
    scores = pl.read_parquet(tmp_path / "scores.parquet")
    for name, label, column in [("click", "label", "probability"), ("purchase", "purchase", "probability_purchase")]:
        assert (
            0.8 < roc_auc_score(scores[label], scores[column]) == pytest.approx(metrics["test"]["labels"][name]["auc"])
        )
    batch = next(iter(ShardReader(dataset, "test", order="mixed", shuffle=False)))
    assert np.array_equal(batch.labels, scores.select("label", "purchase").to_numpy())
    assert load_model(tmp_path / "run").model.top[-1].out_features == 2

    pl.read_csv(made / "log.csv").drop("click", "purchase").write_csv(tmp_path / "new.csv")
    apply(dataset, tmp_path / "new.csv", tmp_path / "new")
    predict(tmp_path / "run", tmp_path / "new", tmp_path / "new.parquet")
    unlabelled = pl.read_parquet(tmp_path / "new.parquet").tail(len(scores))
    assert_frame_equal(unlabelled, scores.drop("label", "purchase"), abs_tol=1e-6)


def test_skipping_keeps_every_sample_with_any_positive_label(tmp_path):
    log, own = ads.write(tmp_path)
    pl.read_csv(log).with_columns(purchase=(pl.col("balance") > 50).cast(int)).write_csv(log)
    reader = ShardReader(preprocess(log, tmp_path / "out", schema=own).location, batch_size=256, order="mixed")
    embedding = HotEmbedding(reader.manifest, dim=4)
    skipper = Skipper(embedding, Skipping(share=0.2, guard=False))
    for _ in range(3):
        kept = []
        for batch in embedding.prefetch(skipper.filter(reader, batch_size=256)):
            embedding(batch)[0].sum().backward()
            embedding.step()
            kept.append(batch.labels.cpu().numpy().copy())
        skipper.measure()
    everything = samples_of(tmp_path / "out", "train").select("label", "purchase").to_numpy()
    assert len(np.concatenate(kept)) < 0.95 * len(everything)
    assert np.array_equal(np.concatenate(kept).sum(axis=0), everything.sum(axis=0))


def test_a_run_refuses_a_dataset_that_was_fitted_otherwise(made, folder):
    fit(made / "dataset", folder / "run", Settings(model="small"))
    pl.read_csv(folder / "items.csv").with_columns(price=pl.col("price") * 1.0001).write_csv(folder / "items.csv")
    assert run(folder, hot_budget="60%").id_space == Manifest.load(made / "dataset").id_space
    with pytest.raises(RunError, match=r"column price with .*mean"):
        evaluate(folder / "run", folder / "out")
