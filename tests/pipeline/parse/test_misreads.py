"""Logs that allow a wrong reading give the right samples, or a refusal that says what settles it."""

import gzip
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import apply, preprocess
from hotset.schemas import InputError
from tests.pipeline.parse.test_forms import NAMES, tarred, zipped
from tests.pipeline.shop import CASES, LINES, SAMPLES, SCHEMA, read, samples_of, write

LABEL_LAST = CASES / "one_field_more/schema.toml"


def schema_of(tmp_path, *tables, kind="string"):
    columns = [f'{{ name = "{name}", role = "categorical", type = "{kind}" }},' for name in tables]
    return write(tmp_path / "schema.toml", ['columns = [{ name = "clicked", role = "label" },', *columns, "]"])


@pytest.mark.parametrize(
    ("case", "log"),
    [("named_like_a_sidecar", "logs"), ("parquet_nan", "log.parquet"), ("first_row_of_words", "log.csv")],
)
def test_cases_that_are_read(case, log, tmp_path):
    expected = [json.loads(line) for line in (CASES / case / "expected.txt").read_text().splitlines()]
    assert read(CASES / case / log, tmp_path, CASES / case / "schema.toml") == expected


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("near_header", r"'item_id', which resembles the schema's item but .* be read as user.*`aliases`"),
        ("one_field_more", r"has 4 fields, where 3 are expected.*u0, u7.* no integer index.*\"ignore\""),
        ("one_class_skipped", r"3 bad rows .* leaves only the label 1.*line 2, column clicked: '-1' is not a label"),
    ],
)
def test_cases_that_are_refused(case, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(CASES / case / "log.csv", tmp_path, CASES / case / "schema.toml", on_bad_row="skip")
    assert not (tmp_path / "out").exists()


def test_aliases_settle_a_near_header(tmp_path):
    text = SCHEMA.read_text()
    for name, alias in {"price": "price_usd", "user": "user_id", "item": "item_id"}.items():
        text = text.replace(f'"{name}"', f'"{name}", aliases = ["{alias}"]')
    assert read(CASES / "near_header/log.csv", tmp_path, write(tmp_path / "schema.toml", [text])) == SAMPLES


def test_a_header_settles_a_first_row_of_words(tmp_path):
    log = write(tmp_path / "log", ["clicked,price,user,item", "true,null,guest,tray", *LINES])
    assert read(log, tmp_path) == [{"label": 1, "price": 0, "user": "guest", "item": "tray"}, *SAMPLES]


@pytest.mark.parametrize(
    "header",
    [
        "y,cost,itemId,userId",
        "y,cost,Items,Users",
        "y,cost,itm,usr",
        "y,cost,product,id_of_user",
        "y,cost,item_id:token,user_id:token",
        "price_usd,is_clicked,buyer,product",
    ],
)
@pytest.mark.parametrize("kind", ["text", "parquet"])
def test_a_name_like_another_positions_column(header, kind, tmp_path):
    log = write(tmp_path / "log", [header, *LINES])
    if kind == "parquet":
        pq.write_table(pa.table(list(zip(*(line.split(",") for line in LINES), strict=True)), header.split(",")), log)
    with pytest.raises(InputError, match="which resembles the schema's"):
        read(log, tmp_path)


def test_short_names_within_longer_ones(tmp_path):
    log = write(tmp_path / "log", ["clicked,os_name,ip_address", "1,ios,a", "0,bsd,b"])
    with pytest.raises(InputError, match=r"'os_name', which resembles the schema's os"):
        read(log, tmp_path, schema_of(tmp_path, "ip", "os"))


def test_numbered_names_sorted_as_text(lines, tmp_path):
    """C_10 then stands before C_2, and every column's type still fits."""
    header = [*(f"{name}_" for name in NAMES[:14]), *sorted(f"C_{n}" for n in range(1, 27))]
    with pytest.raises(InputError, match=r"'C_10', which resembles the schema's C10 but .* read as C2\b"):
        read(write(tmp_path / "log", ["\t".join(header), *lines]), tmp_path, "criteo")


@pytest.mark.parametrize(
    "header",
    [
        "target,cost,buyer,product",
        "is_clicked,price_usd,user_id,item_id",
        "y,item_price,user_name,item_name",
        "_c0,_c1,_c2,_c3",
        "f1,f2,f3,f4",
    ],
)
def test_unrelated_names_and_near_ones_in_place_are_taken_in_order(header, tmp_path):
    assert read(write(tmp_path / "log", [header, *LINES]), tmp_path) == SAMPLES


@pytest.mark.parametrize(
    ("first", "message"),
    [("true,free,guest,tray", "line 1, column price: 'free' is not a number"), ("0,1,2,3", "may be a header or a")],
)
def test_a_first_row_that_may_be_a_sample_is_not_lost_as_a_header(first, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "log", [first, *LINES]), tmp_path)


@pytest.mark.parametrize(
    ("header", "firsts"),
    [
        ([], range(7, 12)),
        ([], [0, 2, 5, 6, 9]),
        ([], ["r7", "r1", "r5", "r2", "r8"]),
        ([",0,1,2,3"], range(5)),
        (["index,0,1,2,3"], range(5)),
        (["Id,target,cost,buyer,product"], [51, 7, 30, 2, 99]),
    ],
)
def test_a_leading_column_that_can_only_be_spare(header, firsts, tmp_path):
    lines = [f"{first},{line}" for first, line in zip(firsts, LINES, strict=True)]
    assert read(write(tmp_path / "log", [*header, *lines]), tmp_path) == SAMPLES


def test_unique_numbers_are_an_index_only_if_they_count_the_lines(tmp_path):
    with pytest.raises(InputError, match="no integer index"):
        read(write(tmp_path / "log", ["907,hat,north,1", "15,mug,north,0", "33,pen,east,0"]), tmp_path, LABEL_LAST)
    found = read(write(tmp_path / "log", ["0,u1,hat,1", "1,u2,mug,0", "2,u1,pen,0"]), tmp_path, LABEL_LAST)
    assert [sample["user"] for sample in found] == ["u1", "u2", "u1"]


@pytest.mark.parametrize("padded", [range(5), [0, 3], [4]], ids=str)
def test_a_space_after_each_delimiter_is_no_part_of_a_value(padded, tmp_path):
    lines = [line.replace(",", ", ") if n in padded else line for n, line in enumerate(LINES)]
    assert read(write(tmp_path / "log", lines), tmp_path) == SAMPLES


def test_other_spaces_stay(tmp_path):
    found = read(write(tmp_path / "log", [*LINES, "1,2, u1,hat ", '1, 2, " u1", "a, b"']), tmp_path)
    assert [(sample["user"], sample["item"]) for sample in found[-2:]] == [(" u1", "hat "), (" u1", "a, b")]


def test_joined_files_with_their_byte_order_marks_and_headers(tmp_path):
    part = ["\ufeffuser,item,clicked", "u1,hat,1"]
    found = read(write(tmp_path / "log", [*part, *part, "\ufeffu1,mug,0"]), tmp_path, LABEL_LAST)
    assert [sample["user"] for sample in found] == ["u1"] * 3
    with pytest.raises(InputError, match="line 3: it is the header again, with its columns in another order"):
        read(
            write(tmp_path / "log", [*part, "item,user,clicked", "mug,u2,0"]),
            tmp_path / "x",
            LABEL_LAST,
            on_bad_row="skip",
        )


def test_skipping_makes_no_sample_of_a_line_within_quotes(tmp_path, small_tasks):
    """Wherever the file is cut into pieces, and however far the quote reaches."""
    lines = [*LINES * 2300, '1,2.5,u1,"first', *["1,1,inside,quote"] * 900, 'last"', *LINES]
    with pytest.raises(InputError, match=r"line 11501: it opens a quote that closes on a later line.*`multiline"):
        read(write(tmp_path / "log", lines), tmp_path, on_bad_row="skip")
    assert read(write(tmp_path / "log", [*LINES, '1,2.5,u1,"cut', *LINES]), tmp_path, on_bad_row="skip") == SAMPLES * 2


@pytest.mark.parametrize("kind", ["text", "parquet"])
def test_unknown_names_must_keep_their_order(kind, tmp_path):
    for name, header in {"logs/1": ["visitor", "product"], "logs/2": ["product", "visitor"]}.items():
        log = write(tmp_path / name, [",".join(["y", "cost", *header]), *LINES])
        if kind == "parquet":
            pq.write_table(pyarrow.csv.read_csv(log), log)
    with pytest.raises(InputError, match=r"'product' is user in .*logs/2, and item in .*logs/1"):
        read(tmp_path / "logs", tmp_path)
    assert read(tmp_path / "logs/1", tmp_path) == SAMPLES
    with pytest.raises(InputError, match="and item in the dataset's own logs"):
        apply(tmp_path / "out", tmp_path / "logs/2", tmp_path / "applied")


@pytest.fixture
def strings(tmp_path):
    """A dataset in whose unlabelled logs any line of two fields would fit."""
    log = write(tmp_path / "train", ["u1,hat,1", "u2,mug,0", "u1,pen,0"])
    preprocess(log, tmp_path / "dataset", schema=LABEL_LAST, holdout=0)
    return tmp_path / "dataset"


@pytest.mark.parametrize("header", ["user,item", '"user","item"\r'])
def test_a_header_of_strings_is_no_sample_even_when_repeated(header, strings, tmp_path):
    apply(strings, write(tmp_path / "log", [header, "u1,hat", header, "u2,pen"]), tmp_path / "out")
    assert samples_of(tmp_path / "out") == [{"user": "u1", "item": "hat"}, {"user": "u2", "item": "pen"}]


@pytest.mark.parametrize("header", ["user_id,item_id", "visitor,product"])
def test_another_header_of_strings_is_no_sample(header, strings, tmp_path):
    with pytest.raises(InputError, match="which may be a header or a sample"):
        apply(strings, write(tmp_path / "log", [header, "user_1,item_7", "u2,pen"]), tmp_path / "out")


@pytest.mark.parametrize("lines", [["u1,hat", "u2,pen"], ["ann,hat", "bob,pen", "eve,hat"]])
def test_a_first_line_of_strings_that_is_like_the_others_is_a_sample(lines, strings, tmp_path):
    assert apply(strings, write(tmp_path / "log", lines), tmp_path / "out").splits["test"].samples == len(lines)


@pytest.mark.parametrize("new", [["item", "hat"], ['{"item": "hat"}']])
def test_new_rows_need_no_kept_column(new, tmp_path):
    kept = '{ name = "bought", role = "keep", type = "integer" }, { name = "y", role = "label", sql = "bought > 0" }'
    schema = write(
        tmp_path / "schema.toml", [f'columns = [{{ name = "item", role = "categorical", type = "string" }}, {kept}]']
    )
    read(write(tmp_path / "log", ["hat,2", "mug,0"]), tmp_path, schema)
    apply(tmp_path / "out", write(tmp_path / "new", new), tmp_path / "applied")
    assert samples_of(tmp_path / "applied") == [{"item": "hat", "bought": None}]


@pytest.mark.parametrize(
    "line",
    [
        "{'user': 'u1', 'item': 'hat'}",
        '["u1", "hat"]',
        '[{"user": "u1", "item": "hat"},',
    ],
)
def test_json_is_not_taken_for_csv(line, strings, tmp_path):
    with pytest.raises(InputError, match="is JSON, but not JSON Lines"):
        apply(strings, write(tmp_path / "log", [line] * 3), tmp_path / "out")


LOGS = ["licensed_users.csv", "readme_clicks.csv.gz", "checksum_page.tsv", "_metadata_day.csv", "week.asc"]
PAPERS = {
    "LICENSE": b"Ours, all ours, to keep, for ever",
    "LICENSE-MIT": b"Permission is granted\nto anyone\n",
    "README.md": b"1,2,3,4",
    "_SUCCESS": b"",
    "stats.json": b'{\n "a": 1,\n "b": 2\n}',
}


@pytest.mark.parametrize("kind", ["folder", "glob", "zip", "tar"])
def test_only_what_is_no_log_is_passed_over_and_it_is_named(kind, tmp_path, capsys):
    members = {name: f"{line}\n".encode() for name, line in zip(LOGS, LINES, strict=True)} | PAPERS
    members[LOGS[1]] = gzip.compress(members[LOGS[1]])
    log = tmp_path / "logs"
    if kind in ("zip", "tar"):
        log.write_bytes(zipped(members) if kind == "zip" else tarred(members))
    else:
        log.mkdir()
        for name, content in members.items():
            (log / name).write_bytes(content)
    found = read(log / "*" if kind == "glob" else log, tmp_path, progress=True)

    assert sorted(found, key=str) == sorted(SAMPLES, key=str)
    (note,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("Passing over"))
    assert [name for name in members if name in note] == list(PAPERS)


def test_a_folder_named_like_a_licence(tmp_path):
    write(tmp_path / "logs/free/0.csv", LINES[:3])
    write(tmp_path / "logs/license/0.csv", LINES[3:])
    assert read(tmp_path / "logs/*", tmp_path) == SAMPLES


def test_json_lines_among_logs_are_not_passed_over(tmp_path):
    write(tmp_path / "logs/0.csv", LINES)
    records = [json.dumps(sample).replace("label", "clicked") for sample in SAMPLES]
    write(tmp_path / "logs/1.json", records)
    write(tmp_path / "logs/2.json", records[:1])
    write(tmp_path / "logs/settings.json", ['{"version": 2}'])
    assert read(tmp_path / "logs", tmp_path) == SAMPLES * 2 + SAMPLES[:1]


@pytest.mark.parametrize("kind", ["string", "integer"])
@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (np.array([12, math.nan, -0.0, 123456789012345]), ["12", None, "0", "123456789012345"]),
        (np.array([12, math.nan, -7, 16000000], np.float32), ["12", None, "-7", "16000000"]),
    ],
)
def test_ids_that_a_gap_made_floats(numbers, expected, kind, tmp_path):
    pq.write_table(pa.table({"clicked": [1, 0, 0, 1], "shop": numbers}), tmp_path / "log")
    found = read(tmp_path / "log", tmp_path, schema_of(tmp_path, "shop", kind=kind))
    assert [sample["shop"] for sample in found] == expected


@pytest.mark.parametrize("number", [np.float64(2**53 + 1), np.float32(2**24 + 1), np.float64("inf")])
def test_a_float_that_may_have_lost_an_ids_digits(number, tmp_path):
    pq.write_table(pa.table({"clicked": [1, 0], "shop": np.array([7, number], number.dtype)}), tmp_path / "log")
    with pytest.raises(InputError, match=r"row 2, column shop: .* too large to hold an id exactly"):
        read(tmp_path / "log", tmp_path, schema_of(tmp_path, "shop"))
