"""A split of a dataset in, batches out, with a position that can be saved."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from hotset.schemas import DatasetError, Manifest, SettingsError, storage
from hotset.schemas.memory import SHUFFLE_SAMPLES
from hotset.schemas.options import COUNT, NATURAL, check_arguments, choice
from hotset.trainer import host
from hotset.trainer.data.blocks import Decoder
from hotset.trainer.data.share import Share
from hotset.trainer.data.window import Batches, Window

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
        drop_last: Leave out the last step of each kind unless it is full on every rank.
        kept: False leaves kept columns undecoded, and `Batch.kept` empty.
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
        shuffle_samples: int = SHUFFLE_SAMPLES,
        threads: int | None = None,
        drop_last: bool = False,
        kept: bool = True,
    ) -> None:
        threads = host.threads() if threads is None else threads
        check_arguments(COUNT, batch_size=batch_size, world_size=world_size)
        check_arguments(COUNT, shuffle_samples=shuffle_samples, threads=threads)
        check_arguments(NATURAL, seed=seed)
        if not 0 <= rank < world_size:
            raise SettingsError(f"rank is {rank}, but must be at least 0 and below world_size, {world_size}.")
        check_arguments(choice(list(_KINDS)), order=order)
        self.manifest = Manifest.load(dataset)
        if not (shards := self.manifest.shards_of(split)):
            present = ", ".join(name for name in self.manifest.splits if self.manifest.shards_of(name))
            raise DatasetError(f"{dataset} has no {split} samples. Its splits: {present or 'none'}.")
        hot = self.manifest.shards_of(split, "hot")
        self._share = Share(
            decoder=Decoder(storage.locate(dataset), self.manifest, threads, with_kept=kept),
            shards=(shards, []) if order == "mixed" else (self.manifest.shards_of(split, "cold"), hot),
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            seed=seed if shuffle else None,
            shuffle_samples=shuffle_samples,
            drop_last=drop_last,
        )
        self._identity: dict[str, Any] = {
            "version": _STATE_VERSION,
            "split": split,
            "dataset": hashlib.sha256("".join(shard.checksum for shard in shards).encode()).hexdigest()[:16],
            "world_size": world_size,
            "batch_size": batch_size,
            "order": order,
            "seed": seed if shuffle else None,
            "shuffle_samples": shuffle_samples,
            "drop_last": drop_last,
        }
        self._steps = {kind: self._share.steps(kind == "hot") for kind in _KINDS[order]}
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
        check_arguments(NATURAL, epoch=epoch)
        if not (self._resuming and epoch == self._epoch):
            self._epoch = epoch
            self._step = 0
            self._resuming = False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch given, fit for JSON. It is the same on every rank."""
        return {**self._identity, "epoch": self._epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from where `state` was taken."""
        state = {"drop_last": False, **state}  # version 0.1 had no such option
        for name, ours in self._identity.items():
            if name not in state or state[name] != ours:
                raise SettingsError(
                    f"The reader's state was saved with another {name}: {state.get(name)!r}, not {ours!r}. "
                    "Match it, or start the epoch afresh with set_epoch."
                )
        epoch = state.get("epoch")
        step = state.get("step")
        if not (isinstance(epoch, int) and isinstance(step, int) and epoch >= 0 and 0 <= step <= len(self)):
            raise SettingsError(f"The reader's state is damaged: it is at epoch {epoch!r}, step {step!r}.")
        self._epoch = epoch
        self._step = step
        self._resuming = True

    def __iter__(self) -> Batches:
        return Batches(self._windows)

    def stream(self, kind: str, *, start: int = 0) -> Batches:
        """The epoch's batches of one kind, from its `start`-th on, for a schedule of your own."""
        check_arguments(choice(list(self._steps)), kind=kind)
        check_arguments(NATURAL, start=start)
        schedule = np.full(max(self._steps[kind] - start, 0), kind == "hot")
        passed = (0, start) if kind == "hot" else (start, 0)
        return Batches(functools.partial(self._share.read, self._epoch, schedule, passed))

    def _windows(self, samples: int) -> Generator[Window, None, None]:
        if not self._resuming:
            self._step = 0
        self._resuming = False
        set_step = functools.partial(self._move, self._epoch)
        with contextlib.closing(self._share.lane(self._epoch, self._step, 0, 1, samples)) as windows:
            for window in windows:
                yield dataclasses.replace(window, set_step=set_step)

    def _move(self, epoch: int, step: int) -> None:
        """An iteration that is still under way does not disturb a position that was set since."""
        if epoch == self._epoch and not self._resuming:
            self._step = step


def share_of(reader: ShardReader) -> Share:
    """What a reader reads, apart from its position."""
    if reader._resuming:
        raise SettingsError(
            "A reader's own state does not fit the order of a DataLoader's workers. "
            "Resume with ShardDataset.set_epoch(epoch, step=...)."
        )
    return reader._share
