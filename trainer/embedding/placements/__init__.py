"""Where the rows live. `protocol` says what the feed asks of a placement, and each other file is one.

placement   on the device                  on the host
staged      hot rows, and a staging area   cold rows
fae         a replica of the hot rows      all rows
hybrid                                     all rows
resident    all rows
"""

from collections.abc import Callable

from hotset.trainer.embedding.placements.fae import FAE
from hotset.trainer.embedding.placements.hybrid import Hybrid
from hotset.trainer.embedding.placements.protocol import Placement
from hotset.trainer.embedding.placements.resident import Resident
from hotset.trainer.embedding.placements.staged import Staged
from hotset.trainer.embedding.store import StoreOptions

PLACEMENTS: dict[str, Callable[[StoreOptions], Placement]] = {
    "staged": Staged,
    "fae": FAE,
    "hybrid": Hybrid,
    "resident": Resident,
}
