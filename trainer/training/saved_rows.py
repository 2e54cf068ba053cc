"""Embedding rows to a checkpoint's tensors and back. They go by table and id, a piece at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas.manifest import Table
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.errors import RunError
from hotset.trainer.training.checkpoint import INDEX, read_tensors

DROPPED = -1
"""In place of the new id of a row that has none."""


def pieces_of(tables: Tables) -> Iterator[tuple[str, Tensor]]:
    """Pieces named rows/<table number>/<first id>, each [rows, weights and then optimiser state]."""
    for table, first_id, rows in tables.numbering.pieces():
        yield f"rows/{table}/{first_id}", tables.copy_out(rows)


def read(
    run: Path, files: Mapping[str, int], tables: Sequence[Table], take: Callable[[int, int, Tensor], None]
) -> dict[str, dict[str, Tensor]]:
    """Give `take` each piece of rows, in order, with its table's number and first id. Returns the other tensors."""
    incomplete = RunError(f"{run / INDEX} is damaged: the files that it lists hold only a part of the model.")
    loaded = [0] * len(tables)
    others: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}, "skipper": {}}
    for name, tensor in read_tensors(run, files):
        group, _, rest = name.partition("/")
        if group != "rows":
            others.setdefault(group, {})[rest] = tensor
            continue
        table, first_id = map(int, rest.split("/"))
        if table >= len(tables) or not loaded[table] == first_id <= tables[table].num_embeddings - len(tensor):
            raise incomplete
        take(table, first_id, tensor)
        loaded[table] += len(tensor)
    if loaded != [table.num_embeddings for table in tables] or not others["model"]:
        raise incomplete
    return others


def restore(
    run: Path,
    files: Mapping[str, int],
    saved_tables: Sequence[Table],
    tables: Tables,
    new_ids: Callable[[int], NDArray[np.int32]] | None = None,
) -> dict[str, dict[str, Tensor]]:
    """Load the rows into `tables`, with as much state as they have room for. Returns the other tensors.

    Where ids have changed, `new_ids` gives for a table's number each saved row's id in `tables`, or DROPPED.
    """

    def take(table: int, first_id: int, records: Tensor) -> None:
        ids = np.arange(first_id, first_id + len(records))
        if new_ids:
            ids = new_ids(table)[ids].astype(np.int64)
            records = records[torch.from_numpy(ids != DROPPED)]
            ids = ids[ids != DROPPED]
        tables.copy_in(tables.numbering.of_ids(table, ids), records[:, : tables.width])

    return read(run, files, saved_tables, take)
