"""How hot and cold batches follow one another, and how far a run has come."""

import math
from collections.abc import Generator
from dataclasses import dataclass

from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.reader.window import Window, windows_of


@dataclass(kw_only=True)
class Position:
    epoch: int = 0
    step: int = 0

    # The rest serves the adaptive order.
    hot_steps: int = 0
    phase: str = "hot"
    phase_end: int = 0
    rate_percent: float = 50.0
    falls: int = 0
    last_loss: float | None = None

    def next_epoch(self) -> None:
        self.epoch += 1
        self.step = self.hot_steps = self.phase_end = 0
        self.phase = "hot"


class Epoch:
    """The rest of an epoch, a stretch at a time. `position` moves along with each window drawn."""

    def __init__(self, reader: ShardReader, position: Position, adaptive: bool, window_samples: int) -> None:
        reader.load_state_dict({**reader.state_dict(), "epoch": position.epoch, "step": position.step})
        if adaptive:
            starts = {"hot": position.hot_steps, "cold": position.step - position.hot_steps}
            self._streams = {kind: reader.stream(kind, start=start) for kind, start in starts.items()}
        else:
            self._streams = {position.phase: iter(reader)}
        self._position = position
        self._windows = {kind: windows_of(stream, window_samples) for kind, stream in self._streams.items()}
        self._left_over: dict[str, Window] = {}

    def until(self, end: int) -> Generator[Window, None, None]:
        position = self._position
        while position.step < end:
            window = self._left_over.pop(position.phase, None) or next(self._windows[position.phase])
            if (steps := end - position.step) < len(window):
                self._left_over[position.phase] = window.cut(steps, len(window))
                window = window.cut(0, steps)
            position.step += len(window)
            position.hot_steps += int(window.hot.sum())
            yield window

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()


def begin_phase(position: Position, steps: dict[str, int]) -> None:
    """FAE's shuffle scheduler: cold and hot in turn, cold first, each for a share of its kind's batches."""
    left = {
        "hot": steps["hot"] - position.hot_steps,
        "cold": steps["cold"] - position.step + position.hot_steps,
    }
    other = "cold" if position.phase == "hot" else "hot"
    kind = position.phase = other if left[other] else position.phase
    position.phase_end = position.step + min(math.ceil(steps[kind] * position.rate_percent / 100), left[kind])


def steer(position: Position, validation_loss: float) -> None:
    """After a phase: a rise in the loss halves the phases' length, and four falls in a row double it."""
    if position.last_loss is not None:
        if validation_loss > position.last_loss:
            position.rate_percent = max(position.rate_percent / 2, 1.0)
            position.falls = 0
        elif position.falls == 3:
            position.rate_percent = min(position.rate_percent * 2, 100.0)
            position.falls = 0
        else:
            position.falls += 1
    position.last_loss = validation_loss
