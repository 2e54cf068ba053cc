"""The distributed executor: the same graphs on a `dask.distributed` scheduler, over shared storage."""

import functools
import importlib.metadata
import uuid
import warnings
from collections.abc import Sequence
from typing import Any, cast

import distributed
from distributed.comm.core import CommClosedError
from distributed.versions import VersionMismatchWarning

from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.tasks import Reporter
from hotset.pipeline.runtime.versions import versions
from hotset.schemas import storage
from hotset.schemas.errors import HotsetError, SettingsError

CONNECT_SECONDS, WORKER_SECONDS = 5, 15


class Cluster:
    def __init__(self, address: str, progress: Progress) -> None:
        self._address, self._topic = address, f"hotset-{uuid.uuid4().hex}"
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
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        self.threads: int = sum(worker["nthreads"] for worker in workers)
        limits = [worker["memory_limit"] // worker["nthreads"] for worker in workers if worker["memory_limit"]]
        self.thread_memory: int | None = min(limits, default=None)
        self._client.subscribe_topic(self._topic, lambda event: progress.update(*event[1]))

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
        self._client.close()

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
