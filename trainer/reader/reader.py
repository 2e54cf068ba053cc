"""A split of a dataset in, batches out.

An epoch lays the shards of each kind end to end in a seeded order, in blocks that are shuffled whole. A rank
owns one stretch of that sequence, so it decodes little that it does not use. Every position follows from
the manifest by arithmetic: ranks agree without talking, and resuming reads nothing twice but a block.
"""

import contextlib
import hashlib
import itertools
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hotset.schemas import DatasetError, Manifest, SettingsError, storage
from hotset.trainer.reader import blocks
from hotset.trainer.reader.batch import Batch, concatenate
from hotset.trainer.settings import at_least, one_of

_STATE_VERSION = 1
_KINDS = {"interleaved": ("hot", "cold"), "mixed": ("mixed",)}


class ShardReader:
    """Iterates over one epoch of a split, as `Batch`es of at most `batch_size` samples for this rank.

    Over all ranks each sample comes exactly once. All ranks get `len(reader)` batches, of the same kind at
    each step; a rank's last batch of a kind may be short or empty.

    Args:
        dataset: A folder or fsspec URL.
        order: "interleaved" alternates all-hot and all-cold batches in proportion; "mixed" merges the two.
        shuffle: False gives samples in order of `row`, within each kind.
        shuffle_samples: How many samples are shuffled together, in whole shards. Memory follows this.
        threads: Threads that decode. The default is PyArrow's count, up to 8.
    """

    def __init__(
        self,
        dataset: storage.PathLike,
        split: str = "train",
        *,
        batch_size: int = 1024,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        order: str = "interleaved",
        shuffle: bool = True,
        shuffle_samples: int = 1 << 19,
        threads: int | None = None,
    ) -> None:
        threads = min(pa.cpu_count(), 8) if threads is None else threads
        at_least(1, batch_size=batch_size, world_size=world_size)
        at_least(1, shuffle_samples=shuffle_samples, threads=threads)
        at_least(0, seed=seed)
        if not 0 <= rank < world_size:
            raise SettingsError(f"rank is {rank}, but must be at least 0 and below world_size, {world_size}.")
        one_of("order", order, list(_KINDS))
        self.manifest = Manifest.load(dataset)
        if not (shards := self.manifest.shards_of(split)):
            present = ", ".join(name for name in self.manifest.splits if self.manifest.shards_of(name))
            raise DatasetError(f"{dataset} has no {split} samples. Its splits: {present or 'none'}.")
        self._decoder = blocks.Decoder(storage.locate(dataset), self.manifest, threads)
        self._rank = rank
        self._identity: dict[str, Any] = {
            "version": _STATE_VERSION,
            "split": split,
            "dataset": hashlib.sha256("".join(shard.checksum for shard in shards).encode()).hexdigest()[:16],
            "world_size": world_size,
            "batch_size": batch_size,
            "order": order,
            "seed": seed if shuffle else None,
            "shuffle_samples": shuffle_samples,
        }
        self._shards = {kind: [s for s in shards if kind in (s.kind, "mixed")] for kind in _KINDS[order]}
        self._samples = {kind: sum(s.rows for s in found) for kind, found in self._shards.items()}
        self._steps = {kind: -(-count // (batch_size * world_size)) for kind, count in self._samples.items()}
        self._epoch = 0
        self._step = 0
        self._resuming = False

    def __len__(self) -> int:
        return sum(self._steps.values())

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def steps(self) -> dict[str, int]:
        """An epoch's batches by kind: "hot" and "cold", or "mixed"."""
        return dict(self._steps)

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle of the iterations to come. A position just loaded in this epoch is kept."""
        at_least(0, epoch=epoch)
        if not (self._resuming and epoch == self._epoch):
            self._epoch, self._step, self._resuming = epoch, 0, False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch given, fit for JSON. It is the same on every rank."""
        return {**self._identity, "epoch": self._epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from where `state` was taken."""
        for name, ours in self._identity.items():
            if name not in state or state[name] != ours:
                raise SettingsError(
                    f"The reader's state was saved with another {name}: {state.get(name)!r}, not {ours!r}. "
                    "Match it, or start the epoch afresh with set_epoch."
                )
        epoch, step = state.get("epoch"), state.get("step")
        if not (isinstance(epoch, int) and isinstance(step, int) and epoch >= 0 and 0 <= step <= len(self)):
            raise SettingsError(f"The reader's state is damaged: it is at epoch {epoch!r}, step {step!r}.")
        self._epoch, self._step, self._resuming = epoch, step, True

    def __iter__(self) -> Generator[Batch, None, None]:
        self._step, self._resuming = self._step if self._resuming else 0, False
        for batch in self._lane(self._epoch, self._step, lane=0, lanes=1):
            self._step += 1
            yield batch

    def stream(self, kind: str, *, start: int = 0) -> Generator[Batch, None, None]:
        """The epoch's batches of one kind, from its `start`-th on, for a schedule of your own."""
        one_of("kind", kind, list(self._steps))
        at_least(0, start=start)
        return self._stream(kind, self._epoch, start, self._steps[kind])

    def _kind_at(self, step: int) -> str:
        """Spread the hot steps evenly among the cold ones."""
        if "mixed" in self._steps:
            return "mixed"
        hot, total = self._steps["hot"], self._steps["hot"] + self._steps["cold"]
        return "hot" if (2 * step + 3) * hot // (2 * total) > (2 * step + 1) * hot // (2 * total) else "cold"

    def _lane(self, epoch: int, start: int, lane: int, lanes: int) -> Iterator[Batch]:
        """Every `lanes`-th step from `start` on. Each lane has its own stretch of the rank's batches."""

        def kinds(lane: int, end: int = len(self)) -> Iterator[str]:
            return map(self._kind_at, range(lane, end, lanes))

        earlier = Counter(itertools.chain.from_iterable(map(kinds, range(lane))))
        first, end = earlier + Counter(kinds(lane, start)), earlier + Counter(kinds(lane))
        with contextlib.ExitStack() as stack:
            streams = {
                kind: stack.enter_context(contextlib.closing(self._stream(kind, epoch, first[kind], end[kind])))
                for kind in self._steps
            }
            for step in range(start + (lane - start) % lanes, len(self), lanes):
                yield next(streams[self._kind_at(step)])

    def _stream(self, kind: str, epoch: int, first_step: int, end_step: int) -> Generator[Batch, None, None]:
        """This rank's batches of one kind, numbered within that kind."""
        size, ranks = self._identity["batch_size"], self._identity["world_size"]
        low, high = (self._samples[kind] * rank // ranks for rank in (self._rank, self._rank + 1))
        start, stop = (min(low + step * size, high) for step in (first_step, end_step))
        is_hot, seed = kind == "hot", self._identity["seed"]
        seed = None if seed is None else [seed, epoch, int(is_hot)]
        planned = blocks.plan(self._shards[kind], self._identity["shuffle_samples"], seed)
        records, order = np.empty((0, 0), np.uint32), np.empty(0, np.int64)
        with contextlib.closing(self._decoder.read(planned, seed, start, stop)) as decoded:
            for step in range(first_step, end_step):
                parts: list[Batch] = []
                missing = max(min(size, high - low - step * size), 0)
                while missing or not parts:
                    if missing and not len(order):
                        records, order = next(decoded)
                    parts.append(self._decoder.unpack(records, order[:missing], is_hot))
                    order, missing = order[missing:], missing - len(parts[-1])
                yield concatenate(parts)
