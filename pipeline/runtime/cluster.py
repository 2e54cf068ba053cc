"""The distributed executor: the same graphs on a `dask.distributed` scheduler, over shared storage."""

import functools
import importlib.metadata
import threading
import uuid
import warnings
from collections.abc import Sequence
from typing import Any, cast

import dask.config
import distributed
from distributed.comm.core import CommClosedError
from distributed.versions import VersionMismatchWarning

from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.resources import PROCESS_BYTES
from hotset.pipeline.runtime.tasks import Reporter
from hotset.pipeline.runtime.versions import versions
from hotset.schemas import storage
from hotset.schemas.errors import HotsetError, SettingsError

CONNECT_SECONDS = 5
WORKER_SECONDS = 15
WATCH_SECONDS = 5.0


class Cluster:
    def __init__(self, address: str, progress: Progress) -> None:
        self._address = address
        self._topic = f"hotset-{uuid.uuid4().hex}"
        self._progress = progress
        self._closed = threading.Event()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", VersionMismatchWarning)  # _check_versions says it plainly
                self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise SettingsError(
                f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
            ) from error
        try:
            self._wait_for_workers()
            self._check_versions()
        except BaseException:
            self.close()
            raise
        workers = self._workers()
        self.threads: int = sum(worker["nthreads"] for worker in workers.values())
        self.thread_memory = self._least_thread_memory(workers)
        self._client.subscribe_topic(self._topic, lambda event: progress.update(*event[1]))
        threading.Thread(target=self._watch_workers, name="hotset-watch", daemon=True).start()

    @property
    def report(self) -> Reporter:
        return functools.partial(_log_progress, self._topic)

    def compute(self, graph: dict[Any, Any], keys: list[Any]) -> Sequence[Any]:
        try:
            return cast(Sequence[Any], self._client.get(graph, keys))
        except distributed.KilledWorker as error:
            raise HotsetError(
                f"A task killed every worker that tried it, probably for lack of memory ({error}). Finished "
                "work is kept: give the workers more memory, and run the same command again."
            ) from error
        except (distributed.client.FutureCancelledError, CommClosedError) as error:
            raise HotsetError(
                f"The scheduler at {self._address} was lost. Finished work is kept: run the same command again."
            ) from error

    def check_sees(self, folders: Sequence[str], files: Sequence[str]) -> None:
        """Every worker must see the files, and the very folders that the client sees."""
        tokens = [f"{folder}/.{self._topic}" for folder in folders]
        try:
            for token in tokens:
                storage.write(token, b"")
            answers = self._client.run(_first_unseen, [*tokens, *files])
        finally:
            for token in tokens:
                storage.remove_file(token)
        for worker, unseen in answers.items():
            if unseen:
                raise SettingsError(
                    f"The worker {worker} cannot see {unseen.removesuffix(f'/.{self._topic}')}. Inputs, scratch "
                    "and output must be on storage that every worker reaches under the same name."
                )

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _workers(self) -> dict[str, Any]:
        return cast(dict[str, Any], self._client.scheduler_info(n_workers=-1)["workers"])

    def _least_thread_memory(self, workers: dict[str, Any]) -> int | None:
        """What a thread may take before its worker stops starting tasks. None if no worker has a limit."""
        pauses = self._client.run(dask.config.get, "distributed.worker.memory.pause")
        shares = [
            (int(worker["memory_limit"] * (pauses.get(address) or 1)) - PROCESS_BYTES) // worker["nthreads"]
            for address, worker in workers.items()
            if worker["memory_limit"]
        ]
        return min(shares, default=None)

    def _watch_workers(self) -> None:
        """A run waits for workers, as a batch queue may bring new ones hours later, but it says that it does."""
        told = ""
        while not self._closed.wait(WATCH_SECONDS):
            try:
                statuses = {worker["status"] for worker in self._workers().values()}
            except Exception:
                continue  # of a scheduler that is lost, `compute` tells
            stall = _stall(statuses, self._address)
            if stall != told:
                self._progress.warn(stall or "A worker is running again.")
            told = stall

    def _wait_for_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise SettingsError(
                f"The scheduler has no workers. Start some with `dask worker {self._address}`."
            ) from None

    def _check_versions(self) -> None:
        """Asks with the standard library alone, so that a worker without hotset can answer too."""
        for name, ours in versions().items():
            answers = self._client.run(importlib.metadata.version, name, on_error="return") if ours else {}
            for worker, theirs in answers.items():
                if theirs != ours:
                    found = f"{name} {theirs}" if isinstance(theirs, str) else f"no {name}"
                    raise SettingsError(
                        f"The worker {worker} has {found}, and this machine has {name} {ours}. Install the "
                        "same versions everywhere."
                    )


def _stall(statuses: set[str], address: str) -> str:
    """Why workers in these states start no task. Empty if one does."""
    if "running" in statuses:
        return ""
    cause = "Every worker is paused for lack of memory" if "paused" in statuses else "All workers are gone"
    return f"{cause}. Waiting for one: start it with `dask worker {address}`, or stop with Ctrl-C and go on later."


def _log_progress(topic: str, *update: object) -> None:
    distributed.get_worker().log_event(topic, update)


def _first_unseen(locations: list[str]) -> str | None:
    for location in locations:
        try:
            if not storage.exists(location):
                return location
        except (OSError, HotsetError) as error:
            return f"{location} ({error})"
    return None
