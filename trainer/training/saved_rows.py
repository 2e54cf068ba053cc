"""Embedding rows to a checkpoint's tensors and back. They go by table and id, a piece at a time."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas.manifest import Table
from hotset.trainer.embedding.numbering import Piece
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.errors import RunError
from hotset.trainer.training.checkpoint import INDEX, new_folder, read_tensors, write_file

DROPPED = -1
"""In place of the new id of a row that has none."""

_FILE_BYTES = 128 << 20


def write(run: Path, others: Mapping[str, Tensor], tables: Tables) -> dict[str, int]:
    """Write `others`, and pieces named rows/<table number>/<first id>, each [rows, weights and optimiser state].

    The files are the same for any number of ranks. Those that see the first one's folder take turns: each fetches
    the rows of one file from their owners, and writes it. Returns all files, on every rank.
    """
    ranks = tables.ranks
    folder = ranks.gather("" if ranks.rank else new_folder(run))[0]
    writers = [rank for rank, sees in enumerate(ranks.gather((run / folder).is_dir())) if sees]
    contents = _by_file(tables, sum(tensor.nbytes for tensor in others.values()))
    written = []
    for first in range(0, len(contents), len(writers)):
        numbers = dict(zip(writers, range(first, len(contents)), strict=False))
        number = numbers.get(ranks.rank)
        ours = [] if number is None else contents[number]
        tensors = {f"rows/{p.table}/{p.first_id}": tables.copy_out(tables.numbering.of_piece(p)) for p in ours}
        for _ in range(len(ours), max(len(contents[other]) for other in numbers.values())):
            tables.copy_out(np.empty(0, np.int64))  # the others still need our rows
        if number == 0:
            tensors.update(others)
        if number is not None:
            written.append((number, write_file(run, folder, number, tensors)))
        tensors.clear()  # before the next file's are fetched
    return dict(entry for _, entry in sorted(file for theirs in ranks.gather(written) for file in theirs))


def _by_file(tables: Tables, first_bytes: int) -> list[list[Piece]]:
    """The first file has `first_bytes` in it already."""
    contents: list[list[Piece]] = [[]]
    size = first_bytes
    for piece in tables.numbering.pieces():
        if size >= _FILE_BYTES:
            contents.append([])
            size = 0
        contents[-1].append(piece)
        size += 4 * piece.rows * tables.width
    return contents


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
