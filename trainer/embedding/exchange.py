"""The mean of the rows' gradients over the ranks, in one collective.

A rank first sums its gradients by slot, which leaves well under half of them, and sends those totals. Which slots they
are of, the ranks tell one another beforehand: while prefetching, a window ahead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.data.ragged import bounds_of
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.distinct import DistinctRows
from hotset.trainer.embedding.store import Store
from hotset.trainer.kernels.interface import PADDING


@dataclass(frozen=True)
class Exchange:
    """Of one step."""

    slots: NDArray[np.integer]
    """[ranks, the most of any]: each rank's distinct slots, and then padding."""
    inverse: NDArray[np.int32]
    """For each lookup of this rank, its index among those."""

    def mean(self, ranks: Ranks, store: Store, gradients_nd: Tensor) -> Tensor:
        """A gradient for each of `slots`, whose sum for a slot is the ranks' mean.

        `gradients_nd` may cover this rank's lookups any number of times.
        """
        totals = gradients_nd.new_zeros(self.slots.shape[1], store.dim)
        store.kernels.sum_rows(store.on_device(np.resize(self.inverse, len(gradients_nd))), gradients_nd, totals)
        return ranks.all_gather_tensor(totals.div_(ranks.size)).flatten(0, 1)


def plan_exchanges(steps: Sequence[NDArray[np.integer]], ranks: Ranks) -> list[Exchange]:
    """From this rank's slots at each of some steps, all of one type."""
    distinct = []
    for slots in steps:
        found = DistinctRows(slots.ravel())
        distinct.append((found.rows.astype(slots.dtype), found.inverse))
    bounds = bounds_of(ranks.all_gather(np.array([len(slots) for slots, _ in distinct], np.int64)).max(axis=0))
    ours = np.full(bounds[-1], PADDING, steps[0].dtype if steps else np.int64)
    for (slots, _), start in zip(distinct, bounds, strict=False):
        ours[start : start + len(slots)] = slots
    by_step = np.split(ranks.all_gather(ours), bounds[1:-1], axis=1)
    return [Exchange(slots, inverse) for slots, (_, inverse) in zip(by_step, distinct, strict=False)]
