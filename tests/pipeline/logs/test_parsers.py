"""The tuned parser against the plain one, on lines damaged at random."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotset.pipeline import values
from hotset.pipeline.logs import kernels, plain, tokenizer
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.delimited import TextParser
from hotset.pipeline.logs.form import PASSED_OVER, TRAILING, Form
from hotset.pipeline.logs.lines import parse_line
from hotset.schemas.logs import LogColumn, LogSchema

COLUMNS = (
    LogColumn("click", "label"),
    LogColumn("count", "dense", "integer", "log1p"),
    LogColumn("price", "dense", "float", "none"),
    LogColumn("number", "categorical", "integer"),
    LogColumn("name", "categorical", "string"),
    LogColumn("long", "categorical", "hex", digits=16),
    LogColumn("short", "categorical", "hex"),
)
SCHEMA = LogSchema(COLUMNS)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)

missing = st.sampled_from(["", "NA", "nan", "NULL", "\\N", "None", "#N/A", "<NA>"])
integers = st.integers(-999, 999) | st.integers(-(2**63), 2**63 - 1)
cells = st.tuples(
    st.sampled_from(["0", "1", "1.0", "0.00", "true"]),
    missing | integers.map(str) | integers.map("{}.0".format),
    missing | st.floats(-1e30, 1e30).map(repr) | st.floats(-1e4, 1e4).map("{:.6f}".format),
    missing | integers.map(str) | integers.map("{}.0".format),
    st.text("ab é☃", max_size=12) | st.sampled_from(['"a,b\tc"', '"say ""hi"""', '5" disk', "NA"]),
    missing | st.integers(0, 2**64 - 1).map("{:x}".format),
    missing | st.integers(0, 2**32 - 1).map("{:08X}".format) | st.integers(0, 2**32 - 1).map('"{:x}"'.format),
)
noise = st.binary(max_size=2) | st.sampled_from([bytes([byte]) for byte in b'\t,\n\r"-+.eE09afgG/:@` \0\x80\xff'])
damages = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), noise), max_size=6)


def damaged(content, edits):
    for place, lost, inserted in edits:
        place %= len(content) + 1
        content = content[:place] + inserted + content[place + lost :]
    return content


def parse_tuned(content, form, schema, pad):
    batch = LineBatch(schema, cells=1024, heap_bytes=1 << 20, skip_bad_lines=True)
    assert not list(TextParser(form, batch, pad_short_rows=pad).parse(content + bytes(kernels.PADDING)))
    columns = {}
    for slot in (slot for slot in form.slots if slot >= 0):
        distinct, codes = batch.dictionary(slot)
        if COLUMNS[slot].role != "categorical":
            found = batch.numbers(distinct).tolist()
        elif COLUMNS[slot].type == "string":
            found = distinct.to_pylist()
        else:
            base = 16 if COLUMNS[slot].type == "hex" else 10
            found = [int(spelt, base) for spelt in values.spell(distinct, COLUMNS[slot]).to_pylist()]
        columns[slot] = [[None, *found][code] for code in codes]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return rows, [(bad.line, bad.cause) for bad in batch.rejected]


def parse_plain(content, form, schema, pad):
    rows, rejected = [], []
    for number, line in enumerate(re.findall(rb"[^\n]*\n|[^\n]+", content), 1):
        try:
            rows.append(parse_line(line.decode(errors="surrogateescape"), form, schema, pad_short_rows=pad))
        except plain.BadLine as fault:
            rejected.append((number, fault.cause))
    return [row for row in rows if row is not None], rejected


@SEEDED
@given(
    st.lists(cells, min_size=1, max_size=4),
    damages,
    st.sampled_from("\t,"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 15),
)
def test_tuned_equals_plain(rows, edits, delimiter, end, switches):
    quoted, pad, wrapped, labelled = (bool(switches >> bit & 1) for bit in range(4))
    slots, rows = tuple(range(not labelled, 7)), [row[not labelled :] for row in rows]
    if wrapped:
        slots, rows = (PASSED_OVER, *slots, TRAILING), [("7", *row, "") for row in rows]
    content = damaged("".join(delimiter.join(row) + end for row in rows).encode(), edits)
    case = (content, Form(slots=slots, notes=(), delimiter=delimiter), LogSchema(COLUMNS, quoted), pad)
    assert parse_tuned(*case) == parse_plain(*case)


@SEEDED
@given(cells, damages)
def test_arrow_strings_parse_as_plain_fields_do(row, edits):
    for column, cell in zip(COLUMNS, row, strict=True):
        content, key, heap = damaged(cell.encode(), edits[:1]), np.empty(1, np.uint64), np.empty(99, np.uint8)
        padded = np.frombuffer(content + b"7" * kernels.PADDING, np.uint8).copy()
        _, used = kernels.parse_fields(
            padded, np.array([0]), np.array([len(content)]), kernels.kind_of(column), key, heap, 0
        )
        if used:
            assert heap[:used].tobytes() == content
        elif key[0] != kernels.DOUBT:
            assert key[0] == plain.key_of(plain.read_value(content.decode(), column), column)


@SEEDED
@given(st.integers(0, 69), damages)
def test_no_detectable_damage_gets_through(lines, index, edits):
    """Whatever is accepted must be a Criteo line by a grammar written apart from both parsers."""
    absent = r"||na|n/a|nan|null|none|\\n"
    number, hexadecimal = rf"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?{absent}", rf"[0-9a-f]{{1,8}}{absent}"
    field = '( *({0}) *|" *({0}) *")'.format
    grammar = field(number) + rf"(\t{field(number)}){{13}}(\t{field(hexadecimal)}){{26}}\r?\n"
    content = damaged(lines[index].encode(), edits).replace(b"\n", b"") + b"\n"
    batch = LineBatch(LogSchema.load("criteo"), cells=1024, heap_bytes=1 << 20, skip_bad_lines=True)
    parser = TextParser(Form(slots=tuple(range(40)), notes=(), delimiter="\t"), batch, pad_short_rows=False)
    list(parser.parse(content + bytes(kernels.PADDING)))
    assert batch.samples + len(batch.rejected) == 1
    assert batch.samples or content != lines[index].encode() + b"\n"
    assert batch.rejected or re.fullmatch(grammar.encode(), content, re.IGNORECASE)


@pytest.mark.parametrize(
    "line",
    [
        "1,-3,0.25,-7,x y,0123456789abcdef,0a0b0c0d\n",
        '0.0,260.0,1.1642437460706773e-05,12345678901.0,"a,b",NA,"AbC"\r\n',
        "1,,,,,,\n",
    ],
)
def test_the_tuned_parser_takes_ordinary_lines_itself(line, monkeypatch):
    """Otherwise the two parsers could agree because the plain one does all the work."""
    case = (line.encode(), Form(slots=tuple(range(7)), notes=(), delimiter=","), SCHEMA, False)
    expected = parse_plain(*case)
    monkeypatch.setattr(TextParser, "_parse_plainly", None)
    assert parse_tuned(*case) == expected
    assert len(expected[0]) == 1


@pytest.mark.slow
def test_no_read_is_out_of_bounds(tmp_path):
    """The same properties, with the kernels compiled to check every index."""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        __file__,
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "equals_plain or arrow or checks_are_on",
    ]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "3 passed" in result.stdout, result.stdout


if os.environ.get("NUMBA_BOUNDSCHECK"):

    def test_bounds_checks_are_on():
        with pytest.raises(IndexError):
            tokenizer.find_ends(np.frombuffer(b"no padding", np.uint8), 10, 9, np.empty(99, np.uint32))
