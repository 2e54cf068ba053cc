"""Training the unseen row, which every new value looks up, and under --min-count 1 no training sample does.

In a share of the samples, rare values stand in for new ones: their ids become the unseen id. Ids are in order of merit,
so the rare ones are the later half of those that the training split has. Lists are left as they are, since changing
them too gained nothing.

This comes after skipping, which would otherwise take a cold sample with its rare ids replaced for a hot one.
"""

from collections.abc import Generator, Iterable

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import UNSEEN_ID, Manifest
from hotset.schemas.compiling import compiled
from hotset.schemas.manifest import Table
from hotset.trainer import intrinsics
from hotset.trainer.data import coins, vocabulary
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.window import Batches, Window, windows_of

_LEAST_ROWS = 1000
"""In a smaller table, such as one of countries, even the later half is common, and a new value is rare."""
_NEVER = np.iinfo(np.int32).max
_AHEAD_SAMPLES = 16


class UnseenIds:
    def __init__(self, manifest: Manifest, share: float, seed: int) -> None:
        by_table = {table.name: _first_rare_id(manifest, table) if share else _NEVER for table in manifest.tables}
        self._first_rare = np.array([by_table[table] for table in Columns.of(manifest).ids.values()], np.int32)
        self._share = share if (self._first_rare < _NEVER).any() else 0.0
        self._seed = seed

    def substitute(self, batches: Iterable[Batch], epoch: int) -> Batches:
        """The batches must be a reader's, since they are changed in place."""

        def read(samples: int) -> Generator[Window, None, None]:
            for window in windows_of(batches, samples):
                if self._share:
                    self._substitute_in(window, epoch)
                yield window

        return Batches(read)

    def _substitute_in(self, window: Window, epoch: int) -> None:
        positions = window.positions  # samples that are in none of its batches may have their turn later

        def on_piece(piece: Batch, numbers: slice) -> None:
            _substitute(piece.ids, piece.rows, positions[numbers], self._first_rare, self._share, self._seed, epoch)

        window.in_parallel(on_piece)


def _first_rare_id(manifest: Manifest, table: Table) -> int:
    """There is none where training samples can have the unseen id themselves."""
    made_with = manifest.settings
    if made_with.get("min_count") != 1 or made_with.get("frozen") or table.num_embeddings < _LEAST_ROWS:
        return _NEVER
    counted = vocabulary.counted_rows(manifest, table)
    is_cut = counted >= (made_with.get("max_table_rows") or _NEVER)
    return _NEVER if is_cut else counted // 2


@compiled
def _substitute(
    ids: NDArray[np.int32],
    rows: NDArray[np.int64],
    positions: NDArray[np.int64],
    first_rare: NDArray[np.int32],
    share: float,
    seed: int,
    epoch: int,
) -> None:
    coin = coins.coin(coins.UNSEEN, seed, epoch)
    tosses = np.empty(len(rows))
    for sample in range(len(rows)):
        tosses[sample] = coins.toss(coin, rows[sample])
    chosen = intrinsics.where((positions >= 0) & (tosses < share))
    for k in range(len(chosen)):
        intrinsics.prefetch_row(ids, chosen[min(k + _AHEAD_SAMPLES, len(chosen) - 1)])
        sample_ids = ids[chosen[k]]
        for c in range(len(sample_ids)):
            sample_ids[c] = UNSEEN_ID if sample_ids[c] >= first_rare[c] else sample_ids[c]
