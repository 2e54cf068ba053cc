"""A ShardReader behind torch's DataLoader."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from hotset.schemas import SettingsError
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.settings import at_least


class ShardDataset(IterableDataset[Any]):
    """For `DataLoader(ShardDataset(reader), batch_size=None, num_workers=...)`.

    The loader yields the reader's batches, each once and with the reader's kind at each step, for any number
    of workers. `transform` is applied to each batch in the worker.
    """

    def __init__(self, reader: ShardReader, *, transform: Callable[[Batch], Any] | None = None) -> None:
        if reader._resuming:
            raise SettingsError(
                "A reader's own state does not fit the order of a DataLoader's workers. "
                "Resume with ShardDataset.set_epoch(epoch, step=...)."
            )
        self._reader = reader
        self._transform = transform
        # In shared memory, so that persistent workers see a new epoch.
        self._position = torch.tensor([reader.epoch, 0])
        self._position.share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return len(self._reader) - int(self._position[1])

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose the shuffle, and pass over `step` batches that a loader with as many workers has given."""
        at_least(0, epoch=epoch, step=step)
        if step > len(self._reader):
            raise SettingsError(f"step is {step}, but an epoch has {len(self._reader)} steps.")
        self._position.copy_(torch.tensor([epoch, step]))

    def __iter__(self) -> Iterator[Any]:
        epoch, step = self._position.tolist()
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        # A loader asks its workers in turn, and starts with the first wherever the epoch resumes.
        batches = self._reader._lane(epoch, step, lane=(step + number) % workers, lanes=workers)
        return map(self._transform, batches) if self._transform else batches
