"""Runs a stage: its tasks become a Dask graph, which an executor computes."""

import math
import posixpath
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.receipts import Receipt
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.runtime.spill import LostSpill, Spills, spill_folder
from hotset.pipeline.runtime.tasks import Executor, Stage
from hotset.pipeline.runtime.threads import Threads
from hotset.pipeline.settings import fingerprint
from hotset.schemas import storage

Record = TypeVar("Record")
Task = TypeVar("Task")
Result = TypeVar("Result")

_DISCARDED = ".discarded"


class Runner:
    """Without a `scratch` folder it keeps no receipts.

    `basis` is a digest of all work so far. Should a task that is done again give other files than before, as a log
    cut into other chunks would, no later receipt holds.
    """

    scratch: str | None = None

    def __init__(self, options: Resources) -> None:
        self.options = options
        self.progress = Progress(shown=options.progress)
        self.executor: Executor = Threads(max(options.threads(), 1), self.progress)
        self.basis = ""
        self._makers: dict[str, tuple[Stage, list[int]]] = {}
        self._remover = ThreadPoolExecutor(1, thread_name_prefix="hotset")
        self._removals: list[Future[None]] = []

    def map(
        self,
        name: str,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        *,
        weights: Sequence[int] | None = None,
        unit: str = "",
        receipts: Sequence[str] | None = None,
    ) -> list[Result]:
        """`function(task)` for each task. Only a stage with a `unit` for its weights leaves a line.

        The function is one of a module, or a `partial` of one. Its result is restored from a receipt by its annotation.
        Tasks that are given `receipts` must depend on nothing but what those locations are named for.
        """
        sizes = [1] * len(tasks) if weights is None else [int(weight) for weight in weights]
        stage = Stage(name, function, tasks, receipts, self.executor.report)
        if self.scratch and receipts is None:
            receipts = [f"{self.scratch}/{name}/{index}.json" for index in range(len(tasks))]
            stage = replace(stage, receipts=receipts, basis=self.basis)
            folder = spill_folder(self.scratch, name)
            self._makers[folder] = (stage, sizes)
            if storage.exists(folder + _DISCARDED):
                storage.remove_folder(folder)  # what a kill left of them would go unchecked
                stage = replace(stage, discarded=True)
        try:
            done = self._complete(stage, sizes, unit)
        finally:
            self.finish_discarding()
        self.basis = fingerprint(self.basis, [receipt.checksum for receipt in done])
        return [receipt.result for receipt in done]

    def spills(self, stage: str, kind: type[Record]) -> Spills[Record]:
        """Where the tasks of the `map` of this name put their files."""
        assert self.scratch
        return Spills(self.scratch, stage, kind)

    def discard(self, *finished: Spills[Any]) -> None:
        """Free the disk of spills whose readers have all finished. They are made anew if one of those runs again."""
        for spills in finished:
            storage.write(spills.folder + _DISCARDED, b"")
            self._removals.append(self._remover.submit(storage.remove_folder, spills.folder))

    def finish_discarding(self) -> None:
        """Files are removed beside the next stage, since that mostly waits for the disk."""
        while self._removals:
            self._removals.pop().result()

    def _complete(self, stage: Stage, sizes: list[int], unit: str) -> Sequence[Receipt[Any]]:
        """A task that is done again may miss spills that were discarded. Their stage then makes them anew."""
        remade = set()
        while True:
            try:
                return self._compute(stage, sizes, unit)
            except LostSpill as lost:
                folder = posixpath.dirname(lost.location)
                if folder in remade or folder not in self._makers:
                    raise
            self.finish_discarding()
            maker, maker_sizes = self._makers[folder]
            storage.remove_file(folder + _DISCARDED)
            self._complete(maker, maker_sizes, "")
            remade.add(folder)

    def _compute(self, stage: Stage, sizes: list[int], unit: str) -> Sequence[Receipt[Any]]:
        root = f"{stage.name.replace(' ', '_')}-{uuid.uuid4().hex}"
        graph: dict[Any, Any] = {root: stage}
        # Dask's threads start on the greatest keys. Large tasks go first, and those of like size in order.
        keys = [(root, f"{int(math.log(size + 1, 4)):02d}-{len(sizes) - n:09d}") for n, size in enumerate(sizes)]
        graph |= {key: (Stage.run, root, index) for index, key in enumerate(keys)}
        with self.progress.following(stage.name, sizes, unit):
            done = self.executor.compute(graph, keys) if keys else []
        pa.default_memory_pool().release_unused()
        return done
