"""What a dataset must hold, worked out from the raw lines in plain Python. Nothing here imports hotset."""

import collections
import json
import math

import numpy as np
import pyarrow.parquet as pq


def criteo_rows(lines):
    """(label, dense values, raw ids) for each line of the clean TSV."""
    fields = (line.split("\t") for line in lines)
    return [(int(f[0]), [math.log1p(max(int(x or 0), 0)) for x in f[1:14]], f[14:]) for f in fields]


def data_files(dataset):
    """The bytes of every shard and vocabulary part."""
    return {str(path.relative_to(dataset)): path.read_bytes() for path in sorted(dataset.rglob("*.parquet"))}


def read_vocabulary(dataset, table):
    parts = [pq.read_table(path).to_pydict() for path in sorted((dataset / "vocab" / table).iterdir())]
    return {name: [value for part in parts for value in part[name]] for name in parts[0]}


def audit(dataset, rows, *, train_rows=None):
    """Check a dataset against its raw rows (None for a skipped line). Returns the hot share of each split.

    `train_rows` are those that the vocabulary was counted on, if not the dataset's own.
    """
    manifest = json.loads((dataset / "manifest.json").read_text())
    train_rows = train_rows or [row for row in rows[: manifest["splits"]["train"]["end_row"]] if row]
    ids_of_values = []
    for index, table in enumerate(manifest["tables"]):
        vocabulary = read_vocabulary(dataset, table["name"])
        assert vocabulary["id"] == list(range(table["num_embeddings"]))
        assert vocabulary["value"][:2] == [None, None]
        ids = {value: n for n, value in enumerate(vocabulary["value"]) if n > 1} | {"": 0}
        assert len(ids) == table["num_embeddings"] - 1
        counted = collections.Counter(ids.get(row[2][index], 1) for row in train_rows)
        assert vocabulary["count"] == [counted[n] for n in vocabulary["id"]]
        assert all(vocabulary["count"][2:])
        if manifest["settings"]["min_count"] == 1 and not manifest["settings"]["max_table_rows"]:
            assert counted[1] == 0
        ids_of_values.append(ids)

    seen, hot_samples = [], collections.Counter()
    dense = [column["name"] for column in manifest["columns"] if column["role"] == "dense"]
    for path in dataset.glob("*/*/*.parquet"):
        split, kind = path.parts[-3:-1]
        if split == "vocab":
            continue
        shard, bounds = pq.read_table(path).to_pydict(), manifest["splits"][split]
        assert list(shard) == [column["name"] for column in manifest["columns"]]
        assert bounds["first_row"] <= min(shard["row"]) <= max(shard["row"]) < bounds["end_row"]
        raw = [rows[number] for number in shard["row"]]
        assert shard.get("label", [None] * len(raw)) == [row[0] for row in raw]
        for index, name in enumerate(dense):
            assert shard[name] == np.float32([row[1][index] for row in raw]).tolist()
        hot = np.ones(len(raw), bool)
        for index, table in enumerate(manifest["tables"]):
            assert shard[table["name"]] == [ids_of_values[index].get(row[2][index], 1) for row in raw]
            hot &= np.array(shard[table["name"]]) < table["hot_rows"]
        assert (hot == (kind == "hot")).all()
        seen += shard["row"]
        hot_samples[split] += int(hot.sum())
    assert sorted(seen) == [number for number, row in enumerate(rows) if row]
    return {
        name: hot_samples[name] / split["samples"] for name, split in manifest["splits"].items() if split["samples"]
    }


def order_of_merit(train_rows, selection, *, min_count=1, max_values=None, integer_tables=()):
    """Every (table, value) that has a row of its own, best first."""
    kept = {}

    def value_order(table, value):
        return int(value) if table in integer_tables else value

    for table in range(len(train_rows[0][2])):
        counts = collections.Counter(row[2][table] for row in train_rows if row[2][table])
        commonest = sorted(counts, key=lambda value: (-counts[value], value_order(table, value)))[:max_values]
        kept |= {(table, value): counts[value] for value in commonest if counts[value] >= min_count}
    scores = dict.fromkeys(kept, math.inf if selection == "samples" else 0)
    for row in train_rows:
        used, cost = [key for key in enumerate(row[2]) if key in kept], 0.0
        for key in used:
            cost += 1 / kept[key]
        for key in used:
            scores[key] = min(scores[key], cost)
    return sorted(kept, key=lambda key: (scores[key], -kept[key], key[0], value_order(*key)))


def stored_order(dataset):
    """The same from a dataset's `rank` columns, whose order within a table must be that of the ids."""
    ranked, tables = {}, json.loads((dataset / "manifest.json").read_text())["tables"]
    for index, table in enumerate(tables):
        vocabulary = read_vocabulary(dataset, table["name"])
        assert vocabulary["rank"] == sorted(vocabulary["rank"])
        ranked |= {rank: (index, value) for rank, value in zip(vocabulary["rank"], vocabulary["value"], strict=True)}
    return [ranked[rank] for rank in range(2 * len(tables), len(ranked))]
