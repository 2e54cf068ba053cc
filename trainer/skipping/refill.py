"""Windows with dropped samples in; windows of full batches out.

The survivors of each kind of batch queue up, and leave `batch_size` at a time. A batch without a hot sample
passes as it is. So the batches that come out are the same for any size of window.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.ragged import bounds_of
from hotset.trainer.reader.window import Window, join
from hotset.trainer.skipping.fates import COLD, DROPPED


class Refill:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._waiting: dict[bool, Batch] = {}
        """By `is_hot`: survivors that have not filled a batch yet."""

    def regroup(self, window: Window, fates: NDArray[np.uint8]) -> Window:
        """`fates` has an entry for each of the window's `order`."""
        waiting = [self._waiting.get(is_hot) for is_hot in (False, True)]
        queued = np.array([len(batch or ()) for batch in waiting])
        extended = dataclasses.replace(window, parts=[*filter(None, waiting), *window.parts])
        queues = np.empty((2, min(self._batch_size, int(extended.starts[-1]) + 1)), np.int64)
        queues[0, : queued[0]] = np.arange(queued[0])
        queues[1, : queued[1]] = np.arange(queued[1]) + queued[0]
        samples = window.order + queued.sum()
        order, sizes, sources = _regroup(samples, window.bounds, window.hot, fates, queues, queued)
        self._waiting = {
            is_hot: extended.gather(queue[:count], is_hot)
            for is_hot, queue, count in zip((False, True), queues, queued, strict=True)
            if count
        }
        steps = window.steps[np.append(sources, len(window))]
        return dataclasses.replace(extended, order=order, bounds=bounds_of(sizes), hot=window.hot[sources], steps=steps)

    def rest(self, last: Window) -> Window | None:
        """The short batches that follow the `last` window."""
        if not self._waiting:
            return None
        window = join([Window.of(batch) for batch in reversed(self._waiting.values())])
        return dataclasses.replace(window, steps=np.full(len(window) + 1, last.steps[-1]), tell=last.tell)


@compiled
def _regroup(
    samples: NDArray[np.int64],
    bounds: NDArray[np.int64],
    hot: NDArray[np.bool_],
    fates: NDArray[np.uint8],
    queues: NDArray[np.int64],
    queued: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The new order; and for each new batch its size, and the old batch that completed it."""
    order = np.empty(len(samples) + queued.sum(), np.int64)
    sizes = [0] * 0
    sources = [0] * 0
    end = 0
    for source in range(len(hot)):
        ours = slice(bounds[source], bounds[source + 1])
        if np.all(fates[ours] == COLD):
            sizes.append(len(samples[ours]))
            sources.append(source)
            order[end : end + sizes[-1]] = samples[ours]
            end += sizes[-1]
            continue
        queue = queues[int(hot[source])]
        count = queued[int(hot[source])]
        for i in range(bounds[source], bounds[source + 1]):
            queue[count] = samples[i]
            count += fates[i] < DROPPED
            if count == len(queue):
                sizes.append(count)
                sources.append(source)
                order[end : end + count] = queue
                end += count
                count = 0
        queued[int(hot[source])] = count
    return order[:end], np.array(sizes), np.array(sources)
