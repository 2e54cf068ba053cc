"""The tuned parser and the library's against the plain one, on whole logs of random schemas, in random blocks."""

import itertools
import os
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import values
from hotset.pipeline.logs import kernels, plain
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.delimited import TextParser
from hotset.pipeline.logs.form import PASSED_OVER, TRAILING, Form
from hotset.pipeline.logs.lines import end_of_record, parse_line
from hotset.pipeline.logs.parquet import read_parquet
from hotset.pipeline.values import MISSING_KEY
from hotset.schemas.logs import LogColumn, LogSchema

SEEDS = range(int(os.environ.get("HOTSET_FUZZ_SEEDS", 200)))
NOISE = [bytes([byte]) for byte in b'\t,;|\n\r""--++..eE0019afgG/:@`\\ \0\x1a\x80\xff'] + [b"\xef\xbb\xbf", b"\xc2\xa0"]
EDGES = [0, 1, 10**7, 10**8, 2**31, 10**15, 2**53, 10**18, 2**63, 2**64, MISSING_KEY - 2**63, 34 * 10**37]


def draw_schema(draw):
    kinds = [("dense", "integer", "none"), ("dense", "float", "none"), ("ignore",)]
    tables = [("categorical", "string"), ("categorical", "integer")]
    tables += [("categorical", "hex", None, digits) for digits in (8, 16, draw.randint(1, 16))]
    chosen = [("label",), draw.choice(tables), *draw.choices(kinds + tables, k=draw.choice([0, 1, 3, 8]))]
    draw.shuffle(chosen)
    quoted = draw.random() < 0.7
    return LogSchema(
        tuple(LogColumn(f"n{n}", *kind) for n, kind in enumerate(chosen)),
        quoted,
        escape="\\" if quoted and draw.random() < 0.3 else None,
        multiline=quoted and draw.random() < 0.3,
        missing=("?", "a") if draw.random() < 0.2 else (),
    )


def draw_number(draw, odd):
    if not odd:
        return str(draw.randrange(-99, 10 ** draw.randint(1, 12))) + draw.choice(["", "", ".0"])
    whole = draw.choice(EDGES) + draw.randint(-2, 2) if draw.random() < 0.5 else draw.getrandbits(draw.randint(1, 70))
    fraction = draw.choice(["", "", ".", ".0", ".00", ",0", f".{draw.getrandbits(draw.randint(1, 200))}"])
    exponent = draw.choice(["", "", f"{draw.choice('eE')}{draw.choice(['', '+', '-'])}{draw.randrange(60):02}"])
    return draw.choice(["", "", "-", "+", "0", "-00"]) + str(whole) + fraction + exponent


def draw_cell(draw, column, odd):
    if draw.random() < 0.1 and (odd or column.role != "label"):
        return "".join(draw.choice([letter, letter.upper()]) for letter in draw.choice(["", "?", *plain.MISSING_WORDS]))
    if column.role == "label":
        return draw.choice(["1.0", "-0", "-1", "01", "2", "0.5", "1e0", "True", "-0.0"] if odd else "01")
    if column.type == "hex":
        edge = odd and draw.random() < 0.2
        spelt = f"{MISSING_KEY + draw.randint(-1, 2) if edge else draw.getrandbits(4 * column.digits + odd):x}"
        return draw.choice([spelt, spelt.upper().zfill(column.digits)])
    if column.type in ("string", None):
        return "".join(draw.choices('ab é☃",;\\\n' if odd else "abé ", k=draw.choice([1, 2, 8, 70])))
    if column.type == "float" and not odd:
        return repr(round(draw.uniform(-1, 1) * 10 ** draw.randint(-6, 9), draw.randint(0, 20)))
    return draw_number(draw, odd)


def damage(draw, content, times):
    for _ in range(times):
        place = draw.randint(0, len(content))
        content = content[:place] + draw.choice([b"", *NOISE]) + content[place + draw.choice([0, 0, 1, 3]) :]
    return content


def in_quotes(cell, escape):
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", cell) if escape else cell.replace('"', '""'))


def draw_text(draw, schema):
    slots = [slot for slot, column in enumerate(schema.columns) if column.role != "label" or draw.random() < 0.7]
    slots = [PASSED_OVER] * (draw.random() < 0.2) + slots + [TRAILING] * (draw.random() < 0.2)
    header = tuple(schema.columns[slot].name if slot >= 0 else "" for slot in slots) * (draw.random() < 0.5)
    delimiter = draw.choice([*"\t,;|\x01¦", "::"])
    form = Form(slots=tuple(slots), notes=(), delimiter=delimiter, header=header, multiline=schema.multiline)
    oddness = draw.choice([0.005, 0.05, 0.5])
    quoting = draw.choice([0, 0, 0.5]) * schema.quoted
    lines = []
    for _ in range(draw.choice([3, 40, 200])):
        cells = [
            draw_cell(draw, schema.columns[slot], draw.random() < oddness) if slot >= 0 else "7" * (slot != TRAILING)
            for slot in slots
        ]
        cells = header if draw.random() < 0.02 else cells
        cells = [in_quotes(cell, schema.escape) if draw.random() < quoting else cell for cell in cells]
        lines.append(form.delimiter.join(cells) + draw.choice(["\n", "\n", "\r\n"]))
    content = "".join(lines).encode()[: draw.choice([None, None, -1, -3])]
    return form, re.findall(rb"[^\n]*\n|[^\n]+", damage(draw, content, draw.choice([0, 2, len(lines) // 2])))


def draw_batch(draw, schema):
    return LineBatch(schema, cells=draw.choice([1, 4000]), heap_bytes=draw.choice([64, 1 << 20]), skip_bad_lines=True)


def values_in(batch, slot):
    column = batch.schema.columns[slot]
    distinct, codes = batch.dictionary(slot)
    if column.role != "categorical":
        found = batch.numbers(distinct).tolist()
    elif column.type == "string":
        found = distinct.to_pylist()
    else:
        found = [int(spelt, 16 if column.type == "hex" else 10) for spelt in values.spell(distinct, column).to_pylist()]
    found.insert(0, None)
    return [found[code] for code in codes]


def drain(batch, fills, slots):
    """The samples, the bad lines' numbers and causes, and how many samples the plain parser had a hand in."""
    samples, bad, lines, slow = [], [], 0, 0
    for _ in itertools.chain(fills, [None]):
        samples += zip(*(values_in(batch, slot) for slot in slots), strict=True)
        bad += [(lines + rejected.line, rejected.cause) for rejected in batch.rejected]
        lines += batch.lines
        slow += batch.slow.count
        batch.clear()
    return samples, bad, slow


def read_slots(slots, schema):
    return [slot for slot in slots if slot >= 0 and schema.columns[slot].role != "ignore"]


def compare_text(draw, _):
    schema = draw_schema(draw)
    form, lines = draw_text(draw, schema)
    slots = read_slots(form.slots, schema)
    pad = draw.random() < 0.3
    samples, bad = [], []
    content = b"".join(lines)
    end = 0
    while (start := end) < len(content):
        end = end_of_record(content, start, len(content), form.delimiter, schema, is_last=True)
        line = content[start:end]
        number = content.count(b"\n", 0, start) + 1
        try:
            if found := parse_line(line.decode(errors="surrogateescape"), form, schema, pad_short_rows=pad):
                samples.append(tuple(found[slot] for slot in slots))
        except plain.BadLine as fault:
            bad.append((number, fault.cause))

    batch = draw_batch(draw, schema)
    parser = TextParser(form, batch, pad_short_rows=pad)
    step = draw.choice([7, 1000])
    blocks = [b"".join(lines[start : start + step]) + bytes(kernels.PADDING) for start in range(0, len(lines), step)]
    blocks.append(bytes(kernels.PADDING))
    fills = (fill for block in blocks for fill in parser.parse(block, is_last=block is blocks[-1]))
    return (samples, bad), drain(batch, fills, slots)


def compare_parquet(draw, folder):
    schema = draw_schema(draw)
    slots = read_slots(range(len(schema.columns)), schema)
    columns = [schema.columns[slot] for slot in slots]
    rows = [
        [damage(draw, draw_cell(draw, c, draw.random() < 0.05).encode(), draw.random() < 0.02) for c in columns]
        for _ in range(draw.choice([3, 40]))
    ] * draw.choice([1, 8])
    samples, bad = [], []
    for number, row in enumerate(rows, 1):
        try:
            samples.append(tuple(map(plain.read_value, (c.decode(errors="surrogateescape") for c in row), columns)))
        except plain.BadLine as fault:
            bad.append((number, fault.cause))

    arrays = [
        pa.array([cell or draw.choice([None, b""]) for cell in cells], pa.binary()) for cells in zip(*rows, strict=True)
    ]
    form = Form(slots=tuple(slots), notes=(), header=tuple(column.name for column in columns))
    pq.write_table(pa.table(arrays, form.header), folder / "log")
    batch = draw_batch(draw, schema)
    return (samples, bad), drain(batch, read_parquet(str(folder / "log"), form, range(1), batch), slots)


@pytest.mark.parametrize("compare", [compare_text, compare_parquet])
def test_no_difference_and_no_crash(compare, tmp_path):
    tuned = slow = bad = 0
    for seed in SEEDS:
        expected, (samples, rejected, slow_samples) = compare(random.Random(seed), tmp_path)
        assert (samples, rejected) == expected, f"seed {seed}"
        tuned += len(samples) - slow_samples
        slow += slow_samples
        bad += len(rejected)
    assert tuned > 2 * slow
    assert min(bad, slow) > len(SEEDS)
