"""All that differs between a GPU and the CPU: streams, pinned memory, graphs and memory limits.

With the CPU as the device every transfer is a plain copy, so the callers run the same logic on both.
"""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from hotset.trainer.errors import RunError
from hotset.trainer.intrinsics import LINE_BYTES
from hotset.trainer.memory import recycled

T = TypeVar("T")

HOST = torch.device("cpu")


def choose(name: str | torch.device, local_rank: int | None = None) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise RunError(f"--device is {str(name)!r}, but must be auto, cpu, cuda or cuda:N.")
    if device.type == "cpu":
        return HOST
    if not torch.cuda.is_available():
        raise RunError(f"--device {name} needs a GPU, and torch {torch.__version__} finds none. Use --device cpu.")
    index: int | None = device.index
    if index is None:
        index = torch.cuda.current_device() if local_rank is None else local_rank
    if index >= torch.cuda.device_count():
        raise RunError(f"There is no cuda:{index}: this machine has {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", index)


def free_bytes(device: torch.device) -> int | None:
    """Memory that tensors can still take, where that is known."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    with contextlib.suppress(OSError, IndexError), open("/proc/meminfo") as report:
        return int(report.read().split("MemAvailable:")[1].split()[0]) * 1024
    return None


def peak_bytes(device: torch.device) -> int | None:
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None


def finish(device: torch.device) -> None:
    """Wait for queued work, so that a clock can be read."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """For large tensors. On the host NumPy allocates, since it asks for huge pages and leaves them untouched."""
    if device.type == "cuda" or 0 in shape:
        return torch.zeros(shape, dtype=dtype, device=device)
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + LINE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % LINE_BYTES :][:size]
    return torch.from_numpy(aligned).view(dtype).view(shape)


def current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current GPU, wherever its tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def adopt(device: torch.device) -> None:
    """A new thread starts on GPU 0, and would open a context there. This makes `device` its own for good."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def is_out_of_memory(error: BaseException) -> bool:
    """Only the GPU's allocator has an error of its own. The CPU's, pinned memory and NCCL say it in words."""
    words = ("out of memory", "can't allocate memory")
    in_words = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in words)
    return in_words or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)


@contextlib.contextmanager
def selected(device: torch.device, precision: str) -> Iterator[None]:
    """Make a GPU the current one, with TF32 matrix products unless fp32 is asked for. Explains a lack of memory."""
    try:
        with contextlib.ExitStack() as stack:
            if device.type == "cuda":
                stack.enter_context(_matmul_precision("highest" if precision == "fp32" else "high"))
                stack.enter_context(torch.cuda.device(device))
                torch.cuda.reset_peak_memory_stats()
            yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise RunError(
            f"Training on {device} ran out of memory. Lower --batch-size or --staging-rows, or shrink the hot set "
            f"with `hotset rebudget`. ({cause})"
        ) from error


@contextlib.contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    """Since torch 2.9 backends have settings of their own, and the older getter raises if they disagree with it.

    The older setter sets them all, and is what torch.compile reads. So it is the one to use, and both are put back.
    """
    backends: list[Any] = []
    if hasattr(torch.backends, "fp32_precision"):
        backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    settings = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
        for backend, setting in zip(backends, settings, strict=True):
            backend.fp32_precision = "none"  # it may have had its value from torch.backends
            if backend.fp32_precision != setting:
                backend.fp32_precision = setting


def capture(device: torch.device, work: Callable[[], T]) -> Callable[[], T]:
    """A call that does `work`: on a GPU, as a CUDA graph, which returns the same tensors each time.

    It must read tensors that stay in place. It is run a few times first, which must do no harm.
    """
    if device.type != "cuda":
        work()  # so that compiling, and its errors, come before the first step here too
        return work
    side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(side):
        for _ in range(3):  # libraries set themselves up on first use, which a graph cannot hold
            work()
    torch.cuda.current_stream(device).wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # NCCL's watchdog thread polls events, which would abort a capture in the default mode.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        result = work()
    return _Replay(graph, work, result)


@dataclass(frozen=True)
class _Replay:
    graph: torch.cuda.CUDAGraph
    work: Callable[[], Any]
    """A graph holds addresses, and does not keep the tensors alive. This does."""
    result: Any

    def __call__(self) -> Any:
        self.graph.replay()
        return self.result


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
        self._side = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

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
