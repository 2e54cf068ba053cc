import bz2
import gzip
import json
import random
import tracemalloc

import pyarrow as pa
import pytest

from hotset.pipeline import Coverage, preprocess, rebudget, verify
from hotset.pipeline.chunks import jobs
from hotset.schemas import InputError
from tests.pipeline.audit import audit, criteo_rows
from tests.pipeline.parse.test_forms import NAMES, changed, parquet, tarred, text, zipped, zstd


def refusal(tmp_path, content, **options):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError) as raised:
        preprocess(tmp_path / "log", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    assert str(raised.value).startswith(str(tmp_path / "log"))
    return str(raised.value).removeprefix(str(tmp_path / "log"))


@pytest.fixture
def rows(lines):
    return [line.split("\t") for line in lines]


@pytest.mark.parametrize("line", [1, 33])
@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("label", "2", "must be 0 or 1"),
        ("label", "-1", "must be 0 or 1"),
        ("label", "", "must be 0 or 1"),
        ("I3", "12x", "not a number"),
        ("I3", "1,234", "thousands"),
        ("I3", "inf", "not a number"),
        ("I3", "1e999", "too large"),
        ("I3", "0.25", "criteo-encoded"),
        ("C7", "0123abcg", "8 hex digits"),
        ("C7", "0123abcd0", "8 hex digits"),
        ("C7", "8.92E+12", "spreadsheet"),
    ],
)
def test_a_bad_field(rows, tmp_path, line, column, cell, cause):
    rows[line - 1][NAMES.index(column)] = cell
    message = refusal(tmp_path, text(rows))
    assert message.startswith(f", line {line}, column {column}: {cell!r} ")
    assert cause in message
    assert "--on-bad-row skip" in message


@pytest.mark.parametrize("line", [0, 5])
@pytest.mark.parametrize("fields", [1, 2, 39, 41, 80])
def test_a_wrong_field_count(rows, tmp_path, line, fields):
    rows[line] = (rows[line] * 2)[:fields]
    assert refusal(tmp_path, text(rows)).startswith(f", line {line + 1}: it has {fields} field")


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_bad_line_is_named_wherever_it_is(log, tmp_path, pack):
    lines = ["\t".join(NAMES), "", *log.read_text().splitlines()]
    for number in (1500, 1501, 2099):
        lines[number - 1] = "7" + lines[number - 1][1:]
    assert refusal(tmp_path, pack("\n".join(lines).encode())).startswith(", line 1500, column label")


@pytest.mark.parametrize("pad_short_rows", [False, True])
@pytest.mark.parametrize("lost", [3, 12])
def test_a_cut_off_last_line(rows, tmp_path, lost, pad_short_rows):
    rows[-1][-2:] = ["0123abcd", "0123abcd"]
    message = refusal(tmp_path, text(rows)[:-lost], pad_short_rows=pad_short_rows)
    assert message.startswith(", line 70")
    assert "cut off" in message


CONTAINERS = {
    "gzip": gzip.compress,
    "zstd": zstd,
    "bz2": bz2.compress,
    "zip": lambda content: zipped({"log": content}),
    "tar.gz": lambda content: gzip.compress(tarred({"log": content})),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("lost", [2, 2000])
def test_a_cut_off_container(rows, tmp_path, container, lost):
    assert "is cut off or damaged" in refusal(tmp_path, CONTAINERS[container](text(rows))[:-lost], on_bad_row="skip")


def test_a_long_gzip_that_ends_early(log, tmp_path):
    assert "is cut off or damaged" in refusal(tmp_path, gzip.compress(log.read_bytes() * 9, 1)[:-9], on_bad_row="skip")


def test_a_tar_cut_between_its_members(rows, tmp_path):
    whole = tarred({"day_0": text(rows), "day_1": text(rows)})
    assert "is cut off or damaged" in refusal(tmp_path, whole[: whole.index(b"day_1")])


def test_bad_parquet(rows, tmp_path):
    assert "is cut off or damaged" in refusal(tmp_path, parquet(rows, NAMES)[:-5])
    decimal = changed(rows, lambda _: "12345678", range(14, 40))
    assert "has numbers in the column C1" in refusal(tmp_path, parquet(decimal, NAMES, pa.int64(), pa.int64()))
    rows[40][0] = "3"
    assert refusal(tmp_path, parquet(rows, NAMES, pa.int32(), row_group_size=16)).startswith(", row 41, column label")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda rows: b"", "is empty"),
        (lambda rows: gzip.compress(b"\n\n"), "is empty"),
        (lambda rows: text([NAMES]), "is empty"),
        (lambda rows: random.Random(0).randbytes(50_000), "is a binary file"),
        (lambda rows: text(rows).decode().encode("utf-16-le"), "byte order mark"),
        (lambda rows: text(row[1:] for row in rows), "has no labels"),
        (lambda rows: text(row[1:] for row in [NAMES, *rows]), "has no labels"),
        (lambda rows: text(row[:-1] for row in [NAMES, *rows]), "lacks the schema's column C26"),
        (lambda rows: text([*row, row[5]] for row in [NAMES, *rows]), "I5 more than once"),
        (lambda rows: text([rows[0], NAMES, *rows]), "line 2, column label"),
        (lambda rows: text([["1"] * 5000]), "the limit is 4,096"),
        (lambda rows: text(changed(rows, lambda cell: str(len(cell)), range(14, 40))), "criteo-encoded"),
        (lambda rows: text(changed(rows, lambda c: c and str(int(c, 16) % 40_000_000), range(14, 40))), "encoded"),
        (lambda rows: text(rows) + b"0" * 3_000_000 + b"\n", "line 71: the line is longer than the limit"),
        (lambda rows: text(rows) + b'1\t"2\n', "line 71: a field opens a quote"),
        (lambda rows: zipped({"a.parquet": parquet(rows, NAMES)}), "Unpack it"),
    ],
)
def test_a_file_that_is_no_log_of_the_schema(rows, tmp_path, make, cause):
    assert cause in refusal(tmp_path, make(rows))


@pytest.mark.parametrize("start", ["nothing", "rows"])
def test_a_gigabyte_without_a_newline_takes_little_memory(log, tmp_path, start):
    endless = gzip.compress(b"0" * 2**24, 1) * 64
    tracemalloc.start()
    try:
        content = gzip.compress(log.read_bytes() * 5 if start == "rows" else b"", 1) + endless
        assert "longer than the limit" in refusal(tmp_path, content, on_bad_row="skip")
        assert tracemalloc.get_traced_memory()[1] < 300 << 20
    finally:
        tracemalloc.stop()


def test_missing_inputs(tmp_path):
    for name, cause in {"log": "does not exist", "day_*": "No log file matches", ".": "holds no log files"}.items():
        with pytest.raises(InputError, match=cause):
            preprocess(tmp_path / name, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("small_tasks", "small_files")
@pytest.mark.parametrize("form", ["text", "parquet"])
def test_skipped_rows_leave_gaps_and_are_saved(log, tmp_path, form):
    rows, bad = [line.split("\t") for line in log.read_text().splitlines()], [0, 700, 701, 1799, 1800, 2099]
    expected = criteo_rows("\t".join(row) for row in rows)
    for number in bad:
        rows[number][20], expected[number] = "oops", None
    (tmp_path / "log").write_bytes(
        text([NAMES, [], *rows]) if form == "text" else parquet(rows, NAMES, row_group_size=900)
    )
    preprocess(tmp_path / "log", tmp_path / "out", hot_budget="40%", on_bad_row="skip")

    audit(tmp_path / "out", expected)
    saved = [json.loads(line) for line in (tmp_path / "out/report/rejected.jsonl").read_text().splitlines()]
    offset = 3 if form == "text" else 1
    assert [(r["row"], r["line"], r["column"], r["text"]) for r in saved] == [
        (n, n + offset, "C7", "\t".join(rows[n])) for n in bad
    ]
    assert Coverage.load(tmp_path / "out").rejected_rows == len(bad)
    rebudget(tmp_path / "out", tmp_path / "again", hot_budget="50%")
    assert verify(tmp_path / "out") == verify(tmp_path / "again") == []


def test_a_file_of_bad_rows_alone_is_refused_even_when_skipping(rows, tmp_path):
    message = refusal(tmp_path, text(changed(rows, lambda _: "5", [0])), on_bad_row="skip")
    assert message.startswith(": every row is bad. The first is line 1, column label")


def test_an_input_that_changes_during_the_run(rows, tmp_path, monkeypatch):
    real = jobs.save_chunk

    def append_then_save(*arguments, **options):
        with (tmp_path / "log").open("ab") as file:
            file.write(text(rows[:1]))
        return real(*arguments, **options)

    monkeypatch.setattr(jobs, "save_chunk", append_then_save)
    assert "changed during the run" in refusal(tmp_path, text(rows))
