"""The device that a run is on: choosing it, its memory, and the precision of its matrix products."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.errors import RunError
from hotset.trainer.intrinsics import LINE_BYTES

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


def synchronize(device: torch.device) -> None:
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


def send(values: NDArray[Any], device: torch.device) -> Tensor:
    """Copy a small array to the device. A blocking copy would first wait for all the work that is queued there."""
    return torch.from_numpy(values).to(device, non_blocking=True)


def current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current GPU, wherever its tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


@contextlib.contextmanager
def seeded(device: torch.device, *seed: int) -> Iterator[None]:
    """The device's own generator, which a CUDA graph follows, starts anew. It is put back afterwards."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    before = generator.get_state()
    generator.manual_seed(int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]))
    try:
        yield
    finally:
        generator.set_state(before)


def set_for_thread(device: torch.device) -> None:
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
