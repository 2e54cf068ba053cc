"""Work on a GPU that overlaps or repeats: copies on a side stream, branches, and CUDA graphs.

With the CPU as the device each of them is a plain call, so the callers run the same logic on both.
"""

import contextlib
import gc
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from hotset.trainer.host import recycled

T = TypeVar("T")

_WARM_UP_RUNS = 3
"""Libraries set themselves up on first use, which a graph cannot hold."""


@dataclass(frozen=True)
class Transfer:
    """A copy that may still be under way."""

    _tensor: Tensor
    _done: torch.cuda.Event | None = None

    def result(self) -> Tensor:
        """The copy. For one on a GPU it is the current stream that waits, and not the caller."""
        if self._done is not None and self._tensor.is_cuda:
            stream = torch.cuda.current_stream(self._tensor.device)
            stream.wait_event(self._done)
            self._tensor.record_stream(stream)
        elif self._done is not None:
            self._done.synchronize()
        return self._tensor


class Link:
    """Copies between host and device on a side stream, and counts their bytes by purpose."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.bytes_moved: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._side = _new_stream(device) if device.type == "cuda" else None

    def host_buffer(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Pinned memory. torch recycles it, but not before the copies that use it are done."""
        if self._side is None:
            return torch.from_numpy(recycled(shape, str(dtype).removeprefix("torch.")))
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)

    def upload(self, tensor: Tensor, purpose: str) -> Transfer:
        """The caller must leave `tensor` unchanged from here on."""
        self.count(tensor, purpose)
        if self._side is None:
            return Transfer(tensor)
        with torch.cuda.stream(self._side):
            return Transfer(tensor.to(self.device, non_blocking=True), self._side.record_event())

    def fill(self, target: Tensor, write: Callable[[Tensor], None], purpose: str) -> Transfer:
        """Upload into `target` what `write` puts into host memory. It follows the downloads started so far."""
        self.count(target, purpose)
        if self._side is None:
            write(target)
            return Transfer(target)
        source = self.host_buffer(*target.shape, dtype=target.dtype)
        write(source)
        with torch.cuda.stream(self._side):
            target.copy_(source, non_blocking=True)
        target.record_stream(self._side)
        return Transfer(target, self._side.record_event())

    def download(self, tensor: Tensor, purpose: str) -> Transfer:
        """Starts once the work queued so far is done. `tensor` must stay unchanged until it ends."""
        self.count(tensor, purpose)
        if self._side is None:
            return Transfer(tensor)
        copy = self.host_buffer(*tensor.shape, dtype=tensor.dtype)
        self._side.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._side):
            copy.copy_(tensor, non_blocking=True)
        tensor.record_stream(self._side)
        return Transfer(copy, self._side.record_event())

    def count(self, tensor: Tensor, purpose: str) -> None:
        with self._counting:
            self.bytes_moved[purpose] += tensor.nbytes


class NonFiniteAlarm:
    """Tells the host of a value on the device that is not finite, without waiting. So a GPU's may be told later."""

    def __init__(self, link: Link) -> None:
        self._total = torch.zeros((), dtype=torch.float32, device=link.device)
        self._on_host = link.host_buffer().zero_()

    def watch(self, value: Tensor) -> bool:
        self._on_host.copy_(self._total.add_(value), non_blocking=True)
        if math.isfinite(self._on_host.item()):
            return False
        self._total.zero_()
        return True


class Branches:
    """Streams for work that nothing needs before `join`, so that the rest of a step does not queue behind it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._streams = [_new_stream(device), _new_stream(device)] if device.type == "cuda" else []
        self._depth = 0
        self._unjoined: list[torch.cuda.Stream] = []
        self._in_use: list[Tensor] = []

    @contextlib.contextmanager
    def fork(self, *inputs: Tensor) -> Iterator[None]:
        """What is launched within follows all that was launched before. A branch may fork once more.

        `inputs` are kept until `join`, or the allocator would hand their memory out again while the branch reads it.
        """
        if not self._streams:
            yield
            return
        stream = self._streams[self._depth]
        stream.wait_stream(torch.cuda.current_stream(self._device))
        self._in_use += inputs
        if stream not in self._unjoined:
            self._unjoined.append(stream)
        self._depth += 1
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            self._depth -= 1

    def join(self) -> None:
        for stream in self._unjoined:
            torch.cuda.current_stream(self._device).wait_stream(stream)
        self._unjoined = []
        self._in_use = []


class Graph(Generic[T]):
    """`work`, on inputs of one fixed shape. A GPU replays it as a CUDA graph, which returns the same tensors each time.

    An input with fewer samples is padded with its value of `paddings`. `work` is first run on padding alone, which
    must change nothing.
    """

    def __init__(self, work: Callable[..., T], inputs: Sequence[Tensor], paddings: Sequence[int]) -> None:
        self._work = work  # a graph holds only addresses, so this also keeps its tensors alive
        self._inputs = [tensor.fill_(padding) for tensor, padding in zip(inputs, paddings, strict=True)]
        self._paddings = paddings
        self._graph: torch.cuda.CUDAGraph | None = None
        if inputs[0].is_cuda:
            self._capture(inputs[0].device)
        else:
            work(*inputs)  # so that compiling, and its errors, come before the first step here too

    def __call__(self, *inputs: Tensor) -> T:
        for target, source, padding in zip(self._inputs, inputs, self._paddings, strict=True):
            samples = source.shape[0]
            if samples == target.shape[0]:
                target.copy_(source)
            else:
                target[:samples].copy_(source)
                target[samples:].fill_(padding)
        if self._graph is None:
            return self._work(*self._inputs)
        self._graph.replay()
        return self._result

    def _capture(self, device: torch.device) -> None:
        stream = _new_stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                self._work(*self._inputs)
        torch.cuda.current_stream(device).wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread polls events, which would abort a capture in the default mode.
        with _no_garbage_collection(), torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = self._work(*self._inputs)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """An old graph that is freed during a capture aborts it, and since 2.9 torch does not collect them first."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _new_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
