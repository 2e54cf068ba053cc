"""An epoch as stretches of batches between stops, and how far a run has come.

A run stops at each of its checks. In the adaptive order, which is FAE's shuffle scheduler, it also stops at the end of
each phase: a stretch of cold batches alone or of hot ones alone, whose length follows the validation loss.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass

from hotset.trainer.data.reader import ShardReader
from hotset.trainer.data.window import Batches, Window, windows_of

_MIN_STEPS_PER_CHECK = 16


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

    def begin_phase(self, steps: dict[str, int]) -> None:
        """Cold and hot in turn, cold first, each for a share of its kind's `steps`."""
        left = {"hot": steps["hot"] - self.hot_steps, "cold": steps["cold"] - self.step + self.hot_steps}
        other = "cold" if self.phase == "hot" else "hot"
        kind = self.phase = other if left[other] else self.phase
        self.phase_end = self.step + min(math.ceil(steps[kind] * self.rate_percent / 100), left[kind])

    def end_phase(self, validation_loss: float) -> None:
        """A rise in the loss halves the phases' length, and four falls in a row double it."""
        if self.last_loss is not None:
            if validation_loss > self.last_loss:
                self.rate_percent = max(self.rate_percent / 2, 1.0)
                self.falls = 0
            elif self.falls == 3:
                self.rate_percent = min(self.rate_percent * 2, 100.0)
                self.falls = 0
            else:
                self.falls += 1
        self.last_loss = validation_loss


def check_steps(steps: int, checks: int) -> list[int]:
    """The steps of an epoch after which a check is due. The last is one of them."""
    checks = max(min(checks, steps // _MIN_STEPS_PER_CHECK), 1)
    return [steps * (number + 1) // checks for number in range(checks)]


def stretches(
    reader: ShardReader, position: Position, checks: list[int], *, adaptive: bool
) -> Generator[Batches, None, None]:
    """The rest of an epoch. `position` moves along as each stretch is drawn, which must be to its end."""
    reader.load_state_dict({**reader.state_dict(), "epoch": position.epoch, "step": position.step})
    if adaptive:
        starts = {"hot": position.hot_steps, "cold": position.step - position.hot_steps}
        streams = {kind: reader.stream(kind, start=start) for kind, start in starts.items()}
    else:
        streams = {position.phase: iter(reader)}
    left_over: dict[str, Window] = {}

    def read(samples: int) -> Generator[Window, None, None]:
        windows = windows_of(streams[position.phase], samples)
        while position.step < end:
            window = left_over.pop(position.phase, None) or next(windows)
            if (steps := end - position.step) < len(window):
                left_over[position.phase] = window.cut(steps, len(window))
                window = window.cut(0, steps)
            position.step += len(window)
            position.hot_steps += int(window.hot.sum())
            yield window

    end = position.step
    try:
        while end < len(reader):
            end = next(step for step in checks if step > position.step)
            if adaptive:
                if position.step >= position.phase_end:
                    position.begin_phase(reader.steps)
                end = min(end, position.phase_end)
            yield Batches(read)
    finally:
        for stream in streams.values():
            stream.close()
