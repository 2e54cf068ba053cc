"""The processes of a data-parallel run, for `fit` and for a layer in a user's own loop alike.

Each rank reads, skips and packs its own samples. All apply the same updates, so they compute what one process would on
the joined batches. Every method of `Ranks` is a collective: all ranks must call it, in the same order and from one
thread. With one process each is a no-op.
"""

import contextlib
import datetime
import functools
import os
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import is_out_of_memory
from hotset.trainer.errors import RunError
from hotset.trainer.host import recycled

T = TypeVar("T")
ProcessGroup = Any
"""torch's, which a build without `torch.distributed` lacks."""

_TIMEOUT = datetime.timedelta(minutes=30)  # the others wait while one writes a checkpoint to a slow disk


class Ranks:
    """Tensors go through `group`. Arrays go through gloo, so that they do not queue behind a GPU's work."""

    def __init__(self, group: ProcessGroup | None = None) -> None:
        # Only torch holds the groups. One that outlives `destroy_process_group` can abort the process as it exits.
        self._group = None if group is None else weakref.ref(group)
        self.rank = 0 if group is None else dist.get_rank(group)
        self.size = 1 if group is None else dist.get_world_size(group)

    @property
    def group(self) -> ProcessGroup | None:
        return self._group and self._group()

    @functools.cached_property
    def for_thread(self) -> "Ranks":
        """The same ranks in a group of their own, for a second thread, which keeps no order with the first."""
        return self if self.size == 1 else Ranks(self._new_gloo_group())

    def all_gather_object(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            with _talking():
                dist.all_gather_object(values, value, group=self._host_group)
        return values

    def all_gather(self, values: NDArray[Any]) -> NDArray[Any]:
        """[ranks, ...]: each one's array, all of one shape."""
        if self.size == 1:
            return values[None]
        return _all_gather(torch.from_numpy(np.ascontiguousarray(values)), self._host_group).numpy()

    def concatenate(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each one's array, of any length."""
        if self.size == 1:
            return values
        lengths = self.all_gather(np.array([len(values)]))[:, 0]
        everyone = self.all_gather(np.pad(values, (0, lengths.max() - len(values))))
        return np.concatenate([theirs[:length] for theirs, length in zip(everyone, lengths, strict=True)])

    def first_difference(self, facts: dict[str, object]) -> str | None:
        """In words, a fact that is not the same on all ranks. Where there is none, only a checksum is sent."""
        if not np.ptp(self.all_gather(np.array([zlib.crc32(repr(facts).encode())]))):
            return None
        everyone = self.all_gather_object(facts)
        by_name = {name: [theirs[name] for theirs in everyone] for name in facts}
        return next(f"{name} is {found}" for name, found in by_name.items() if len(set(map(repr, found))) > 1)

    def barrier(self) -> None:
        self.total(0)

    def total(self, count: int) -> int:
        return int(self.all_gather(np.array([count])).sum())

    def broadcast(self, values: NDArray[Any]) -> None:
        """Overwrite with the first rank's."""
        if self.size > 1:
            with _talking():
                dist.broadcast(torch.from_numpy(values), group=self._host_group, group_src=0)

    def all_to_all(self, values: NDArray[Any], sent: list[int], received: list[int]) -> NDArray[Any]:
        """Deal out `values`, so many to each rank, and return what the ranks have dealt to this one."""
        dealt = recycled((sum(received), *values.shape[1:]), values.dtype)
        with _talking():
            dist.all_to_all_single(torch.from_numpy(dealt), torch.from_numpy(values), received, sent, self._host_group)
        return dealt

    def all_gather_tensor(self, values: Tensor) -> Tensor:
        """[ranks, ...], on each rank's device."""
        return _all_gather(values, self.group)

    def all_reduce(self, values: Tensor) -> None:
        """Their sum, in place and on each rank's device."""
        if self.size > 1:
            with _talking():
                dist.all_reduce(values, group=self.group)

    @contextlib.contextmanager
    def averaging(self, values: Tensor) -> Iterator[None]:
        """Their mean is in place by the end of the block, and on its way meanwhile."""
        if self.size == 1:
            yield
            return
        with _talking():
            exchange = dist.all_reduce(values.div_(self.size), group=self.group, async_op=True)
        yield
        with _talking():
            exchange.wait()

    @property
    def _host_group(self) -> ProcessGroup:
        return self.group if dist.get_backend(self.group) == "gloo" else self._beside_nccl.group

    @functools.cached_property
    def _beside_nccl(self) -> "Ranks":
        return Ranks(self._new_gloo_group())

    def _new_gloo_group(self) -> ProcessGroup:
        members = dist.get_process_group_ranks(self.group)
        is_subgroup = self.size < dist.get_world_size()
        with _talking():
            return dist.new_group(members, _TIMEOUT, "gloo", use_local_synchronization=is_subgroup)


def _all_gather(values: Tensor, group: ProcessGroup) -> Tensor:
    everyone = values.new_empty(dist.get_world_size(group), *values.shape)
    if values.numel():
        with _talking():
            dist.all_gather(list(everyone), values, group=group)
    return everyone


def world() -> ProcessGroup | None:
    """All processes, once torch.distributed has been set up."""
    return dist.group.WORLD if dist.is_available() and dist.is_initialized() else None


def world_size() -> int:
    """Before that too, as torchrun gives it."""
    return dist.get_world_size() if world() else int(os.environ.get("WORLD_SIZE", "1"))


def local_rank() -> int | None:
    """This process's number on its machine, under torchrun."""
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """All processes. torch.distributed is set up for the while, unless the caller has done so."""
    is_ours = world_size() > 1 and not world()
    if is_ours:
        with _talking():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    yield Ranks(world())
    if is_ours:  # not after a failure: that would wait for ranks which are waiting for us
        dist.destroy_process_group()


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):  # this rank's own fault, which `device.selected` explains
            raise
        cause = str(error).partition("\n")[0]
        raise RunError(f"The other ranks cannot be reached; most likely one has failed. ({cause})") from error
