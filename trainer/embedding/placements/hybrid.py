"""All rows are on the host, and each step looks them up and updates them there. It is the papers' baseline."""

import numpy as np
from numpy.typing import NDArray

from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.packing import PackedWindow
from hotset.trainer.embedding.placements.protocol import Placement
from hotset.trainer.embedding.store import Store, StoreOptions


class Hybrid(Placement):
    def __init__(self, options: StoreOptions) -> None:
        self.store = Store(options, device_slots=0, boundary=0)

    def prepare(self, window: PackedWindow, ranks: Ranks) -> NDArray[np.bool_]:
        return np.zeros(len(window), bool)
