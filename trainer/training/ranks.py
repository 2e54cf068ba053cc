"""The processes of a data-parallel run. With one process every exchange here is a no-op.

Ranks decode their own shards, and then pool their samples, which are a tenth the size of the gradients. So
all ranks stage the same cold rows, drop the same samples and apply the same updates, and what they compute
is what one process would on the pooled batches. Each runs the model on its own share of a batch.
"""

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import is_out_of_memory
from hotset.trainer.errors import RunError
from hotset.trainer.reader.ragged import bounds_of, ranges
from hotset.trainer.reader.window import Window, join, tell_nobody

T = TypeVar("T")

_TIMEOUT = datetime.timedelta(minutes=30)  # the others wait while rank 0 writes a checkpoint


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    _hosts: Any = None
    """A gloo group for what lies in host memory, so that it does not queue behind the GPU's work."""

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

    def pool(self, window: Window) -> Window:
        """Each step's batches from all ranks, as one. All bring windows of as many steps."""
        if self.size == 1:
            return window
        used = np.sort(window.order)
        ours = dataclasses.replace(
            window, parts=[window.gather(used, is_hot=False)], order=used.searchsorted(window.order), tell=tell_nobody
        )
        by_rank = join(self.gather(ours))
        starts = by_rank.bounds[:-1].reshape(self.size, -1).T
        sizes = np.diff(by_rank.bounds).reshape(self.size, -1).T
        order = by_rank.order[ranges(starts.ravel(), sizes.ravel())]
        return dataclasses.replace(window, parts=by_rank.parts, order=order, bounds=bounds_of(sizes.sum(axis=1)))

    def exchange(self, dense: Tensor, own_lookups: Tensor, all_lookups: Tensor) -> None:
        """Sum the MLPs' gradients, and share those of the batch's lookups. No other row's are sent."""
        with _talking():
            dist.all_reduce(dense)
            dist.all_gather(list(all_lookups.chunk(self.size)), own_lookups)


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
    yield Ranks(dist.get_rank(), dist.get_world_size(), hosts)
    # Not after a failure: that would wait for ranks which are waiting for us.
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
