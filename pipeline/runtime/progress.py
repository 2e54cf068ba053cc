"""Progress on standard error: rich's live bar on a terminal, and few lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from dask.utils import format_time

from hotset.pipeline.units import format_bytes
from hotset.schemas.errors import printable

if TYPE_CHECKING:
    import rich.progress

T = TypeVar("T")


class Progress:
    """Follows one stage at a time, whose tasks report from any thread."""

    def __init__(self, *, shown: bool) -> None:
        self._shown = shown
        self._bar = _make_bar() if shown and sys.stderr.isatty() else None
        self._lock = threading.Lock()
        self._stage = ""

    def note(self, message: str) -> None:
        if self._shown:
            self.warn(message)

    def warn(self, message: str) -> None:
        """A note that is printed even where progress is not."""
        if self._bar is None:
            print(printable(message), file=sys.stderr, flush=True)
        else:
            self._bar.console.out(printable(message), highlight=False)

    @contextlib.contextmanager
    def following(self, stage: str, weights: list[int], unit: str) -> Iterator[None]:
        """`weights` is each task's work in `unit`s. A stage without a unit leaves no line behind."""
        with self._lock:
            self._stage = stage
            self._weights = weights
            self._unit = unit
            self._fractions = [0.0] * len(weights)
            self._total = max(sum(weights), 1)
            self._done = 0.0
            self._reused = 0.0
            self._started = time.monotonic()
            self._printed = self._started
            if self._bar is not None:
                self._bar_task = self._bar.add_task(stage, total=self._total, status="")
        try:
            with self._bar or contextlib.nullcontext():
                yield
        finally:
            with self._lock:
                self._stage = ""
                if self._bar is not None:
                    self._bar.remove_task(self._bar_task)
        if unit:
            seconds = time.monotonic() - self._started
            reused = f", {self._reused / self._total:.0%} from an earlier run" if self._reused else ""
            self.note(f"{stage:<11}done in {format_time(seconds)}, {self._rate(seconds)}{reused}")

    def each(self, stage: str, items: Sequence[T]) -> Generator[T, None, None]:
        """Follow a loop in this thread."""
        with self.following(stage, [1] * len(items), ""):
            for index, item in enumerate(items):
                yield item
                self.update(stage, index, 1, reused=False)

    def update(self, stage: str, task: int, fraction: float, reused: bool) -> None:
        with self._lock:
            if stage != self._stage or fraction <= self._fractions[task]:
                return
            gain = (fraction - self._fractions[task]) * self._weights[task]
            self._fractions[task] = fraction
            self._done += gain
            self._reused += gain * reused
            now = time.monotonic()
            seconds = now - self._started
            if self._done <= self._reused:
                return
            if self._bar is not None:
                self._bar.update(self._bar_task, completed=self._done, status=self._status(seconds))
            elif now - self._printed > max(5, seconds / 10):  # so that a day's work takes some hundred lines
                self._printed = now
                self.note(f"{stage:<11}{self._status(seconds)}")

    def _status(self, seconds: float) -> str:
        """Work from an earlier run counts as done, but not towards the rate, as it would in rich's own columns."""
        left = (self._total - self._done) / (self._done - self._reused) * seconds
        rate = f" {self._rate(seconds)}," if self._unit else ""
        return f"{self._done / self._total:4.0%},{rate} {format_time(max(left, 1))} left"

    def _rate(self, seconds: float) -> str:
        rate = (self._done - self._reused) / max(seconds, 1e-3)
        return f"{format_bytes(rate)}/s" if self._unit == "bytes" else f"{rate:,.0f} {self._unit}/s"


def _make_bar() -> "rich.progress.Progress | None":
    """None on a terminal that cannot redraw a line."""
    import rich.progress  # here, so that a run without a terminal starts sooner
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_interactive:
        return None
    return rich.progress.Progress(
        "{task.description:<10}",
        rich.progress.BarColumn(bar_width=20),
        "{task.fields[status]}",
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
