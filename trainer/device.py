"""All that differs between a GPU and the CPU: streams, pinned memory, graphs and memory limits.

With the CPU as the device every transfer is a plain copy, so the callers run the same logic on both.
"""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from hotset.trainer.errors import RunError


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
        return torch.device("cpu")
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


@contextlib.contextmanager
def selected(device: torch.device, precision: str) -> Iterator[None]:
    """Make a GPU the current one, with TF32 matrix products unless fp32 is asked for."""
    if device.type != "cuda":
        yield
        return
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    try:
        with torch.cuda.device(device):
            torch.cuda.reset_peak_memory_stats()
            yield
    except torch.cuda.OutOfMemoryError as error:
        raise RunError(
            f"{device} ran out of memory. Lower --batch-size or --staging-rows, or shrink the hot set with "
            f"`hotset rebudget`. ({str(error).splitlines()[0]})"
        ) from error
    finally:
        torch.set_float32_matmul_precision(before)


def capture(device: torch.device, *pieces: Callable[[], None]) -> Callable[[], None]:
    """One call that runs all `pieces`: on a GPU, as a CUDA graph.

    They must work on tensors that stay in place. They are run a few times first, which must do no harm.
    """

    def run() -> None:
        for piece in pieces:
            piece()

    if device.type != "cuda":
        return run
    side, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(side):
        for _ in range(3):  # libraries set themselves up on first use, which a graph cannot hold
            run()
    torch.cuda.current_stream(device).wait_stream(side)
    # NCCL's watchdog thread polls events, which would abort a capture in the default mode.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        run()
    return graph.replay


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
            return torch.empty(shape, dtype=dtype)
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)

    def upload(self, tensor: Tensor, purpose: str) -> Transfer:
        """The caller must leave `tensor` unchanged from here on."""
        self.count(tensor, purpose)
        if self._side is None:
            return Transfer(tensor)
        with torch.cuda.stream(self._side):
            return Transfer(tensor.to(self.device, non_blocking=True), self._side.record_event())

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
