"""One rank's share of a split, as windows.

An epoch lays the shards of each kind end to end in a seeded order, in blocks that are shuffled whole. A rank
owns one stretch of that sequence, so it decodes little that it does not use. Every position follows from
the manifest by arithmetic: ranks agree without talking, and resuming reads nothing twice but a block.
"""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.manifest import Shard
from hotset.trainer.data import blocks
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.ragged import bounds_of, ranges
from hotset.trainer.data.window import Window


@dataclass(frozen=True, kw_only=True)
class Share:
    """Its steps are hot, or not: cold, or in mixed order mixed. A pair is indexed by `is_hot`."""

    decoder: blocks.Decoder
    shards: tuple[Sequence[Shard], Sequence[Shard]]
    batch_size: int
    rank: int
    world_size: int
    seed: int | None
    shuffle_samples: int
    drop_last: bool

    def steps(self, is_hot: bool) -> int:
        full, rest = divmod(self._samples(is_hot), self.batch_size * self.world_size)
        return full + 1 if rest and not self.drop_last else full

    def schedule(self) -> NDArray[np.bool_]:
        """Whether each step of an epoch is hot. The hot ones are spread evenly."""
        total = self.steps(True) + self.steps(False)
        hot_before = (2 * np.arange(total + 1) + 1) * self.steps(True) // max(2 * total, 1)
        return np.diff(hot_before) > 0

    def lane(self, epoch: int, start: int, lane: int, lanes: int, samples: int) -> Generator[Window, None, None]:
        """Every `lanes`-th step from `start` on. Each lane has its own stretch of the rank's batches."""
        schedule = self.schedule()
        passed = np.concatenate([*(schedule[other::lanes] for other in range(lane)), schedule[lane:start:lanes]])
        hot = int(np.count_nonzero(passed))
        ours = schedule[start + (lane - start) % lanes :: lanes]
        return self.read(epoch, ours, (len(passed) - hot, hot), samples)

    def read(
        self, epoch: int, schedule: NDArray[np.bool_], passed: tuple[int, int], samples: int
    ) -> Generator[Window, None, None]:
        """Batches of the kinds in `schedule`, after `passed` of each kind. A window's `steps` go on from those."""
        sizes = np.empty(len(schedule), np.int64)
        window_steps = -(-samples // self.batch_size)
        with contextlib.ExitStack() as stack:
            streams = []
            for is_hot in (False, True):
                ours = schedule == is_hot
                cuts = self._cuts(is_hot, passed[is_hot], int(np.count_nonzero(ours)))
                sizes[ours] = np.diff(cuts)
                decoded = self._blocks(epoch, is_hot, int(cuts[0]), int(cuts[-1]))
                streams.append(_Stream(stack.enter_context(contextlib.closing(decoded))))
            for first in range(0, len(schedule), window_steps):
                chosen = slice(first, first + window_steps)
                yield self._window(streams, schedule[chosen], sizes[chosen], sum(passed) + first)

    def _window(self, streams: list["_Stream"], hot: NDArray[np.bool_], sizes: NDArray[np.int64], step: int) -> Window:
        cold_bounds = bounds_of(sizes * ~hot)
        hot_bounds = bounds_of(sizes * hot)
        parts = streams[False].take(cold_bounds[-1]) + streams[True].take(hot_bounds[-1])
        starts = np.where(hot, cold_bounds[-1] + hot_bounds[:-1], cold_bounds[:-1])
        return Window(
            parts=parts or [self.decoder.empty()],
            order=ranges(starts, sizes),
            bounds=cold_bounds + hot_bounds,
            hot=hot,
            steps=step + np.minimum(np.arange(len(hot) + 1) + 1, len(hot)),
        )

    def _samples(self, is_hot: bool) -> int:
        return sum(shard.rows for shard in self.shards[is_hot])

    def _cuts(self, is_hot: bool, first_step: int, steps: int) -> NDArray[np.int64]:
        """Where some of the rank's batches start and end among all samples of their kind."""
        low = self._samples(is_hot) * self.rank // self.world_size
        high = self._samples(is_hot) * (self.rank + 1) // self.world_size
        return np.minimum(low + (first_step + np.arange(steps + 1)) * min(self.batch_size, high - low), high)

    def _blocks(self, epoch: int, is_hot: bool, start: int, stop: int) -> Generator[Batch, None, None]:
        seed = None if self.seed is None else [self.seed, epoch, int(is_hot)]
        planned = blocks.plan(self.shards[is_hot], self.shuffle_samples, seed)
        return self.decoder.read(planned, seed, start, stop, is_hot)


class _Stream:
    """Blocks in, any number of samples at a time out."""

    def __init__(self, decoded: Generator[Batch, None, None]) -> None:
        self._decoded = decoded
        self._rest: Batch | None = None

    def take(self, samples: int) -> list[Batch]:
        parts = []
        while samples:
            block = self._rest or next(self._decoded)
            parts.append(block[:samples])
            self._rest = block[samples:]
            samples -= len(parts[-1])
        return parts
