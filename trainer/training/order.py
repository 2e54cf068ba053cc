"""How hot and cold batches follow one another, and how far a run has come."""

import contextlib
import math
from collections.abc import Generator
from dataclasses import dataclass

from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.reader import ShardReader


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
        self.epoch, self.step, self.hot_steps, self.phase, self.phase_end = self.epoch + 1, 0, 0, "hot", 0


def batches(reader: ShardReader, position: Position, adaptive: bool) -> Generator[Batch, None, None]:
    """The rest of the epoch. `position` moves along with each batch drawn."""
    reader.load_state_dict({**reader.state_dict(), "epoch": position.epoch, "step": position.step})
    with contextlib.ExitStack() as stack:
        if adaptive:
            starts = {"hot": position.hot_steps, "cold": position.step - position.hot_steps}
            streams = {kind: reader.stream(kind, start=start) for kind, start in starts.items()}
        else:
            streams = {position.phase: iter(reader)}
        for stream in streams.values():
            stack.callback(stream.close)
        while position.step < len(reader):
            batch = next(streams[position.phase])
            position.step, position.hot_steps = position.step + 1, position.hot_steps + batch.is_hot
            yield batch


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
            position.rate_percent, position.falls = max(position.rate_percent / 2, 1.0), 0
        elif position.falls == 3:
            position.rate_percent, position.falls = min(position.rate_percent * 2, 100.0), 0
        else:
            position.falls += 1
    position.last_loss = validation_loss
