"""Training the unseen row, which every new value looks up, and under --min-count 1 no training sample does.

In a share of the samples, rare values stand in for new ones: their ids become the unseen id. Ids are in order of merit,
so the rare ones are the later half of a table. Lists are left as they are, since changing them too gained nothing.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import UNSEEN_ID, Manifest
from hotset.schemas.compiling import compiled
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.columns import Columns
from hotset.trainer.reader.window import Window
from hotset.trainer.skipping.fates import mix

DEFAULT_SHARE = 0.25
_LEAST_ROWS = 1000
"""In a smaller table, such as one of countries, even the later half is common, and a new value is rare."""
_NEVER = np.iinfo(np.int32).max


class StandIns:
    def __init__(self, manifest: Manifest, share: float, seed: int) -> None:
        made_with = manifest.settings
        lacks_unseen = made_with.get("min_count") == 1 and not made_with.get("frozen")
        most_rows = made_with.get("max_table_rows") or _NEVER
        rows = {table.name: table.num_embeddings for table in manifest.tables}
        sizes = [rows[table] for table in Columns.of(manifest).ids.values()]
        self._first_rare = np.array([n // 2 if _LEAST_ROWS <= n < most_rows else _NEVER for n in sizes], np.int32)
        self._share = share if lacks_unseen and (self._first_rare < _NEVER).any() else 0.0
        self._seed = seed

    def apply(self, window: Window, epoch: int) -> Window:
        """In place. Which samples it takes follows from their `row`, so to do it twice changes nothing more."""

        def on_piece(piece: Batch, _: slice) -> None:
            _stand_in(piece.ids, piece.rows, self._first_rare, self._share, self._seed, epoch)

        if self._share:
            window.in_parallel(on_piece)
        return window


@compiled
def _stand_in(
    ids: NDArray[np.int32], rows: NDArray[np.int64], first_rare: NDArray[np.int32], share: float, seed: int, epoch: int
) -> None:
    coin_seed = mix(mix(np.uint64(1), seed), epoch)  # not the coin that skipping tosses
    for sample in range(len(ids)):
        if (mix(coin_seed, rows[sample]) >> np.uint64(11)) * 2.0**-53 < share:
            for c in range(ids.shape[1]):
                ids[sample, c] = UNSEEN_ID if ids[sample, c] >= first_rare[c] else ids[sample, c]
