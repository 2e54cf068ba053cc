"""The same rows give the same dataset in every form, and the same ids through `Encoder`, for random schemas."""

import csv
import datetime
import json
import random
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotset.pipeline import Encoder, preprocess
from tests.pipeline.audit import data_files
from tests.pipeline.invented import Stored, write_schema
from tests.pipeline.parse.own import seeds

START = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
TEXTS = [pa.string(), pa.large_string(), pa.binary(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())]
WHOLE = [pa.int64(), pa.uint64(), pa.decimal128(38, 9), pa.decimal128(20, 0), pa.decimal256(50, 2), pa.string()]

# The values of each kind, the Arrow types that can hold them, and the types that a schema may give them.
KINDS = {
    "small": ([0, 1, 7, 12, 100], [*WHOLE, pa.int8(), pa.float32(), pa.float64()], ["integer", "string"]),
    "negative": ([-1, -20, 0, 10**15], [pa.int64(), pa.float64(), pa.decimal128(38, 9)], ["integer", "string"]),
    "long": ([2**63 - 1, 10**18, 1234567890123456789, 2**53 + 1, 0], WHOLE, ["integer", "string"]),
    "words": (["hat", 'a "b", c', "NA", "é☃", "007", "1.5", "1e3", "a\nb", "null", "x "], TEXTS, ["string"]),
    "uuids": ([uuid.UUID(int=7**n) for n in (0, 20, 45)], [pa.uuid(), pa.string()], ["string"]),
    "flags": ([True, False], [pa.bool_(), pa.int8(), pa.float64()], ["integer"]),
    "hex": (["0000abcd", "00001234", "1e123456"], TEXTS, ["hex"]),
    "amounts": ([3.3, -0.1, 0.0, 1234.5, 2e-7, 3e10], [pa.float32(), pa.float64(), pa.decimal128(30, 9)], ["float"]),
    "times": (
        [START + datetime.timedelta(milliseconds=n) for n in (0, 1500, 86_400_000 * 400)],
        [pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "Asia/Tokyo"), pa.int64(), pa.string()],
        ["timestamp"],
    ),
}


def draw_columns(draw):
    """Each with its kind."""
    columns = [({"name": "y", "role": "label"}, "flags")]
    for number, kind in enumerate(["small", *draw.choices(list(KINDS), k=6)]):
        column = {"name": f"c{number}", "type": draw.choice(KINDS[kind][2])}
        roles = {"float": ["dense", "keep"], "timestamp": ["keep"], "hex": ["categorical"]}
        column["role"] = draw.choice(
            roles.get(column["type"], ["categorical"] + ["categorical", "keep"] * bool(number))
        )
        if column["role"] == "dense":
            column["transform"] = draw.choice(["log1p", "signed_log1p", "none"])
        if column["role"] == "categorical" and kind != "flags" and draw.random() < 0.3:
            column["max_length"] = 3
        columns.append((column, kind))
    return columns


def draw_rules(draw, columns):
    column = draw.choice([column for column, _ in columns[1:] if "max_length" not in column] or [columns[0][0]])
    sql = f"CASE WHEN {column['name']} IS NOT NULL THEN CONCAT('/', {column['name']}) END"
    return [{"name": "made", "role": "categorical", "type": "string", "sql": sql}]


def draw_values(draw, column, kind, count):
    values = KINDS[kind][0] + [None] * (column["role"] != "label")
    if "max_length" not in column:
        return draw.choices(values, k=count)
    return [draw.choice([None, *[draw.choices(values, k=draw.randrange(5))] * 5]) for _ in range(count)]


def in_python(draw, value, column):
    """As a program might hold it, and write it to JSON."""
    if isinstance(value, list):
        return [in_python(draw, entry, column) for entry in value]
    if value is None:
        return draw.choice([None, None, float("nan")])
    if isinstance(value, datetime.datetime):
        milliseconds = round(value.timestamp() * 1000)
        local = value.astimezone(datetime.timezone(datetime.timedelta(hours=-5)))
        slashed = value.strftime("%Y/%m/%d %H:%M:%S.%f")
        return draw.choice([local.isoformat(), slashed, value.timestamp(), milliseconds, milliseconds * 10**6])
    if type(value) is int:
        return draw.choice([value, str(value), *[float(value)] * (abs(value) < 2**53)])
    return str(value) if isinstance(value, uuid.UUID) else value


def in_arrow(draw, values, column, kind):
    """A null is a masked value, whose bytes stay, and the array is a slice of a longer one."""
    is_list = "max_length" in column
    singles = [entry for own in values for entry in own or ()] if is_list else values
    arrow_type = draw.choice(KINDS[kind][1])
    filler = KINDS[kind][0][-1]

    def stored(value):
        if isinstance(value, uuid.UUID) and arrow_type == pa.uuid():
            return value.bytes
        if isinstance(value, datetime.datetime) and not pa.types.is_timestamp(arrow_type):
            return round(value.timestamp() * 10**6) if arrow_type == pa.int64() else value.isoformat()
        if pa.types.is_decimal(arrow_type):
            return Decimal(str(value))
        if pa.types.is_floating(arrow_type):
            return float(value)
        return str(value) if arrow_type in TEXTS else int(value) if pa.types.is_integer(arrow_type) else value

    full = [stored(filler if value is None else value) for value in [filler, *singles]]
    array = pa.array(full, pa.binary(16) if arrow_type == pa.uuid() else arrow_type)
    validity = pa.array([True, *(value is not None for value in singles)]).buffers()[1]
    if pa.types.is_dictionary(arrow_type):
        indices = pa.Array.from_buffers(pa.int32(), len(array), [validity, array.indices.buffers()[1]])
        array = pa.DictionaryArray.from_arrays(indices, array.dictionary)
    elif arrow_type == pa.string_view():
        array = pa.array([filler, *singles], arrow_type)
    else:
        array = pa.Array.from_buffers(array.type, len(array), [validity, *array.buffers()[1:]])
    array = (pa.ExtensionArray.from_storage(arrow_type, array) if arrow_type == pa.uuid() else array)[1:]
    if not is_list:
        return array
    offsets = pa.array(np.cumsum([0, *(len(own or ()) for own in values)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, array, mask=pa.array([own is None for own in values]))


def write_csv(path, rows, draw):
    def cell(value):
        if isinstance(value, list):
            return draw.choice([repr, json.dumps])(value)
        return "" if value is None or value != value else str(value)

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=draw.choice(",\t"), quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        writer.writerows([list(rows[0]), *(map(cell, row.values()) for row in rows)])


def expected_value(value, column):
    if "max_length" in column:
        return [expected_value(entry, {"role": "categorical"}) for entry in value or ()][-3:]
    if column["role"] == "dense":
        number = value or 0.0
        transformed = {"log1p": np.log1p(max(number, 0)), "signed_log1p": np.sign(number) * np.log1p(abs(number))}
        return float(np.float32(transformed.get(column["transform"], number)))
    value = int(value) if isinstance(value, bool) else value
    return (
        str(value)
        if value is not None and (column["role"] == "categorical" or column.get("type") == "string")
        else value
    )


def check_one_schema(draw, folder):
    columns = draw_columns(draw)
    described = [column for column, _ in columns]
    schema = write_schema(folder / "schema.toml", described + draw_rules(draw, columns), multiline=True)
    values = {column["name"]: draw_values(draw, column, kind, 30) for column, kind in columns}
    spelt = {
        column["name"]: [in_python(draw, value, column) for value in values[column["name"]]] for column in described
    }
    rows = [dict(zip(spelt, row, strict=True)) for row in zip(*spelt.values(), strict=True)]
    tables = [
        pa.table({c["name"]: in_arrow(draw, values[c["name"]], c, kind) for c, kind in columns}) for _ in range(2)
    ]

    write_csv(folder / "csv", rows, draw)
    sparse = ({key: value for key, value in row.items() if value is not None or draw.random() < 0.5} for row in rows)
    (folder / "json").write_text("".join(json.dumps(row) + "\n" for row in sparse))
    pq.write_table(tables[0], folder / "parquet")
    pq.write_table(tables[1], folder / "plain parquet", store_schema=False, use_dictionary=False, row_group_size=11)
    forms = ("csv", "json", "parquet", "plain parquet")
    for form in forms:
        preprocess(folder / form, folder / f"{form} out", schema=schema, holdout=0, workers=1)

    for form in forms:
        stored = Stored(folder / f"{form} out")
        for column in described[1:]:
            name = column["name"]
            found = [stored.samples[row][name] for row in range(30)]
            if column["role"] == "categorical":
                raw = stored.vocabulary[name]["value"]
                found = [[raw[id_] for id_ in ids] if isinstance(ids, list) else raw[ids] for ids in found]
            assert found == [expected_value(value, column) for value in values[name]], (form, column)
        assert data_files(folder / f"{form} out") == data_files(folder / "csv out"), form

    encoder = Encoder.load(folder / "csv out")
    shards = pq.read_table(folder / "csv out/train").sort_by("row")
    chunked = pa.concat_tables([tables[1][:7], tables[1][7:]])
    requests = [rows, tables[0], chunked, pd.DataFrame(spelt, dtype=object)]
    if pa.float32() not in tables[0].schema.types:  # as Python's floats, those would be other numbers
        requests.append(tables[0].to_pylist())
    if not any("decimal256" in str(kind) or "uuid" in str(kind) for kind in tables[0].schema.types):
        requests.append(pl.DataFrame(tables[0]))
    for number, given in enumerate(requests):
        encoded = encoder.encode(given)
        assert encoded.to_pydict() == shards.select(encoded.column_names).to_pydict(), number
    assert pc.max(shards["made"]).as_py() > 1


def test_random_schemas(tmp_path):
    for seed in seeds(8):
        (tmp_path / str(seed)).mkdir()
        check_one_schema(random.Random(seed), tmp_path / str(seed))
