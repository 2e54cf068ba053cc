"""A run's folder before training starts: whether this run may have it, and what in it there is to resume."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotset.schemas.outputs import locked
from hotset.trainer.checkpoint.files import remove_unlisted
from hotset.trainer.checkpoint.index import INDEX, Checkpoint, read_index
from hotset.trainer.errors import RunError, writing
from hotset.trainer.log import LOG, METRICS, NEW_LOG, Log, first_event

_LOCK = ".hotset-run"


@contextlib.contextmanager
def claimed(run: Path, *, may_hold_a_run: bool) -> Iterator[None]:
    """Hold the folder against other runs. The lock dies with the process, and what a killed run left is removed."""
    found = [name for name in (INDEX, LOG, METRICS) if (run / name).exists()]
    if found and not first_event(run / LOG):
        if INDEX not in found:
            raise RunError(f"{run} has a {found[0]} that hotset did not write. Choose another --out.")
        read_index(run)
    if INDEX in found and not may_hold_a_run:
        raise RunError(f"{run} already holds a run. Pass --resume to go on with it, or --overwrite to start over.")
    with contextlib.ExitStack() as stack:
        with writing(run):
            stack.enter_context(locked(run / _LOCK, run, RunError))
            remove_unlisted(run)
        yield


def checkpoint_to_resume(run: Path, start: dict[str, Any], log: Log) -> Checkpoint | None:
    """`start` is what the log would say of this run, by which it knows an --overwrite of its own that was cut off."""
    if not (run / INDEX).exists():
        log.note(f"{run} holds no checkpoint yet, so training starts at the beginning.")
        return None
    if begun := first_event(run / NEW_LOG):
        if all(begun.get(name) == value for name, value in start.items()):
            log.note("The --overwrite with these options left no checkpoint, so it starts at the beginning.")
            return None
        log.note("An --overwrite with other options or data left no checkpoint. This resumes the run before it.")
    return read_index(run)
