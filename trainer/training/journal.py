"""What a run tells: progress on standard error, and in its folder log.jsonl, metrics.json and any charts."""

import contextlib
import fcntl
import importlib.util
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hotset.schemas import storage
from hotset.schemas.errors import printable
from hotset.schemas.outputs import check_outside_datasets
from hotset.trainer.embedding.mapped import ColdFolder
from hotset.trainer.errors import RunError
from hotset.trainer.training import checkpoint

LOG = "log.jsonl"
METRICS = "metrics.json"
NEW_LOG = "log.new.jsonl"
"""The log of an --overwrite until its first checkpoint. Until then the run before it stays whole."""
CHARTS = "tensorboard"
_CHARTED = ("loss", "validation_loss", "validation_auc", "samples_per_second", "samples_skipped")
_LOCK = ".hotset-run"


@contextlib.contextmanager
def claimed(run: Path, *, resume: bool, overwrite: bool) -> Iterator[None]:
    """Hold the run's folder against other runs. The lock dies with the process; its file marks the folder."""
    found = [name for name in (checkpoint.INDEX, LOG, METRICS) if (run / name).exists()]
    if found and not (run / _LOCK).exists():
        if checkpoint.INDEX not in found:
            raise RunError(f"{run} has a {found[0]} that hotset did not write. Choose another --out.")
        checkpoint.read_index(run)
    if checkpoint.INDEX in found and not (resume or overwrite):
        raise RunError(f"{run} already holds a run. Pass --resume to go on with it, or --overwrite to start over.")
    with writing(run):
        run.mkdir(parents=True, exist_ok=True)
        lock = (run / _LOCK).open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunError(f"Another run is writing to {run}. Wait for it, or choose another --out.") from None
        yield


def cold_folder(
    path: storage.PathLike | None, id_space: str, rank: int = 0
) -> contextlib.AbstractContextManager[ColdFolder | None]:
    """Hold the folder of --cold-storage, if there is one."""
    if path is None:
        return contextlib.nullcontext()
    folder = checkpoint.local_folder(path)
    check_outside_datasets(path)
    return contextlib.closing(ColdFolder(folder, id_space, rank))


@contextlib.contextmanager
def writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{place} cannot be written: {error.strerror or error}.") from error


def unfinished_overwrite(run: Path) -> dict[str, Any] | None:
    """The `start` event of an --overwrite that never reached a checkpoint."""
    try:
        event = json.loads((run / NEW_LOG).read_bytes().partition(b"\n")[0])
    except (OSError, ValueError):
        return None
    return event if isinstance(event, dict) else None


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise RunError(
            "--tensorboard needs tensorboard, which is not installed. Install hotset with its [tensorboard] extra: "
            'pip install ".[tensorboard]" in a checkout.'
        )


class Journal:
    """With no folder it writes no file, which suits every rank but the first."""

    def __init__(self, run: Path | None, *, progress: bool, tensorboard: bool = False) -> None:
        self.notes: list[str] = []
        self._run = run
        self._tensorboard = tensorboard
        self._charts: Any = None
        self._log = LOG
        self._next_update = 0.0
        self._console = Console(stderr=True, quiet=not (progress and run), highlight=False, soft_wrap=True)
        self._bar = Progress(
            *(TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )

    @contextlib.contextmanager
    def training(self, *, steps: int, done: int, afresh: bool) -> Iterator[None]:
        if self._run:
            with writing(self._run):
                (self._run / NEW_LOG).unlink(missing_ok=True)
                if afresh and (self._run / checkpoint.INDEX).exists():
                    self._log = NEW_LOG
                else:
                    (self._run / METRICS).unlink(missing_ok=True)
                    if afresh:
                        (self._run / LOG).unlink(missing_ok=True)
                checkpoint.sweep(self._run)
        self._task = self._bar.add_task("training", total=steps, completed=done)
        with contextlib.ExitStack() as stack:
            if self._run and self._tensorboard:
                from torch.utils.tensorboard.writer import SummaryWriter

                with writing(self._run / CHARTS):  # `purge_step` hides what an earlier run charted from here on
                    self._charts = stack.enter_context(SummaryWriter(self._run / CHARTS, purge_step=done + 1))
            if not self._bar.disable:
                stack.enter_context(self._bar)
            yield

    def advance(self, done: int) -> None:
        if time.monotonic() > self._next_update:
            self._bar.update(self._task, completed=done)
            self._next_update = time.monotonic() + 0.2

    def say(self, line: str) -> None:
        self._console.print(printable(line), markup=False)

    def note(self, text: str) -> None:
        """Something that the user did not ask for, and should know."""
        self.notes.append(text)
        self.say(f"Note: {text}")

    def log(self, event: str, **fields: Any) -> None:
        if self._run:
            with writing(self._run / self._log), (self._run / self._log).open("a") as file:
                file.write(json.dumps({"event": event, "time": round(time.time(), 3), **fields}) + "\n")

    def check(self, done: int, **fields: Any) -> None:
        """`done` counts the steps of all epochs."""
        self.log("check", **fields)
        if self._charts:
            for name in _CHARTED:
                if fields[name] is not None:
                    self._charts.add_scalar(name, fields[name], done)
            self._charts.flush()

    def saved(self, **position: int) -> None:
        """A checkpoint has been written. An --overwrite's first one ends the run before it."""
        if self._run and self._log == NEW_LOG:
            with writing(self._run):
                (self._run / METRICS).unlink(missing_ok=True)
                (self._run / NEW_LOG).replace(self._run / LOG)
            self._log = LOG
        self.log("checkpoint", **position)

    def conclude(self, metrics: dict[str, Any]) -> None:
        self.log("end", **{name: metrics[name] for name in ("samples_trained", "validation", "test")})
        if self._run:
            with writing(self._run / METRICS):
                storage.write(str(self._run / METRICS), json.dumps(metrics, indent=1).encode() + b"\n")
