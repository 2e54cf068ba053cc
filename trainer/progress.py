"""How far a run has come, and where its time went. The loop owns this, and a checkpoint keeps it."""

import contextlib
import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hotset.trainer.data.order import Position


@dataclass(frozen=True, kw_only=True)
class Best:
    """The check with the lowest validation loss."""

    epoch: int
    step: int
    validation_loss: float
    checks_since: int = 0
    files: dict[str, int] = field(default_factory=dict)
    """Those of the checkpoint that was written there. Empty until it has been."""


@dataclass(kw_only=True)
class Progress:
    position: Position = field(default_factory=Position)
    best: Best | None = None
    rate_cuts: int = 0
    samples_trained: int = 0
    samples_skipped: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start

    @property
    def training_seconds(self) -> float:
        """Reading, steps, checks and all that skipping costs; not set-up, checkpoints or the last evaluation."""
        return self.seconds["steps"] + self.seconds["staleness"] + self.seconds["probes"]

    @property
    def samples_per_second(self) -> float:
        """The rate at which the run gets through the data, so a skipped sample counts."""
        return (self.samples_trained + self.samples_skipped) / self.training_seconds

    def update_best(self, loss: float, plateau: int | None) -> None:
        """After a check that may be the best."""
        if self.best and loss >= self.best.validation_loss:
            self.best = dataclasses.replace(self.best, checks_since=self.best.checks_since + 1)
            self.rate_cuts += bool(plateau and self.best.checks_since % plateau == 0)
        else:
            self.best = Best(epoch=self.position.epoch, step=self.position.step, validation_loss=loss)

    def is_out_of(self, patience: int | None) -> bool:
        return self.best is not None and patience is not None and self.best.checks_since >= patience
