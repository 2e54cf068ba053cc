"""What a placement does. All but `prepare` may be left as they are here, which is to do nothing."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.packing import PackedWindow
from hotset.trainer.embedding.store import Store


class Placement(Protocol):
    store: Store

    def prepare(self, window: PackedWindow, ranks: Ranks) -> NDArray[np.bool_]:
        """Get ready for the first batches of the next window, as many as can be, while the current window trains.

        For each of them it returns whether its lookups are then slots on the device, which must be the same on all
        ranks. It runs on the feed's thread.
        """

    def begin_window(self) -> None:
        """The window that was prepared last has its turn."""

    def begin_batch(self, on_device: bool, slots: NDArray[np.integer] | None) -> None:
        """A batch of it has its turn. `slots` are all that the step will update, or None if those are not known."""

    def end_windows(self) -> None:
        """No window follows for now."""

    def flush(self) -> None:
        """Make `store` current for reading by row number. Training can go on afterwards."""

    def flush_hot_rows(self) -> None:
        """Make the hot rows current on the device."""
