"""Logs of random schemas, and what their datasets must hold, worked out in plain Python.

A sample is a dict of raw values by column: None where one is missing, and a list of such for a list.
"""

import collections
import datetime
import json
import math
import random

import pyarrow.parquet as pq

from tests.pipeline.audit import read_vocabulary

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def random_columns(seed):
    draw = random.Random(seed)
    types = {f"t{n}": draw.choice(["integer", "hex", "string"]) for n in range(draw.randint(2, 5))}
    columns = [{"name": "y", "role": "label"}, {"name": "x", "role": "dense", "transform": "none"}]
    for n in range(draw.randint(4, 7)):
        table = draw.choice(list(types))
        columns.append({"name": f"c{n}", "role": "categorical", "type": types[table], "table": table})
        if n == 0 or draw.random() < 0.4:
            columns[-1] |= {"max_length": draw.randint(1, 6), "separator": "|"}
    columns += [{"name": kind, "role": "keep", "type": kind} for kind in ("string", "integer", "float", "timestamp")]
    columns.append({"name": "w", "role": "weight"})
    draw.shuffle(columns)
    return columns


def random_samples(columns, count, seed):
    """All tables draw from the same values, so one that was taken for another's would show."""
    draw = random.Random(seed)

    def value(column):
        if column["role"] in ("label", "dense", "weight"):
            return draw.randrange(2) if column["role"] == "label" else draw.randrange(9) / 4
        if draw.random() < 0.1:
            return None
        if column["role"] == "categorical":
            return str(10**7 + int(draw.paretovariate(0.4)) % 3000)
        number = draw.randrange(-40, 40)
        time = EPOCH + datetime.timedelta(days=number + 99)
        return {"string": "é" * (number + 41), "integer": number, "float": number / 8, "timestamp": time}[
            column["type"]
        ]

    def cell(column):
        if "max_length" not in column:
            return value(column)
        entries = [value(column) for _ in range(draw.randrange(column["max_length"] + 3))]
        return [] if entries == [None] else entries  # text spells the two alike

    return [{column["name"]: cell(column) for column in columns} for _ in range(count)]


def write_schema(path, columns, **keys):
    entries = [", ".join(f"{key} = {json.dumps(value)}" for key, value in column.items()) for column in columns]
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    path.write_text("\n".join([*lines, "columns = [", *(f"    {{ {entry} }}," for entry in entries), "]\n"]))
    return path


def write_log(path, samples):
    def spell(value):
        if isinstance(value, list):
            return "|".join(map(spell, value))
        return "" if value is None else value.isoformat() if isinstance(value, datetime.datetime) else str(value)

    lines = [list(samples[0]), *(map(spell, sample.values()) for sample in samples)]
    path.write_text("".join("\t".join(fields) + "\n" for fields in lines), "utf-8")
    return path


def read_log(path, columns):
    """The inverse of `write_log`."""

    def cell(column, text):
        if "max_length" in column:
            return [entry or None for entry in text.split("|")] if text else []
        if column["role"] in ("categorical", "keep"):
            readers = {"timestamp": datetime.datetime.fromisoformat, "float": float, "integer": int}
            return (readers.get(column["type"], str) if column["role"] == "keep" else str)(text) if text else None
        return float(text)

    lines = [line.split("\t") for line in path.read_text("utf-8").splitlines()[1:]]
    return [{c["name"]: cell(c, text) for c, text in zip(columns, fields, strict=True)} for fields in lines]


def tables_of(columns):
    return list(dict.fromkeys(column["table"] for column in columns if "table" in column))


def lookups_of(columns, sample):
    """Each (table, value), table by table."""
    found = []
    for table in tables_of(columns):
        for column in columns:
            if column.get("table") == table:
                cell = sample[column["name"]]
                found += [(table, raw) for raw in (cell[-column["max_length"] :] if "max_length" in column else [cell])]
    return found


def order_of_merit(columns, train, selection, min_count=1):
    """Every (table, value) that has a row of its own, best first."""
    counts = collections.Counter(key for sample in train for key in lookups_of(columns, sample) if key[1])
    scores = {key: math.inf if selection == "samples" else 0 for key, count in counts.items() if count >= min_count}
    for sample in train:
        used, cost = [key for key in lookups_of(columns, sample) if key in scores], 0.0
        for key in used:
            cost += 1 / counts[key]
        for key in used:
            scores[key] = min(scores[key], cost)
    tables = tables_of(columns)
    return sorted(scores, key=lambda key: (scores[key], -counts[key], tables.index(key[0]), key[1]))


class Stored:
    """A dataset, read with PyArrow alone. `samples[row]` is a shard's record, with its `split` and `kind`."""

    def __init__(self, dataset):
        self.manifest = json.loads((dataset / "manifest.json").read_text())
        self.hot_rows = {table["name"]: table["hot_rows"] for table in self.manifest["tables"]}
        self.vocabulary = {table: read_vocabulary(dataset, table) for table in self.hot_rows}
        self.ids = {
            (t, value): n for t, own in self.vocabulary.items() for n, value in enumerate(own["value"]) if n > 1
        }
        self.samples = {}
        for shard in self.manifest["shards"]:
            for record in pq.read_table(dataset / shard["path"]).to_pylist():
                row = record.pop("row")
                assert row not in self.samples
                self.samples[row] = record | {"split": shard["split"], "kind": shard["kind"]}

    def rows(self, split):
        return sorted(row for row, sample in self.samples.items() if sample["split"] == split)

    def id_of(self, table, raw):
        return self.ids.get((table, raw), 1) if raw else 0

    def order(self):
        return sorted(self.ids, key=lambda key: self.vocabulary[key[0]]["rank"][self.ids[key]])

    def check_samples(self, columns, samples):
        """`samples` has None for a line that is left out."""
        assert sorted(self.samples) == [row for row, sample in enumerate(samples) if sample]
        for row, found in self.samples.items():
            expected = dict(samples[row], split=found["split"])
            expected["label"] = expected.pop("y")
            for column in columns:
                name, table = column["name"], column.get("table")
                if "max_length" in column:
                    expected[name] = [self.id_of(table, raw) for raw in expected[name][-column["max_length"] :]]
                elif table:
                    expected[name] = self.id_of(table, expected[name])
            hot = all(self.id_of(*key) < self.hot_rows[key[0]] for key in lookups_of(columns, samples[row]))
            assert found == expected | {"kind": "hot" if hot else "cold"}

    def check_counts(self, columns, train):
        counts = collections.Counter((t, self.id_of(t, raw)) for each in train for t, raw in lookups_of(columns, each))
        for table, vocabulary in self.vocabulary.items():
            assert vocabulary["count"] == [counts[table, n] for n in vocabulary["id"]]
