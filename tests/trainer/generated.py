"""Generated datasets, written straight to shards, so that the trainer's tests need no pipeline."""

import dataclasses
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline.shards.files import ShardWriter
from hotset.schemas import Manifest, layout
from hotset.schemas.manifest import Column, Split, Table, VocabularyPart
from hotset.schemas.shards import as_lists, type_of

KAGGLE_TABLE_ROWS = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)


def hot_rows_within(table_rows, budget_rows):
    """Cap all tables at one size, the largest that the budget allows."""
    low, high = 2, max(table_rows)
    while low < high:
        cap = (low + high + 1) // 2
        low, high = (cap, high) if sum(min(n, cap) for n in table_rows) <= budget_rows else (low, cap - 1)
    return [min(rows, low) for rows in table_rows]


def draw(rng, samples, table_rows, hot_rows, dense_columns, hot_share):
    """Power-law hot ids. A cold sample has a uniform cold id in some large tables, and in at least one."""
    ids = np.stack([(rows + 1.0) ** rng.random(samples, np.float32) - 1 for rows in hot_rows]).astype(np.int32)
    np.minimum(ids, np.array(hot_rows, np.int32)[:, None] - 1, out=ids)
    large = [t for t, rows in enumerate(table_rows) if rows > hot_rows[t]]
    if large:
        cold, surely = rng.random(samples) >= hot_share, rng.choice(large, samples)
        for t in large:
            chosen = cold & ((surely == t) | (rng.random(samples) < 0.5))
            ids[t, chosen] = rng.integers(hot_rows[t], table_rows[t], chosen.sum())
    dense = np.log1p(np.floor(rng.exponential(8, (dense_columns, samples)))).astype(np.float32)
    effects = np.sin(ids * np.float32(12.9) + np.arange(len(ids), dtype=np.float32)[:, None])
    logits = -1.2 + 2 * effects.sum(0) / len(ids) ** 0.5 + (dense[:1] - 1.8).sum(0) * 0.5
    labels = (rng.random(samples) < 1 / (1 + np.exp(-logits))).astype(np.int8)
    return labels, dense, ids


def draw_lists(rng, cold, rows, hot_rows, max_length):
    """Lists of any length from none to the longest. Only those of `cold` samples have cold ids."""
    lengths = rng.integers(max_length + 1, size=len(cold))
    limits = np.where(np.repeat(cold, lengths), rows, hot_rows)
    return as_lists(((limits + 1.0) ** rng.random(len(limits)) - 1).astype(np.int32), lengths)


def all_below(lists, limit):
    entries = np.concatenate([[0], np.cumsum(lists.values.to_numpy() >= limit)])
    return np.diff(entries[lists.offsets.to_numpy()]) == 0


KEPT = (
    Column("request", "keep", "string"),
    Column("visit", "keep", "int64"),
    Column("price", "keep", "float64"),
    Column("time", "keep", layout.TIMESTAMP),
)
WITH_LISTS = {"lists": {"seen": (2, 5), "tags": (1, 3)}, "weighted": True, "kept": True}
"""Options for a dataset that has all kinds of column. Each list shares its table with an id column."""


def kept_of(rows):
    missing = rows % 7 == 3
    values = ([f"r{row}" for row in rows], rows << 33, rows / 8, rows.astype("datetime64[s]").astype("datetime64[us]"))
    return [pa.array(kept, type_of(column), mask=missing) for kept, column in zip(values, KEPT, strict=True)]


def write_dataset(
    folder,
    *,
    train=2000,
    validation=300,
    test=300,
    table_rows=(5, 40, 300),
    hot_rows=(5, 20, 30),
    split_by=None,
    dense_columns=2,
    hot_share=0.7,
    part_samples=700,
    group_samples=256,
    labelled=True,
    seed=0,
    singles=None,
    lists=None,
    weighted=False,
    kept=False,
    made_with=None,
):
    """`split_by` cuts the same samples by other hot rows than they were drawn for, as a new budget would.

    `singles` are the tables that have an id column, by number: all, by default. `lists` has each list column's
    table and max_length. `made_with` stands for the options of `preprocess`.
    """
    singles = list(range(len(table_rows)) if singles is None else singles)
    lists = lists or {}
    split_by = split_by or hot_rows
    tables = tuple(Table(f"C{t + 1}", rows, split_by[t]) for t, rows in enumerate(table_rows))
    columns = (
        Column("row", "row", "int64"),
        *([Column("label", "label", "int8")] if labelled else []),
        *(Column(f"I{d + 1}", "dense", "float32", transform="log1p") for d in range(dense_columns)),
        *(Column(tables[t].name, "id", "int32", table=tables[t].name) for t in singles),
        *(Column(name, "list", layout.ID_LIST, table=tables[t].name, max_length=n) for name, (t, n) in lists.items()),
        *([Column("importance", "weight", "float32")] if weighted else []),
        *(KEPT if kept else ()),
    )
    rng, shards, splits, first = np.random.default_rng(seed), [], {}, 0
    for split, samples in {"train": train, "validation": validation, "test": test}.items():
        if samples:
            splits[split] = Split(first, first + samples, samples)
        for part, start in enumerate(range(0, samples, part_samples)):
            writers = {"hot": ShardWriter(columns), "cold": ShardWriter(columns)}
            end = min(start + part_samples, samples)
            for low in range(start, end, group_samples):
                rows = first + np.arange(low, min(low + group_samples, end))
                labels, dense, ids = draw(rng, len(rows), table_rows, hot_rows, dense_columns, hot_share)
                is_hot = (ids < np.array(split_by)[:, None])[singles].all(0)
                arrays = [rows, *([labels] if labelled else []), *dense, *ids[singles]]
                for t, max_length in lists.values():
                    cold = rng.random(len(rows)) >= hot_share
                    arrays.append(draw_lists(rng, cold, table_rows[t], hot_rows[t], max_length))
                    is_hot &= all_below(arrays[-1], split_by[t])
                arrays += [(rows % 5 / 2).astype(np.float32)] if weighted else []
                arrays += kept_of(rows) if kept else []
                for kind, chosen in (("hot", is_hot), ("cold", ~is_hot)):
                    writers[kind].append([array.take(np.flatnonzero(chosen)) for array in arrays])
            shards += [w.save(str(folder), split, kind, part) for kind, w in writers.items() if w.samples]
        first += samples
    features = {"lists": lists, "shared_tables": lists, "kept": kept, "weights": weighted}
    Manifest(
        requires=tuple(feature for feature, used in features.items() if used),
        columns=columns,
        tables=tables,
        id_space=hashlib.sha256(repr(tuple(table_rows)).encode()).hexdigest(),
        vocabulary_samples=train,
        splits=splits,
        shards=tuple(shards),
        settings=made_with or {},
    ).save(folder)
    return folder


def rewritten(dataset, folder, **changes):
    """A copy in which some columns are what a function makes of each shard's table."""
    manifest = Manifest.load(shutil.copytree(dataset, folder))
    shards = []
    for shard in manifest.shards:
        table = pq.ParquetFile(folder / shard.path).read()
        for name, change in changes.items():
            values = pa.array(np.asarray(change(table), table.field(name).type.to_pandas_dtype()))
            table = table.set_column(table.column_names.index(name), table.field(name), values)
        pq.write_table(table, folder / shard.path)
        shards.append(dataclasses.replace(shard, bytes=(folder / shard.path).stat().st_size))
    dataclasses.replace(manifest, shards=tuple(shards)).save(folder)
    return folder


OLD_ROWS = (5, 40, 300)
NEW_ROWS = (5, 30, 350)


def shuffled_parents():
    """For each table, each new id's parent or None. The second table loses values, and the third gains some."""
    rng = np.random.default_rng(0)
    drawn = [2 + rng.permutation(max(old, new) - 2)[: new - 2] for old, new in zip(OLD_ROWS, NEW_ROWS, strict=True)]
    return [[0, 1, *(int(i) if i < old else None for i in ids)] for ids, old in zip(drawn, OLD_ROWS, strict=True)]


def write_child(folder, parent, parents):
    """A dataset that extends `parent`, with each table's vocabulary in two parts."""
    manifest = Manifest.load(write_dataset(folder, train=100, table_rows=NEW_ROWS))
    parts = []
    for table, parent_ids in zip(manifest.tables, parents, strict=True):
        ids = pa.array(range(len(parent_ids)), pa.int32())
        whole = pa.table({"id": ids, "parent_id": pa.array(parent_ids, pa.int32())})
        for number, (first_id, rows) in enumerate([(0, whole[:3]), (3, whole[3:])]):
            path = layout.vocabulary_path(table.name, number)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(rows, folder / path)
            file = {"path": path, "rows": len(rows), "bytes": (folder / path).stat().st_size, "checksum": ""}
            parts.append(VocabularyPart(table=table.name, first_id=first_id, **file))
    dataclasses.replace(manifest, vocabulary=tuple(parts), parent_id_space=Manifest.load(parent).id_space).save(folder)
    return folder


def kaggle_like(parent, samples, *, scale=1.0, hot_scale=None, held_out=0):
    """Kaggle's table sizes and a 256 MiB hot set, both times `scale`, with 75% hot samples. It is written once.

    `hot_scale` gives the hot set a factor of its own. `held_out` is the size of each of the other splits.
    """
    folder = Path(parent) / "-".join(map(str, filter(None, ("kaggle-like", samples, scale, hot_scale, held_out))))
    if (folder / "manifest.json").exists():
        return folder
    table_rows = [rows + 2 if rows < 20_000 else max(int(rows * scale), 20_000) for rows in KAGGLE_TABLE_ROWS]
    return write_dataset(
        folder,
        train=samples,
        validation=held_out,
        test=held_out,
        table_rows=table_rows,
        hot_rows=hot_rows_within(table_rows, int((256 << 20) // 64 * (hot_scale or scale))),
        dense_columns=13,
        hot_share=0.75,
        part_samples=1 << 19,
        group_samples=1 << 17,
        made_with={"min_count": 1},
    )


def read_split(dataset, split):
    """A split in order of `row`, by PyArrow alone: the reference for our own readers."""
    paths = sorted(Path(dataset).glob(f"{split}/*/*.parquet"))
    return pa.concat_tables(pq.ParquetFile(path).read() for path in paths).sort_by("row")


def matrix(table, columns):
    return np.stack([table[column].to_numpy() for column in columns], axis=1)
