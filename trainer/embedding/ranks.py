"""The processes of a data-parallel run. With one process every exchange here is a no-op.

Each rank reads, skips and packs its own samples, and stores its own share of the cold rows. All apply the same
updates, so they compute what one process would on the joined batches. Every method is a collective: all ranks must
call it, in the same order, and on a given group from one thread.
"""

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import is_out_of_memory
from hotset.trainer.errors import RunError
from hotset.trainer.reader.ragged import bounds_of

T = TypeVar("T")
Reply = Callable[[NDArray[Any]], NDArray[Any]]

_TIMEOUT = datetime.timedelta(minutes=30)  # the others wait while one writes a checkpoint to a slow disk


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    _hosts: Any = None
    """A gloo group for what lies in host memory, so that it does not queue behind the GPU's work."""
    _feeds: Any = None

    def for_feed(self) -> "Ranks":
        """With a group of its own, since the feed's thread keeps no order with the main one."""
        return dataclasses.replace(self, _hosts=self._feeds)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values = [value] * self.size
        with _talking():
            dist.all_gather_object(values, value, group=self._hosts)
        return values

    def agree(self, values: NDArray[Any]) -> None:
        """Overwrite with rank 0's: GPUs sum in varying order, so replicas differ in their last bits."""
        if self.size > 1:
            with _talking():
                dist.broadcast(torch.from_numpy(values), src=0, group=self._hosts)

    def stack(self, values: NDArray[Any]) -> NDArray[Any]:
        """[ranks, ...]: each one's array, all of one shape."""
        if self.size == 1:
            return values[None]
        stacked = np.empty((self.size, *values.shape), values.dtype)
        if values.size:
            with _talking():
                dist.all_gather(list(torch.from_numpy(stacked)), torch.from_numpy(values), group=self._hosts)
        return stacked

    def total(self, count: int) -> int:
        return int(self.stack(np.array([count])).sum())

    def complete(self, values: NDArray[Any], bounds: NDArray[np.int64]) -> None:
        """Each rank has filled its stretch of `values`, between two of the `bounds`. Fill in the others'."""
        if self.size == 1:
            return
        stretches = enumerate(map(torch.from_numpy, np.split(values, bounds[1:-1])))
        with _talking():
            jobs = [dist.broadcast(part, rank, self._hosts, async_op=True) for rank, part in stretches if len(part)]
            for job in jobs:
                job.wait()

    def concatenate(self, ours: NDArray[Any]) -> NDArray[Any]:
        """Each one's array, of any length."""
        bounds = bounds_of(self.stack(np.array([len(ours)]))[:, 0])
        values = np.empty((bounds[-1], *ours.shape[1:]), ours.dtype)
        values[bounds[self.rank] : bounds[self.rank + 1]] = ours
        self.complete(values, bounds)
        return values

    def ask_owners(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], Reply]:
        """Send each row's number to its owner, the rank `row % size`. Returns those that came here, and a reply.

        The reply takes a value for each of those, and returns the owners' values for `rows`.
        """
        if self.size == 1:
            return rows, lambda values: values
        owners = (rows % self.size).astype(np.int16)  # NumPy sorts so narrow a type in linear time
        order = np.argsort(owners, kind="stable")
        counts = self.stack(np.bincount(owners, minlength=self.size))
        sent = counts[self.rank].tolist()
        received = counts[:, self.rank].tolist()

        def reply(values: NDArray[Any]) -> NDArray[Any]:
            answers = np.empty((len(rows), *values.shape[1:]), values.dtype)
            answers[order] = self._deal(values, received, sent)
            return answers

        return self._deal(rows[order], sent, received), reply

    def _deal(self, values: NDArray[Any], sent: list[int], received: list[int]) -> NDArray[Any]:
        dealt = np.empty((sum(received), *values.shape[1:]), values.dtype)
        with _talking():
            dist.all_to_all_single(torch.from_numpy(dealt), torch.from_numpy(values), received, sent, self._hosts)
        return dealt

    def exchange(self, ours: Tensor, everyone: Tensor) -> None:
        """Lay the ranks' tensors end to end, on their devices."""
        with _talking():
            dist.all_gather(list(everyone.chunk(self.size)), ours)

    def add_up(self, values: Tensor) -> None:
        """In place, on their devices."""
        with _talking():
            dist.all_reduce(values)


def launched() -> tuple[int, int | None]:
    """The number of processes, and this one's number on its machine, as torchrun gives them."""
    size = dist.get_world_size() if dist.is_available() and dist.is_initialized() else None
    local = os.environ.get("LOCAL_RANK")
    return size or int(os.environ.get("WORLD_SIZE", "1")), None if local is None else int(local)


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    if launched()[0] == 1:
        yield Ranks()
        return
    ours = not dist.is_initialized()
    with _talking():
        if ours:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
        hosts = dist.new_group(backend="gloo", timeout=_TIMEOUT)
        feeds = dist.new_group(backend="gloo", timeout=_TIMEOUT)
    yield Ranks(dist.get_rank(), dist.get_world_size(), hosts, feeds)
    # Not after a failure: that would wait for ranks which are waiting for us.
    dist.destroy_process_group(feeds)
    dist.destroy_process_group(None if ours else hosts)


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):  # this rank's own fault, which `device.selected` explains
            raise
        cause = str(error).partition("\n")[0]
        raise RunError(f"The other ranks cannot be reached; most likely one has failed. ({cause})") from error
