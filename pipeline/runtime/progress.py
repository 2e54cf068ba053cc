"""Progress on standard error: one live line on a terminal, and few lines in a log."""

import shutil
import sys
import threading
import time

from hotset.pipeline.units import format_bytes, format_count, format_seconds
from hotset.schemas.errors import printable

_BAR_WIDTH = 20


class Progress:
    """Follows one stage at a time, whose tasks report from any thread."""

    def __init__(self, *, shown: bool) -> None:
        self._shown = shown
        self._live = shown and sys.stderr.isatty()
        self._lock = threading.Lock()
        self._stage = ""

    def note(self, message: str) -> None:
        if self._shown:
            self.warn(message)

    def warn(self, message: str) -> None:
        """A note that is printed even where progress is not."""
        print(("\r\x1b[K" if self._live else "") + printable(message), file=sys.stderr, flush=True)

    def start(self, stage: str, weights: list[int], unit: str) -> None:
        """`weights` is each task's work in `unit`s."""
        with self._lock:
            self._stage = stage
            self._weights = weights
            self._unit = unit
            self._fractions = [0.0] * len(weights)
            self._total = max(sum(weights), 1)
            self._done = 0.0
            self._reused = 0.0
            self._started = self._printed = time.monotonic()

    def update(self, stage: str, task: int, fraction: float, reused: bool) -> None:
        with self._lock:
            if stage != self._stage or fraction <= self._fractions[task]:
                return
            gain = (fraction - self._fractions[task]) * self._weights[task]
            self._fractions[task] = fraction
            self._done += gain
            self._reused += gain * reused
            now = time.monotonic()
            # In a log the pauses grow with the run, so that a day's work takes some hundred lines.
            if now - self._printed > (0.1 if self._live else max(5, (now - self._started) / 10)):
                self._printed = now
                self._show(now - self._started)

    def finish(self) -> None:
        with self._lock:
            seconds = time.monotonic() - self._started
            reused = f", {self._reused / self._total:.0%} from an earlier run" if self._reused else ""
            if self._unit:
                self.note(f"{self._stage:<11}done in {format_seconds(seconds)}, {self._rate(seconds)}{reused}")
            self._stage = ""

    def _rate(self, seconds: float) -> str:
        rate = (self._done - self._reused) / max(seconds, 1e-3)
        return f"{format_bytes(rate)}/s" if self._unit == "bytes" else f"{format_count(rate)} {self._unit}/s"

    def _show(self, seconds: float) -> None:
        if self._done <= self._reused:
            return
        share = self._done / self._total
        left = (self._total - self._done) / (self._done - self._reused) * seconds
        rate = f" {self._rate(seconds)}," if self._unit else ""
        status = f"{share:4.0%},{rate} {format_seconds(max(left, 0))} left"
        if not self._live:
            self.note(f"{self._stage:<11}{status}")
            return
        line = f"{self._stage:<11}{'#' * round(share * _BAR_WIDTH):.<{_BAR_WIDTH}} {status}"
        print("\r\x1b[K" + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
