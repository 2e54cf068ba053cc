"""A stage is a plain function, called once for each task. Bulk data goes through files.

What a task returns is small, and is saved as its receipt. A task with a receipt never runs again, which is
all there is to resuming. Tasks are deterministic and files appear whole, so running one twice is harmless.
"""

import contextvars
import json
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from hotset.schemas import records, storage

Result = TypeVar("Result")
Reporter = Callable[[str, int, float, bool], None]

_advance: contextvars.ContextVar[Callable[[float, bool], None]] = contextvars.ContextVar("advance")


def advance(fraction: float, *, reused: bool = False) -> None:
    """Say how far the current task is. This is also where a cancelled task stops."""
    _advance.get()(min(fraction, 1.0), reused)


def load_receipt(location: str, kind: type[Result]) -> Result | None:
    try:
        return records.restore(kind, json.loads(storage.read(location)))
    except (FileNotFoundError, ValueError):
        return None


def save_receipt(location: str, result: object) -> None:
    storage.write(location, records.dumps(result).encode())


@dataclass(frozen=True)
class Stage:
    name: str
    function: Callable[[Any, Any], Any]
    context: Any
    tasks: Sequence[Any]
    receipts: Sequence[str] | None
    report: Reporter

    def run(self, index: int) -> Any:
        _advance.set(lambda fraction, reused: self.report(self.name, index, fraction, reused))
        advance(0)
        if self.receipts:
            kind = typing.get_type_hints(self.function)["return"]
            if (result := load_receipt(self.receipts[index], kind)) is not None:
                advance(1, reused=True)
                return result
        result = self.function(self.context, self.tasks[index])
        if self.receipts:
            save_receipt(self.receipts[index], result)
        advance(1)
        return result


class Executor(Protocol):
    """Computes a Dask graph. `report` is how its tasks reach the progress display."""

    threads: int

    @property
    def report(self) -> Reporter: ...

    def compute(self, graph: dict[Any, Any], keys: list[Any]) -> Sequence[Any]: ...

    def close(self) -> None: ...
