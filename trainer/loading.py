"""A ShardReader behind torch's DataLoader."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from hotset.schemas import SettingsError
from hotset.schemas.memory import WINDOW_SAMPLES
from hotset.schemas.options import at_least
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.reader import ShardReader, share_of


class ShardDataset(IterableDataset[Any]):
    """For `DataLoader(ShardDataset(reader), batch_size=None, num_workers=...)`.

    The loader yields the reader's batches, each once and with the reader's kind at each step, for any number
    of workers. `transform` is applied to each batch in the worker.
    """

    def __init__(self, reader: ShardReader, *, transform: Callable[[Batch], Any] | None = None) -> None:
        self._share = share_of(reader)
        self._steps = len(reader)
        self._transform = transform
        # In shared memory, so that persistent workers see a new epoch.
        self._position = torch.tensor([reader.epoch, 0])
        self._position.share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return self._steps - int(self._position[1])

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose the shuffle, and pass over `step` batches that a loader with as many workers has given."""
        at_least(0, epoch=epoch, step=step)
        if step > self._steps:
            raise SettingsError(f"step is {step}, but an epoch has {self._steps} steps.")
        self._position.copy_(torch.tensor([epoch, step]))

    def __iter__(self) -> Iterator[Any]:
        epoch, step = self._position.tolist()
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        # A loader asks its workers in turn, and starts with the first wherever the epoch resumes.
        windows = self._share.lane(epoch, step, (step + number) % workers, workers, WINDOW_SAMPLES)
        batches = itertools.chain.from_iterable(windows)
        return map(self._transform, batches) if self._transform else batches
