"""--patience: which check was a run's best, and whether to stop."""

import dataclasses
from typing import Any

from hotset.schemas import storage
from hotset.trainer.errors import RunError
from hotset.trainer.training.checkpoint import Best, Checkpoint
from hotset.trainer.training.metrics import Probe
from hotset.trainer.training.state import TrainingState

MOST_SAMPLES = 1 << 18
"""A check scores the whole validation split, or a fixed sample of this size."""


class Patience:
    """It keeps `state.best`. In a run without --patience it scores nothing, and never runs out."""

    def __init__(self, state: TrainingState, dataset: storage.PathLike) -> None:
        self._state = state
        self._checks = state.settings.patience
        self._probe = Probe(dataset, MOST_SAMPLES, state.ranks)

    @property
    def exhausted(self) -> bool:
        best = self._state.best
        return best is not None and self._checks is not None and best.checks_since >= self._checks

    def score(self) -> dict[str, Any] | None:
        if not self._checks:
            return None
        scores = self._probe.score(self._state.model, self._state.tables)
        if scores["log_loss"] is None:
            raise RunError("--patience stops by the validation loss, but all validation samples have weight 0.")
        return scores

    def judge(self, scores: dict[str, Any] | None) -> bool:
        """Count a check. If it is the best so far, the caller must write a checkpoint."""
        state = self._state
        if scores is None:
            state.best = None  # a run that goes on without --patience stands for its last weights again
            return False
        if state.best and scores["log_loss"] >= state.best.validation_loss:
            state.best = dataclasses.replace(state.best, checks_since=state.best.checks_since + 1)
            return False
        state.best = Best(epoch=state.position.epoch, step=state.position.step, validation_loss=scores["log_loss"])
        return True

    def resume(self, saved: Checkpoint) -> None:
        """Call it before the state resumes: the weights to beat are scored anew, since the dataset may be another."""
        state = self._state
        state.best = saved.best
        if self._checks:
            state.load_weights(saved.result)
        if scores := self.score():
            loss = scores["log_loss"]
            last = Best(epoch=saved.position.epoch, step=saved.position.step, validation_loss=loss, files=saved.files)
            state.best = dataclasses.replace(saved.best or last, validation_loss=loss)
