"""The host's threads, for loops that let go of the GIL; and its memory, for arrays that come and go."""

import functools
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

T = TypeVar("T")

_MOST_THREADS = 8
_LEAST_SHARE = 1 << 14
"""A thread with fewer items than this would not earn its waking."""


def recycled(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """`np.empty`, from Arrow's pool. NumPy hands large arrays back to the system, which must then clear new ones."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.allocate_buffer(size), dtype).reshape(shape)


def threads() -> int:
    """PyArrow's count, which follows OMP_NUM_THREADS and so leaves each rank its share of the cores."""
    return int(min(pa.cpu_count(), _MOST_THREADS))


def spread(work: Callable[[slice], T], items: int) -> list[T]:
    """Call `work` on disjoint slices that cover `items`, at the same time. The caller's thread takes one."""
    shares = max(min(threads(), items // _LEAST_SHARE), 1)
    cuts = [items * share // shares for share in range(shares + 1)]
    ours, *others = itertools.starmap(slice, itertools.pairwise(cuts))
    jobs = [_pool().submit(work, share) for share in others]
    return [work(ours), *(job.result() for job in jobs)]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, "hotset-host")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads
