"""The rows' first weights: uniform, within a limit or else within one over the root of their table's size.

Each piece of a table has a generator of its own, so the values depend on the seed alone: not on the threads, the
ranks, the placement or the hot budget.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from hotset.schemas import layout
from hotset.schemas.compiling import compiled
from hotset.trainer import host
from hotset.trainer.embedding.numbering import Numbering, Piece
from hotset.trainer.embedding.store import Store


def initialise(store: Store, numbering: Numbering, seed: int, limit: float | None, accumulator: float) -> None:
    pieces = numbering.pieces()
    count = host.threads()
    rows = max(piece.rows for piece in pieces)
    buffers = np.empty((count, rows, store.dim), np.float32)
    records = np.full((count, rows, store.dim + store.state_size), accumulator, np.float32)

    def draw(piece: Piece, buffer: NDArray[np.float32], ours: NDArray[np.float32]) -> NDArray[np.float32]:
        uniform = buffer[: piece.rows]
        np.random.default_rng([seed, piece.table, piece.first_id]).random(dtype=np.float32, out=uniform)
        _centre(uniform, np.float32(limit or numbering.by_table.sizes[piece.table] ** -0.5), ours)
        if piece.first_id == 0:  # every new value looks this row up, even where no sample trains it
            ours[layout.UNSEEN_ID, : store.dim] = 0
        return ours[: piece.rows]

    with ThreadPoolExecutor(count, "hotset-first-rows") as pool:
        for first in range(0, len(pieces), count):
            turn = pieces[first : first + count]
            for piece, drawn in zip(turn, pool.map(draw, turn, buffers, records), strict=True):
                store.copy_in(numbering.of_piece(piece), torch.from_numpy(drawn))


@compiled
def _centre(uniform: NDArray[np.float32], limit: np.float32, records: NDArray[np.float32]) -> None:
    for row in range(len(uniform)):
        for d in range(uniform.shape[1]):
            records[row, d] = (np.float32(2) * uniform[row, d] - np.float32(1)) * limit
