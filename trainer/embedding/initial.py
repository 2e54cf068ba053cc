"""The rows' first weights: uniform, within one over the root of their table's size.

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


def initialise(store: Store, numbering: Numbering, seed: int) -> None:
    pieces = numbering.pieces()
    count = host.threads()
    buffers = np.empty((count, max(piece.rows for piece in pieces), store.dim), np.float32)

    def draw(piece: Piece, buffer: NDArray[np.float32]) -> NDArray[np.float32]:
        weights = buffer[: piece.rows]
        np.random.default_rng([seed, piece.table, piece.first_id]).random(dtype=np.float32, out=weights)
        _centre(weights.ravel(), np.float32(numbering.by_table.sizes[piece.table] ** -0.5))
        if piece.first_id == 0:  # every new value looks this row up, even where no sample trains it
            weights[layout.UNSEEN_ID] = 0
        return weights

    with ThreadPoolExecutor(count, "hotset-first-rows") as pool:
        for first in range(0, len(pieces), count):
            turn = pieces[first : first + count]
            for piece, weights in zip(turn, pool.map(draw, turn, buffers), strict=True):
                store.copy_in(numbering.of_piece(piece), torch.from_numpy(weights))


@compiled
def _centre(uniform: NDArray[np.float32], limit: np.float32) -> None:
    for i in range(len(uniform)):
        uniform[i] = (np.float32(2) * uniform[i] - np.float32(1)) * limit
