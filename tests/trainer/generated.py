"""Generated datasets, written straight to shards, so that the trainer's tests need no pipeline."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotset.schemas import Manifest
from hotset.schemas.manifest import Column, Split, Table
from hotset.schemas.shards import ShardWriter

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
):
    """`split_by` cuts the same samples by other hot rows than they were drawn for, as a new budget would."""
    split_by = split_by or hot_rows
    tables = tuple(Table(f"C{t + 1}", rows, split_by[t]) for t, rows in enumerate(table_rows))
    columns = (
        Column("row", "row", "int64"),
        *([Column("label", "label", "int8")] if labelled else []),
        *(Column(f"I{d + 1}", "dense", "float32", transform="log1p") for d in range(dense_columns)),
        *(Column(table.name, "id", "int32", table=table.name) for table in tables),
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
                is_hot = (ids < np.array(split_by)[:, None]).all(0)
                arrays = [rows, *([labels] if labelled else []), *dense, *ids]
                writers["hot"].append([array[is_hot] for array in arrays])
                writers["cold"].append([array[~is_hot] for array in arrays])
            shards += [w.save(str(folder), split, kind, part) for kind, w in writers.items() if w.samples]
        first += samples
    Manifest(
        columns=columns,
        tables=tables,
        id_space=hashlib.sha256(repr(tuple(table_rows)).encode()).hexdigest(),
        vocabulary_samples=train,
        splits=splits,
        shards=tuple(shards),
    ).save(folder)
    return folder


def kaggle_like(parent, samples, *, scale=1.0):
    """Kaggle's table sizes and a 256 MiB hot set, both times `scale`, with 75% hot samples. It is written once."""
    folder = Path(parent) / f"kaggle-like-{samples}-{scale}"
    if (folder / "manifest.json").exists():
        return folder
    table_rows = [rows + 2 if rows < 20_000 else max(int(rows * scale), 20_000) for rows in KAGGLE_TABLE_ROWS]
    return write_dataset(
        folder,
        train=samples,
        validation=0,
        test=0,
        table_rows=table_rows,
        hot_rows=hot_rows_within(table_rows, int((256 << 20) // 64 * scale)),
        dense_columns=13,
        hot_share=0.75,
        part_samples=1 << 19,
        group_samples=1 << 17,
    )


def read_split(dataset, split):
    """A split in order of `row`, by PyArrow alone: the reference for our own readers."""
    paths = sorted(Path(dataset).glob(f"{split}/*/*.parquet"))
    return pa.concat_tables(pq.ParquetFile(path).read() for path in paths).sort_by("row")


def matrix(table, columns):
    return np.stack([table[column].to_numpy() for column in columns], axis=1)
