"""The local executor: Dask's threaded scheduler. Kernels release the GIL, and no port is opened."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, cast

import dask.threaded

from hotset.pipeline.runtime.progress import Progress


class Threads:
    def __init__(self, threads: int, progress: Progress) -> None:
        self.threads = threads
        self._progress = progress
        self._cancelled = threading.Event()

    def report(self, stage: str, task: int, fraction: float, reused: bool) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self._progress.update(stage, task, fraction, reused)

    def compute(self, graph: dict[Any, Any], keys: list[Any]) -> Sequence[Any]:
        self._cancelled.clear()
        # Leaving the pool waits for its threads, so none still writes once the lock on the output is gone.
        with ThreadPoolExecutor(self.threads, thread_name_prefix="hotset") as pool:
            try:
                return cast(Sequence[Any], dask.threaded.get(graph, keys, pool=pool))
            finally:
                self._cancelled.set()

    def close(self) -> None:
        pass
