"""A stage is a plain function, called once for each task. Bulk data goes through files.

What a task returns is small, and is saved in its receipt. A task with a sound receipt never runs again, which is
all there is to resuming. Tasks are deterministic and files appear whole, so running one twice is harmless.
"""

import contextvars
import functools
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from hotset.pipeline.runtime import receipts
from hotset.pipeline.runtime.receipts import Receipt

Result = TypeVar("Result")
Reporter = Callable[[str, int, float, bool], None]


@dataclass(frozen=True)
class _Running:
    """The checksums of a task's files: of those in the receipts of its steps, and of those written since."""

    advance: Callable[[float, bool], None]
    in_steps: dict[str, int] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)


_running: contextvars.ContextVar[_Running] = contextvars.ContextVar("running")


def advance(fraction: float, *, reused: bool = False) -> None:
    """Say how far the current task is. This is also where a cancelled task stops."""
    _running.get().advance(min(fraction, 1.0), reused)


def save_receipt(location: str, result: object) -> None:
    """Keep a step of a long task: its result, and the files written since the step before."""
    task = _running.get()
    receipts.save(location, result, task.written)
    task.in_steps.update(task.written)
    task.written.clear()


def load_receipt(location: str, kind: type[Result]) -> Result | None:
    """The result of a step, if an earlier attempt took it and its files are intact."""
    receipt = receipts.load(location, kind)
    if receipt is None or not _are_intact(receipt.files):
        return None
    _running.get().in_steps.update(receipt.files)
    return receipt.result


def _are_intact(files: dict[str, int]) -> bool:
    for location, checksum in files.items():
        advance(0)
        if not receipts.is_intact(location, checksum):
            return False
    return True


@dataclass(frozen=True)
class Stage:
    """Receipts hold only for the same `basis`. If the stage's files were `discarded`, they need not be there."""

    name: str
    function: Callable[[Any], Any]
    tasks: Sequence[Any]
    receipts: Sequence[str] | None
    report: Reporter
    basis: str = ""
    discarded: bool = False

    @functools.cached_property
    def _result_type(self) -> Any:
        function = self.function.func if isinstance(self.function, functools.partial) else self.function
        return typing.get_type_hints(function)["return"]

    def run(self, index: int) -> Receipt[Any]:
        task = _Running(lambda fraction, reused: self.report(self.name, index, fraction, reused))
        _running.set(task)
        advance(0)
        if self.receipts:
            earlier = receipts.load(self.receipts[index], self._result_type, self.basis)
            if earlier and (self.discarded or _are_intact(earlier.files)):
                advance(1, reused=True)
                return earlier
        with receipts.noting_files(task.written):
            result = self.function(self.tasks[index])
        if self.receipts:
            receipt = receipts.save(self.receipts[index], result, task.in_steps | task.written, self.basis)
        else:
            receipt = Receipt(result, task.written, checksum=0)
        advance(1)
        return receipt


class Executor(Protocol):
    """Computes a Dask graph. `report` is how its tasks reach the progress display."""

    threads: int

    @property
    def report(self) -> Reporter: ...

    def compute(self, graph: dict[Any, Any], keys: list[Any]) -> Sequence[Any]: ...

    def close(self) -> None: ...
