"""Logs other than Criteo's, and `apply`."""

import csv
import gzip
import json
import math
import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import Coverage, apply, preprocess, rebudget, verify
from hotset.schemas import InputError
from tests.pipeline.audit import audit, criteo_rows, data_files, order_of_merit, read_vocabulary, stored_order

SCHEMA = """columns = [
    { name = "when", role = "ignore" },
    { name = "user id", role = "categorical", type = "string", aliases = ["uid"] },
    { name = "bought", role = "label" },
    { name = "price", role = "dense", transform = "none" },
    { name = "views", role = "dense", transform = "log1p" },
    { name = "shop", role = "categorical", type = "integer" },
    { name = "item", role = "categorical", type = "hex", digits = 16 },
]"""
HEADER = ["when", "uid", "bought", "price", "views", "shop", "item"]
ODD_USERS = ["", "NA", "1e5", "007", "7", " 7", "é☃", 'say "hi", twice', "A", "a", "x" * 3000]


def purchases(count, seed):
    draw = random.Random(seed)
    return [
        [
            "a day, or so",
            draw.choice(ODD_USERS) if draw.random() < 0.2 else f"a-long-common-prefix-{int(draw.paretovariate(0.2))}",
            draw.choice("01"),
            repr(draw.uniform(-5, 5)),
            str(draw.randrange(-2, 99)),
            draw.choice(["", str(draw.randrange(-20, 120)), str(-(2**63)), str(2**63 - 1)]),
            f"{draw.randrange(40) * 0x0777_7777_7777_7777 % 2**64:016x}",
        ]
        for _ in range(count)
    ]


def expected(rows):
    return [(int(r[2]), [float(r[3]), math.log1p(max(int(r[4]), 0))], [r[1], r[5], r[6]]) for r in rows]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "schema.toml").write_text(SCHEMA)
    return tmp_path / "schema.toml"


def fit_and_predict(dataset, scored, folder):
    pytest.importorskip("torch")
    for arguments in (
        ["fit", dataset, "--out", folder / "run"],
        ["predict", folder / "run", scored, "--out", folder / "p.parquet"],
    ):
        subprocess.run([sys.executable, "-m", "hotset.trainer", *arguments], check=True)
    assert math.isfinite(json.loads((folder / "run/metrics.json").read_text())["test"]["log_loss"])
    return pq.read_table(folder / "p.parquet")


@pytest.mark.usefixtures("small_tasks", "small_files")
def test_strings_integers_and_long_hex(schema, tmp_path):
    rows = purchases(2800, seed=0)
    preprocess(write_csv(tmp_path / "log.csv", [HEADER, *rows]), tmp_path / "out", schema=schema, hot_budget="30%")
    audit(tmp_path / "out", expected(rows))
    assert verify(tmp_path / "out") == []
    assert stored_order(tmp_path / "out") == order_of_merit(expected(rows)[:2400], "samples", integer_tables=[1])

    columns = dict(zip(HEADER, zip(*rows, strict=True), strict=True))
    typed = {
        "bought": [cell == "1" for cell in columns["bought"]],
        "shop": [int(cell) if cell else None for cell in columns["shop"]],
    }
    pq.write_table(pa.table(columns | typed | {"price": list(map(float, columns["price"]))}), tmp_path / "log.parquet")
    preprocess(tmp_path / "log.parquet", tmp_path / "again", schema=schema, hot_budget="30%")
    assert data_files(tmp_path / "again") == data_files(tmp_path / "out")


@pytest.mark.usefixtures("small_tasks", "small_files")
def test_apply_and_predict_with_strings(schema, tmp_path):
    old, new = purchases(1400, seed=0), purchases(900, seed=1)
    trained = preprocess(write_csv(tmp_path / "old.csv", old), tmp_path / "out", schema=schema, hot_budget="30%")
    unlabelled = write_csv(tmp_path / "new.csv", [row[:2] + row[3:] for row in [HEADER, *new]])
    applied = apply(tmp_path / "out", unlabelled, tmp_path / "new")

    shares = audit(tmp_path / "new", [(None, *row[1:]) for row in expected(new)], train_rows=expected(old)[:1200])
    assert (applied.id_space, applied.tables) == (trained.id_space, trained.tables)
    report = Coverage.load(tmp_path / "new")
    assert shares == {"test": report.chosen.hot_samples}
    assert report.tables[0].unseen_share > 0
    rebudget(tmp_path / "new", tmp_path / "wider", target_hot_share=0.9)
    assert verify(tmp_path / "new") == verify(tmp_path / "wider") == []
    assert sorted(fit_and_predict(tmp_path / "out", tmp_path / "new", tmp_path)["row"].to_pylist()) == list(range(900))


def test_apply_to_labelled_days(dataset, log, tmp_path):
    lines = log.read_text().splitlines()
    (tmp_path / "day").write_text("\n".join(lines[1700:]) + "\n")
    apply(dataset, tmp_path / "day", tmp_path / "new")
    audit(tmp_path / "new", criteo_rows(lines[1700:]), train_rows=criteo_rows(lines[:1800]))

    (tmp_path / "bare").write_text("".join(f"{line[2:]}\n" for line in lines[:9]))
    with pytest.raises(InputError, match="Apply them separately"):
        apply(dataset, [tmp_path / "day", tmp_path / "bare"], tmp_path / "mixed")


def test_no_dense_column_and_plain_quotes(tmp_path):
    columns = '[{name = "y", role = "label"}, {name = "query", role = "categorical", type = "string"}]'
    (tmp_path / "schema.toml").write_text(f"quoted = false\ncolumns = {columns}")
    (tmp_path / "log").write_text('1\t"red" shoes\n0\t"red"\n0\tred\n1\tred\n0\ta, b, c\n')
    manifest = preprocess(tmp_path / "log", tmp_path / "out", schema=tmp_path / "schema.toml", holdout=0)
    assert [column.name for column in manifest.columns] == ["row", "label", "query"]
    assert sorted(read_vocabulary(tmp_path / "out", "query")["value"][2:]) == ['"red"', '"red" shoes', "a, b, c", "red"]
    assert verify(tmp_path / "out") == []


def test_a_string_that_is_not_utf8(schema, tmp_path):
    path = write_csv(tmp_path / "log.csv", purchases(9, seed=0))
    path.write_bytes(path.read_bytes() + b"x,caf\xe9,1,2,3,4,0000000000000005\n")
    with pytest.raises(InputError, match=r"line 10, column user id: .* is not UTF-8"):
        preprocess(path, tmp_path / "out", schema=schema)


@pytest.mark.slow
def test_real_avazu(samples, tmp_path):
    path = samples / "avazu_10k.csv.gz"
    with pytest.raises(InputError, match="--schema avazu"):
        preprocess(path, tmp_path / "out")
    preprocess(path, tmp_path / "out", schema="avazu", hot_budget="20%")
    rows = list(csv.reader(gzip.decompress(path.read_bytes()).decode().splitlines()))[1:]
    audit(tmp_path / "out", [(int(row[1]), [int(row[2][-2:]) / 24], row[3:]) for row in rows])
    assert verify(tmp_path / "out") == []
    assert fit_and_predict(tmp_path / "out", tmp_path / "out", tmp_path).num_rows == 714
