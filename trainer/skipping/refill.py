"""Windows with dropped samples in; windows of full batches out.

The survivors of each kind of batch queue up, and leave `batch_size` at a time. A batch without a hot sample
passes as it is. So the batches that come out are the same for any size of window.

With several ranks, a batch leaves on all as soon as one has a full one, and the others give what they have. So they
take the same steps, no sample changes ranks, and no queue grows.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.ragged import bounds_of
from hotset.trainer.data.window import Window
from hotset.trainer.distributed import Ranks
from hotset.trainer.host import recycled
from hotset.trainer.skipping.decisions import COLD, DROPPED, KEPT


class Refill:
    def __init__(self, batch_size: int, ranks: Ranks) -> None:
        self._batch_size = batch_size
        self._rank = ranks.rank
        self._waiting: dict[bool, Batch] = {}
        """By `is_hot`: survivors that have not filled a batch yet. It may be empty if another rank's is not."""
        self._queued = np.zeros((2, ranks.size), np.int64)
        """How many those are, on each rank."""

    def regroup(self, window: Window, decisions: NDArray[np.uint8], counts: NDArray[np.int64]) -> Window:
        """`decisions` has an entry for each of the window's `order`, and `counts` is [ranks, batches, decisions]."""
        waiting = [self._waiting.get(is_hot) for is_hot in (False, True)]
        ends = self._queued[:, self._rank].copy()
        extended = dataclasses.replace(window, parts=[*filter(None, waiting), *window.parts])
        queues = recycled((2, int(ends.sum()) + len(window.order) + 1), np.int64)
        queues[0, : ends[0]] = np.arange(ends[0])
        queues[1, : ends[1]] = np.arange(ends[1]) + ends[0]
        samples = window.order + ends.sum()
        order, sizes, sources = _regroup(
            samples,
            window.bounds,
            window.hot,
            decisions,
            counts,
            queues,
            ends,
            self._queued,
            self._rank,
            self._batch_size,
        )
        self._waiting = {
            is_hot: extended.gather(queue[end - queued[self._rank] : end], is_hot)
            for is_hot, queue, end, queued in zip((False, True), queues, ends, self._queued, strict=True)
            if queued.any()
        }
        steps = window.steps[np.append(sources, len(window))]
        return dataclasses.replace(extended, order=order, bounds=bounds_of(sizes), hot=window.hot[sources], steps=steps)

    def rest(self, last: Window) -> Window | None:
        """The short batches that follow the `last` window."""
        if not self._waiting:
            return None
        window = Window.of(list(reversed(self._waiting.values())))
        return dataclasses.replace(window, steps=np.full(len(window) + 1, last.steps[-1]), set_step=last.set_step)


@compiled
def _regroup(
    samples: NDArray[np.int64],
    bounds: NDArray[np.int64],
    hot: NDArray[np.bool_],
    decisions: NDArray[np.uint8],
    counts: NDArray[np.int64],
    queues: NDArray[np.int64],
    ends: NDArray[np.int64],
    queued: NDArray[np.int64],
    rank: int,
    batch_size: int,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The new order; and for each new batch its size, and the old batch that completed it.

    Survivors join a queue at its entry of `ends`, and the last `queued` before that have not left yet.
    """
    order = np.empty(len(samples) + ends.sum(), np.int64)
    sizes = [0] * 0
    sources = [0] * 0
    filled = 0
    for source in range(len(hot)):
        ours = slice(bounds[source], bounds[source + 1])
        if not counts[:, source, COLD + 1 :].any():
            sizes.append(len(samples[ours]))
            sources.append(source)
            order[filled : filled + sizes[-1]] = samples[ours]
            filled += sizes[-1]
            continue
        kind = int(hot[source])
        queue = queues[kind]
        end = ends[kind]
        for i in range(bounds[source], bounds[source + 1]):
            queue[end] = samples[i]
            end += decisions[i] < DROPPED
        ends[kind] = end
        queued[kind] += counts[:, source, COLD] + counts[:, source, KEPT]
        while queued[kind].max() >= batch_size:
            first = end - queued[kind, rank]
            sizes.append(min(queued[kind, rank], batch_size))
            sources.append(source)
            order[filled : filled + sizes[-1]] = queue[first : first + sizes[-1]]
            filled += sizes[-1]
            queued[kind] = np.maximum(queued[kind] - batch_size, 0)
    return order[:filled], np.array(sizes), np.array(sources)
