"""The training loop.

An epoch is cut into stretches by its checks. Within a stretch, windows flow from the reader through the
skipper and the feed to the step, and no step waits for the device. At a check the flow has drained, so that
is where the loss is read, staleness measured and the checkpoint written; and where a run can resume.
"""

import contextlib
import math
import time
from pathlib import Path
from typing import Any

from hotset.schemas import storage
from hotset.schemas.memory import WINDOW_SAMPLES
from hotset.trainer.errors import RunError
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.reader.window import Windowed, window_samples_of
from hotset.trainer.settings import Settings, as_json
from hotset.trainer.training import order, summary
from hotset.trainer.training.journal import Journal
from hotset.trainer.training.metrics import Probe
from hotset.trainer.training.patience import Patience
from hotset.trainer.training.state import TrainingState
from hotset.trainer.training.unseen import StandIns

_MIN_STEPS_PER_CHECK = 16
_DISK_BYTES_PER_SECOND = 300e6  # a guess at a checkpoint's cost, until one has been timed


def start_of(reader: ShardReader, settings: Settings, warm_start: Path | None) -> dict[str, Any]:
    """What the log says of a run as it starts."""
    return {
        "dataset": reader.state_dict()["dataset"],
        "settings": as_json(settings),
        "warm_start": warm_start and str(warm_start),
    }


class Loop:
    def __init__(
        self,
        state: TrainingState,
        dataset: storage.PathLike,
        patience: Patience,
        journal: Journal,
        checkpoint_seconds: float | None,
    ) -> None:
        manifest = state.reader.manifest
        samples = min(max(manifest.splits["train"].samples // 256, 2048), 1 << 15)
        self._state = state
        self._probe = Probe(dataset, samples, state.ranks) if manifest.shards_of("validation") else None
        """Small, so that it costs little. It guards and steers with --patience too, which so changes no step."""
        self._stand_ins = StandIns(manifest, state.settings.unseen_share or 0.0, state.settings.seed)
        self._patience = patience
        self._journal = journal
        self._steps = len(state.reader)
        self._all_steps = state.settings.epochs * self._steps
        self._adaptive = state.settings.order == "adaptive"
        self._guarded = state.settings.skipping.active and state.settings.skipping.guard
        checks = max(min(state.settings.checks, self._steps // _MIN_STEPS_PER_CHECK), 1)
        self._checks = [self._steps * (i + 1) // checks for i in range(checks)]
        self._checkpoint_seconds = checkpoint_seconds
        self._saved_at = time.monotonic()
        self._save_seconds = sum(state.tables.nbytes.values()) / _DISK_BYTES_PER_SECOND
        self._logged_thresholds = len(state.skipper.report()["history"])

    def train(self, start: dict[str, Any], *, afresh: bool) -> None:
        state = self._state
        position = state.position
        journal = self._journal
        numbering = state.tables.numbering
        journal.say(
            f"Training on {state.device}, {state.settings.placement}, with {state.kernels.name} kernels: "
            f"{numbering.hot_rows:,} of {numbering.rows:,} rows are hot, and an epoch has {self._steps:,} steps."
        )
        if not self._probe and (self._guarded or self._adaptive):
            journal.note("There are no validation samples, so no loss guards the skipping or steers the order.")
        with journal.training(steps=self._all_steps, done=self._done(), afresh=afresh):
            journal.log("start", epoch=position.epoch, step=position.step, **start)
            window_samples = max(window_samples_of(numbering.columns) // state.ranks.size, 1)
            for number in range(position.epoch, state.settings.epochs):
                with contextlib.closing(order.Epoch(state.reader, position, self._adaptive, window_samples)) as epoch:
                    while position.epoch == number and not self._patience.exhausted:
                        self._train_stretch(epoch)
                        self._check()
                if self._patience.exhausted:
                    break

    def _train_stretch(self, epoch: order.Epoch) -> None:
        state = self._state
        position = state.position
        end = next(step for step in self._checks if step > position.step)
        if self._adaptive:
            if position.step >= position.phase_end:
                order.begin_phase(position, state.reader.steps)
            end = min(end, position.phase_end)
        windows = (self._stand_ins.apply(window, position.epoch) for window in epoch.until(end))
        batches = Windowed(lambda samples: windows, WINDOW_SAMPLES)
        kept = state.skipper.filter(batches, batch_size=state.settings.batch_size)
        with state.timing("steps"), contextlib.closing(state.embedding.prefetch(kept)) as prefetched:
            for batch in prefetched:
                state.step(batch)
                state.samples_trained += batch.joined_samples
                self._journal.advance(self._done())
            state.step.settle()

    def _check(self) -> None:
        """Also reached at the end of an adaptive phase, which needs only the validation loss."""
        state = self._state
        position = state.position
        due = position.step in self._checks
        finished = self._done() == self._all_steps
        swapping = self._adaptive and position.step == position.phase_end
        loss = state.learner.take_loss()
        with state.timing("probes"):
            probed = self._probe.score(state.model, state.tables) if self._probe else {}
            judged = self._patience.score() if due else None
        validation_loss = probed.get("log_loss")
        validation = judged or probed
        if not math.isfinite(loss + (validation_loss or 0) + (validation.get("log_loss") or 0)):
            raise RunError(
                f"The loss is no longer finite, by step {position.step:,} of epoch {position.epoch + 1}. "
                f"Lower --lr, or look for extreme dense values. Any checkpoint in {state.folder} is from "
                "before, and --resume takes a new --lr."
            )
        if swapping and validation_loss is not None:
            order.steer(position, validation_loss)
        self._tell(loss, validation, aloud=due)
        is_best = False
        if due:
            is_best = self._patience.judge(judged)
            with state.timing("staleness"):  # at the very end too, so that more epochs can follow as if planned
                state.skipper.measure(validation_loss=validation_loss)
        if position.step == self._steps:
            position.next_epoch()
        spacing = 10 * self._save_seconds if self._checkpoint_seconds is None else self._checkpoint_seconds
        overdue = state.ranks.gather(time.monotonic() - self._saved_at >= spacing)[0]  # all write, so one clock decides
        if finished or is_best or self._patience.exhausted or (due and overdue):
            self._save()

    def _save(self) -> None:
        state = self._state
        started = time.monotonic()
        with state.timing("checkpoints"):
            state.save()
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started
        self._journal.saved(epoch=state.position.epoch, step=state.position.step)

    def _tell(self, loss: float, validation: dict[str, Any], *, aloud: bool) -> None:
        state = self._state
        position = state.position
        history = state.skipper.report()["history"]
        for entry in history[self._logged_thresholds :]:
            self._journal.log("threshold", **entry)
        self._logged_thresholds = len(history)
        rate = summary.samples_per_second(state)
        scores = {"loss": loss, "validation_loss": validation.get("log_loss"), "validation_auc": validation.get("auc")}
        self._journal.check(
            self._done(),
            epoch=position.epoch,
            step=position.step,
            **scores,
            samples_trained=state.samples_trained,
            samples_skipped=state.samples_skipped,
            samples_per_second=rate,
            **({"phase": position.phase, "rate_percent": position.rate_percent} if self._adaptive else {}),
        )
        if aloud:
            samples_left = (self._all_steps - self._done()) * state.settings.batch_size * state.ranks.size
            told = [f"{name.replace('_', ' ')} {score:.4f}" for name, score in scores.items() if score is not None]
            self._journal.say(
                f"epoch {position.epoch + 1}/{state.settings.epochs} {position.step / self._steps:4.0%}  "
                f"{'  '.join(told)}  {rate:,.0f} samples/s  {state.samples_skipped:,} skipped  "
                f"{samples_left / rate:,.0f} s left"
            )

    def _done(self) -> int:
        return self._state.position.epoch * self._steps + self._state.position.step
