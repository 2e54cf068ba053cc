"""What a run tells: progress on standard error, and in its folder log.jsonl, metrics.json and any charts."""

import contextlib
import importlib.util
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBar

from hotset.schemas import storage
from hotset.schemas.errors import printable
from hotset.trainer.data.order import Position
from hotset.trainer.errors import RunError, SlowPathWarning, writing
from hotset.trainer.progress import Progress

LOG = "log.jsonl"
METRICS = "metrics.json"
NEW_LOG = "log.new.jsonl"
"""The log of an --overwrite until its first checkpoint. Until then the run before it stays whole."""
_CHARTS = "tensorboard"
_CHARTED = ("loss", "validation_loss", "validation_auc", "samples_per_second", "samples_skipped")


def first_event(path: Path) -> dict[str, Any] | None:
    """The `start` event of a log, if it is one of ours."""
    try:
        with path.open("rb") as file:
            event = json.loads(file.readline())
    except (OSError, ValueError):
        return None
    return event if isinstance(event, dict) and event.get("event") == "start" and "settings" in event else None


class Log:
    """With no folder it writes and says nothing, which suits every rank but the first."""

    def __init__(self, run: Path | None, *, progress: bool, tensorboard: bool) -> None:
        if tensorboard and importlib.util.find_spec("tensorboard") is None:
            raise RunError(
                "--tensorboard needs tensorboard, which is not installed. Install hotset with its [tensorboard] "
                'extra: pip install ".[tensorboard]" in a checkout.'
            )
        self.notes: list[str] = []
        self._run = run
        self._tensorboard = tensorboard
        self._charts: Any = None
        self._file = LOG
        self._next_update = 0.0
        self._console = Console(stderr=True, quiet=not (progress and run), highlight=False, soft_wrap=True)
        self._bar = ProgressBar(
            *(TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )

    def start(self, *, afresh: bool, replaces_a_run: bool, **fields: Any) -> None:
        if not self._run:
            return
        self._file = NEW_LOG if replaces_a_run else LOG
        with writing(self._run):
            (self._run / NEW_LOG).unlink(missing_ok=True)
            if not replaces_a_run:
                (self._run / METRICS).unlink(missing_ok=True)
            if afresh:  # whole or not at all, since the first line is how a later run knows the folder for ours
                storage.write(str(self._run / self._file), _line("start", fields).encode())
        if not afresh:
            self.event("start", **fields)

    @contextlib.contextmanager
    def training(self, position: Position, epochs: int, epoch_steps: int, thresholds: list[Any]) -> Iterator[None]:
        """`position` is the run's own, which moves on. `thresholds` are those that were logged before a resume."""
        self._thresholds_logged = len(thresholds)
        self._position = position
        self._epochs = epochs
        self._epoch_steps = epoch_steps
        self._task = self._bar.add_task("training", total=epochs * epoch_steps, completed=self._steps_done)
        with contextlib.ExitStack() as stack:
            if self._run and self._tensorboard:
                from torch.utils.tensorboard.writer import SummaryWriter

                first_step = self._steps_done + 1  # what an earlier run charted from here on is hidden
                with writing(self._run / _CHARTS):
                    self._charts = stack.enter_context(SummaryWriter(self._run / _CHARTS, purge_step=first_step))
            if not self._bar.disable:
                stack.enter_context(self._bar)
            yield

    @contextlib.contextmanager
    def noting_slow_paths(self) -> Iterator[None]:
        """Each SlowPathWarning becomes a note."""
        show_warning = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *more: Any, **options: Any) -> None:
            if category is not SlowPathWarning:
                show_warning(message, category, *more, **options)
            elif str(message) not in self.notes:
                self.note(str(message))

        with warnings.catch_warnings(action="always", category=SlowPathWarning):
            warnings.showwarning = show
            yield

    def advance(self) -> None:
        if time.monotonic() > self._next_update:
            self._bar.update(self._task, completed=self._steps_done)
            self._next_update = time.monotonic() + 0.2

    def say(self, line: str) -> None:
        self._console.print(printable(line), markup=False)

    def note(self, text: str) -> None:
        """Something that the user did not ask for, and should know."""
        self.notes.append(text)
        self.say(f"Note: {text}")

    def event(self, event: str, **fields: Any) -> None:
        if self._run:
            with writing(self._run / self._file), (self._run / self._file).open("a") as file:
                file.write(_line(event, fields))

    def thresholds(self, history: list[dict[str, Any]]) -> None:
        """Log those of a skipper's history that are new."""
        for entry in history[self._thresholds_logged :]:
            self.event("threshold", **entry)
        self._thresholds_logged = len(history)

    def check(self, progress: Progress, scores: dict[str, float | None], *, with_phase: bool) -> None:
        position = progress.position
        phase = {"phase": position.phase, "rate_percent": position.rate_percent} if with_phase else {}
        fields = {
            "epoch": position.epoch,
            "step": position.step,
            **scores,
            "samples_trained": progress.samples_trained,
            "samples_skipped": progress.samples_skipped,
            "samples_per_second": progress.samples_per_second,
        }
        self.event("check", **fields, **phase)
        if self._charts:
            for name in _CHARTED:
                if fields[name] is not None:
                    self._charts.add_scalar(name, fields[name], self._steps_done)
            self._charts.flush()

    def say_check(self, progress: Progress, scores: dict[str, float | None]) -> None:
        position = progress.position
        rate = progress.samples_per_second
        seconds_left = progress.training_seconds * (self._epochs * self._epoch_steps / self._steps_done - 1)
        told = [f"{name.replace('_', ' ')} {score:.4f}" for name, score in scores.items() if score is not None]
        self.say(
            f"epoch {position.epoch + 1}/{self._epochs} {position.step / self._epoch_steps:4.0%}  {'  '.join(told)}  "
            f"{rate:,.0f} samples/s  {progress.samples_skipped:,} skipped  {seconds_left:,.0f} s left"
        )

    def saved(self, position: Position) -> None:
        """A checkpoint has been written. An --overwrite's first one ends the run before it."""
        if self._run and self._file == NEW_LOG:
            with writing(self._run):
                (self._run / METRICS).unlink(missing_ok=True)
                (self._run / NEW_LOG).replace(self._run / LOG)
            self._file = LOG
        self.event("checkpoint", epoch=position.epoch, step=position.step)

    def end(self, metrics: dict[str, Any]) -> None:
        self.event("end", **{name: metrics[name] for name in ("samples_trained", "validation", "test")})
        if self._run:
            with writing(self._run / METRICS):
                storage.write(str(self._run / METRICS), json.dumps(metrics, indent=1).encode() + b"\n")

    @property
    def _steps_done(self) -> int:
        """Of all epochs."""
        return self._position.epoch * self._epoch_steps + self._position.step


def _line(event: str, fields: dict[str, Any]) -> str:
    return json.dumps({"event": event, "time": round(time.time(), 3), **fields}) + "\n"
