"""One run of a command: an executor, a scratch folder and the dataset being built, for stages to work with."""

import contextlib
import errno
import math
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from hotset.pipeline.runtime import output, resources
from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.resources import Geometry, Resources
from hotset.pipeline.runtime.tasks import Executor, Stage, load_receipt, save_receipt
from hotset.pipeline.runtime.threads import Threads
from hotset.pipeline.runtime.versions import versions
from hotset.pipeline.settings import fingerprint
from hotset.pipeline.units import format_bytes
from hotset.schemas import storage
from hotset.schemas.errors import DatasetError, HotsetError, SettingsError
from hotset.schemas.manifest import Manifest

Context = TypeVar("Context")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Runner:
    """Runs stages. Without a `scratch` folder it keeps no receipts."""

    scratch: str | None = None

    def __init__(self, options: Resources) -> None:
        self.options = options
        self.progress = Progress(shown=options.progress)
        self.executor: Executor = Threads(max(options.threads(), 1), self.progress)

    def map(
        self,
        name: str,
        function: Callable[[Context, Task], Result],
        context: Context,
        tasks: Sequence[Task],
        *,
        weights: Sequence[int] | None = None,
        unit: str = "",
        scratch: str | None = None,
    ) -> list[Result]:
        """`function(context, task)` for each task. Only stages with a `unit` for their weights leave a line."""
        sizes = [1] * len(tasks) if weights is None else [int(weight) for weight in weights]
        receipts = self.scratch and f"{scratch or self.scratch}/{name}"
        root = f"{name.replace(' ', '_')}-{uuid.uuid4().hex}"
        graph: dict[Any, Any] = {root: Stage(name, function, context, tasks, receipts, self.executor.report)}
        # Dask starts on the greatest keys. Large tasks go first, and those of like size in order.
        keys = [
            (root, f"{int(math.log(size + 1, 4)):02d}-{len(sizes) - n:09d}") for n, size in enumerate(sizes)
        ]
        graph |= {key: (Stage.run, root, index) for index, key in enumerate(keys)}
        self.progress.start(name, sizes, unit)
        results = list(self.executor.compute(graph, keys)) if tasks else []
        self.progress.finish()
        pa.default_memory_pool().release_unused()
        return results


class Run(Runner):
    """Stages write to `dataset` and `scratch`. What is in `log_scratch` depends on the inputs alone."""

    scratch: str

    def __init__(self, options: Resources, out: str, identity: str, log_identity: str) -> None:
        super().__init__(options)
        self.out, self.identity = out, identity
        self.geometry = resources.GEOMETRY
        self.finished: Manifest | None = None
        self.scratch_root = _scratch_root(options, out)
        log_name = f"run-{fingerprint(log_identity, versions())}"
        self.name = f"run-{fingerprint(identity, log_name)}"
        self.log_scratch = f"{self.scratch_root}/{log_name}"
        self.scratch = f"{self.log_scratch}/{self.name}"
        self.dataset = f"{output.work_folder(out)}/{self.name}" if storage.is_local(out) else out
        self._thread_bytes = (options.memory_bytes - resources.PROCESS_BYTES) // self.executor.threads

    def prepare(self, reads: Sequence[str]) -> None:
        local = storage.is_local(self.out)
        output.keep_only(self.scratch_root, os.path.basename(self.log_scratch))
        output.keep_only(self.log_scratch, self.name)
        output.keep_only(output.work_folder(self.out), self.name)
        if local and not os.path.exists(self.dataset):
            storage.remove_folder(self.scratch)  # its receipts vouch for files that are gone
            os.mkdir(self.dataset)
        if self.options.scheduler:
            from hotset.pipeline.runtime.cluster import Cluster  # slow to import

            self.executor = cluster = Cluster(self.options.scheduler, self.progress)
            cluster.check_sees([self.scratch, self.dataset] if local else [self.scratch], reads)
            limits = [
                cluster.thread_memory,
                self.options.memory and self.options.memory_bytes // cluster.threads,
            ]
            self._thread_bytes = min(
                (int(limit) for limit in limits if limit), default=resources.THREAD_BYTES
            )
            self._fit_cluster()

    def size_up(self, *, cells: int, scratch_bytes: int, dataset_bytes: int) -> None:
        """Settle the geometry, which then holds until the run is finished, and check the disk."""
        location = f"{self.log_scratch}/geometry.json"
        self.geometry = load_receipt(location, Geometry) or self.geometry.scaled(cells, self._thread_bytes)
        if self.options.scheduler:
            self._fit_cluster()
        elif threads := self.options.threads(self.geometry.scale):
            self.executor.threads = threads
        else:
            raise self._too_small(resources.PROCESS_BYTES, "--memory")
        save_receipt(location, self.geometry)
        self.progress.note(
            f"Working with {self.executor.threads} thread{'s' * (self.executor.threads > 1)}. Expect about "
            f"{format_bytes(scratch_bytes)} of scratch files and a dataset of {format_bytes(dataset_bytes)}."
        )
        for warning in resources.check_disk({self.scratch_root: scratch_bytes, self.dataset: dataset_bytes}):
            self.progress.note(warning)

    def discard(self, *stages: str) -> None:
        """Free the disk of stages whose readers have all finished. The receipts stay, so none runs again."""
        for stage in stages:
            storage.remove_folder(f"{self.scratch}/{stage}.spills")

    def claim(self) -> None:
        """Call before the first write to `dataset`."""
        if not storage.is_local(self.out):
            output.claim(self.out, self.identity)

    def publish(self, manifest: Manifest) -> Manifest:
        try:
            output.seal(self.dataset, manifest)
        except DatasetError:
            storage.remove_folder(self.scratch)  # its receipts vouch for files that are gone
            raise
        if storage.is_local(self.out):
            output.swap(self.dataset, self.out)
        self.clean_up()
        return manifest

    @property
    def has_work(self) -> bool:
        """Whether anything is worth keeping for the next attempt."""
        files = [*storage.list_files(self.scratch_root), *storage.list_files(self.dataset)]
        return any(name.endswith((".spill", ".parquet")) for name in files)

    def clean_up(self) -> None:
        output.keep_only(output.work_folder(self.out), "")
        if storage.is_local(self.scratch_root):
            output.keep_only(self.scratch_root, "")
        else:
            storage.remove_folder(self.scratch_root)

    def _fit_cluster(self) -> None:
        if self._thread_bytes < resources.THREAD_BYTES * self.geometry.scale:
            raise self._too_small(0, "each worker thread's share of memory")

    def _too_small(self, overhead: int, what: str) -> SettingsError:
        need = f"{(overhead + resources.THREAD_BYTES * self.geometry.scale) >> 20}MiB"
        why = f" to go on with the work in {self.scratch_root}" if self.geometry.scale > 1 else ""
        return SettingsError(f"Too little memory: {what} must be at least {need}{why}.")


@contextlib.contextmanager
def start_run(
    out: storage.PathLike,
    options: Resources,
    *,
    identity: str,
    log_identity: str,
    reads: Sequence[str],
    overwrite: bool,
) -> Iterator[Run]:
    """Lock the output and set up. If the dataset asked for is already there, it is the run's `finished`."""
    if not os.fspath(out):
        raise SettingsError("--out is empty.")
    out = storage.locate(out)
    run = Run(options, storage.resolve(out), identity, log_identity)
    with _plain_failures(out), contextlib.ExitStack() as stack:
        if storage.is_local(out):
            output.check_replaceable(run.out)
            stack.enter_context(output.locked(output.work_folder(run.out), out))
            output.finish_swap(run.out)
        run.finished = output.finished_dataset(run.out, identity, overwrite=overwrite)
        if storage.is_local(run.scratch_root):
            stack.enter_context(output.locked(run.scratch_root, out))
        if run.finished:
            run.progress.note(f"{out} is up to date.")
            run.clean_up()
            yield run
            return
        try:
            run.prepare(reads)
            yield run
        except HotsetError:
            if not run.has_work:
                run.clean_up()
            raise
        except KeyboardInterrupt:
            run.progress.note("Stopped. Finished work is kept, and the same command goes on from it.")
            raise
        finally:
            run.executor.close()


def _scratch_root(options: Resources, out: str) -> str:
    own = f"hotset-{fingerprint(out)[:16]}"
    if options.scratch is not None:
        scratch = storage.locate(options.scratch)
        if f"{scratch}/".startswith(f"{out}/"):
            raise SettingsError(f"--scratch {scratch} is inside --out. Put it elsewhere.")
        return f"{scratch}/{own}"
    if storage.is_local(out):
        return f"{output.work_folder(out)}/scratch"
    if not options.scheduler:
        return f"{tempfile.gettempdir()}/{own}"
    if out.count("/") < 3:
        raise SettingsError(f"There is no place beside {out} for scratch files. Name one with --scratch.")
    return output.work_folder(out)


@contextlib.contextmanager
def _plain_failures(out: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (
            "The disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "A file operation failed"
        )
        way_out = "Finished work is kept: mend that, and run the same command again."
        raise HotsetError(f"{cause} in the run for {out}: {error}. {way_out}") from error
