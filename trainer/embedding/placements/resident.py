"""All rows are on the device, so a row's number is always its slot."""

import numpy as np
from numpy.typing import NDArray

from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.packing import PackedWindow
from hotset.trainer.embedding.placements.protocol import Placement
from hotset.trainer.embedding.store import Store, StoreOptions


class Resident(Placement):
    def __init__(self, options: StoreOptions) -> None:
        self.store = Store(options, device_slots=options.rows, boundary=options.rows)

    def prepare(self, window: PackedWindow, ranks: Ranks) -> NDArray[np.bool_]:
        return np.ones(len(window), bool)
