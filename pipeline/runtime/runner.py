"""Runs a stage: its tasks become a Dask graph, which an executor computes."""

import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.runtime.tasks import Executor, Stage
from hotset.pipeline.runtime.threads import Threads

Context = TypeVar("Context")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Runner:
    """Without a `scratch` folder it keeps no receipts."""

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
        receipts: Sequence[str] | None = None,
    ) -> list[Result]:
        """`function(context, task)` for each task. Only a stage with a `unit` for its weights leaves a line."""
        sizes = [1] * len(tasks) if weights is None else [int(weight) for weight in weights]
        if self.scratch and receipts is None:
            receipts = [f"{self.scratch}/{name}/{index}.json" for index in range(len(tasks))]
        root = f"{name.replace(' ', '_')}-{uuid.uuid4().hex}"
        graph: dict[Any, Any] = {root: Stage(name, function, context, tasks, receipts, self.executor.report)}
        # Dask's threads start on the greatest keys. Large tasks go first, and those of like size in order.
        keys = [(root, f"{int(math.log(size + 1, 4)):02d}-{len(sizes) - n:09d}") for n, size in enumerate(sizes)]
        graph |= {key: (Stage.run, root, index) for index, key in enumerate(keys)}
        self.progress.start(name, sizes, unit)
        results = list(self.executor.compute(graph, keys)) if tasks else []
        self.progress.finish()
        pa.default_memory_pool().release_unused()
        return results
