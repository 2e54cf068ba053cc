"""The training loop: a dataset in; a checkpoint, a log and metrics out.

An epoch is cut into stretches by its checks. Within a stretch, batches flow from the reader through the
skipper and the stager to the step, and no step waits for the device. At a check the flow has drained, so that
is where the loss is read, staleness measured and the checkpoint written; and where a run can resume.
"""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from hotset.schemas import SettingsError, storage
from hotset.trainer import device as devices
from hotset.trainer.errors import RunError
from hotset.trainer.reader.batch import Batch
from hotset.trainer.settings import Settings
from hotset.trainer.training import checkpoint, order, summary
from hotset.trainer.training.journal import Journal, claimed
from hotset.trainer.training.metrics import Probe
from hotset.trainer.training.ranks import joined, launched
from hotset.trainer.training.state import Run, check_resumable, training_reader

_MIN_STEPS_PER_CHECK = 16
_DISK_BYTES_PER_SECOND = 300e6  # a guess at a checkpoint's cost, until one has been timed


def fit(
    dataset: storage.PathLike,
    out: storage.PathLike,
    settings: Settings | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Train a DLRM into the folder `out`, and return what its metrics.json holds. Works under torchrun.

    A checkpoint is written at the end, and at the first check `checkpoint_seconds` after the last one. The
    default spacing gives checkpoints about a tenth of the time at most.
    """
    settings, folder = (settings or Settings()).resolved(), checkpoint.local_folder(out)
    processes, local_rank = launched()
    if resume and overwrite:
        raise SettingsError("--resume and --overwrite are at odds: pass one of them.")
    if processes > 1 and settings.placement not in ("staged", "resident"):
        raise SettingsError(f"--placement {settings.placement} runs in one process. Use staged or resident.")
    device = devices.choose(settings.device, local_rank)
    with contextlib.ExitStack() as stack:
        stack.enter_context(devices.selected(device, settings.precision))
        ranks = stack.enter_context(joined(device))
        reader = training_reader(dataset, settings, ranks)
        if ranks.rank == 0:
            stack.enter_context(claimed(folder, resume=resume, overwrite=overwrite))
        journal = Journal(None if ranks.rank else folder, progress=progress)
        saved = checkpoint.read_index(folder) if resume and (folder / checkpoint.INDEX).exists() else None
        if saved:
            saved.check_dataset(reader.manifest, folder)
            check_resumable(saved, folder, settings, ranks)
        elif resume:
            journal.note(f"{folder} holds no checkpoint yet, so training starts at the beginning.")

        run = Run(folder, reader, settings, device, ranks)
        if saved:
            run.resume(saved, journal)
        if any(theirs != run.position for theirs in ranks.gather(run.position)):
            raise RunError(f"The ranks see different checkpoints in {folder}. It must be on shared storage.")
        loop = _Loop(run, Probe(dataset, reader.manifest, ranks), journal, checkpoint_seconds)
        loop.train(afresh=not saved)
        return summary.conclude(run, dataset, journal)


class _Loop:
    def __init__(self, run: Run, probe: Probe, journal: Journal, checkpoint_seconds: float | None) -> None:
        self._run, self._probe, self._journal = run, probe, journal
        self._steps, self._adaptive = len(run.reader), run.settings.order == "adaptive"
        checks = max(min(run.settings.checks, self._steps // _MIN_STEPS_PER_CHECK), 1)
        self._checks = [self._steps * (i + 1) // checks for i in range(checks)]
        self._guarded = run.settings.skipping.active and run.settings.skipping.guard
        self._checkpoint_seconds, self._saved_at = checkpoint_seconds, time.monotonic()
        self._save_seconds = (run.placement.device.nbytes + run.placement.host.nbytes) / _DISK_BYTES_PER_SECOND
        self._logged_thresholds = len(run.skipper.report()["history"])

    def train(self, *, afresh: bool) -> None:
        run, position, journal = self._run, self._run.position, self._journal
        journal.say(
            f"Training on {run.device}, {run.settings.placement}: {run.placement.numbering.hot_rows:,} of "
            f"{run.placement.numbering.rows:,} rows are hot, and an epoch has {self._steps:,} steps."
        )
        if not self._probe.available and (self._guarded or self._adaptive):
            journal.note("There are no validation samples, so no loss guards the skipping or steers the order.")
        with journal.training(steps=run.settings.epochs * self._steps, done=self._done(), afresh=afresh):
            journal.log("start", epoch=position.epoch, step=position.step, settings=dataclasses.asdict(run.settings))
            while position.epoch < run.settings.epochs:
                with contextlib.closing(order.batches(run.reader, position, self._adaptive)) as batches:
                    epoch = position.epoch
                    while position.epoch == epoch:
                        self._train_stretch(batches)
                        self._check()

    def _train_stretch(self, batches: Iterator[Batch]) -> None:
        run, position = self._run, self._run.position
        end = next(step for step in self._checks if step > position.step)
        if self._adaptive:
            if position.step >= position.phase_end:
                order.begin_phase(position, run.reader.steps)
            end = min(end, position.phase_end)
        pooled = run.ranks.pool(itertools.islice(batches, end - position.step))
        kept = run.skipper.filter(pooled, batch_size=run.settings.batch_size * run.ranks.size)
        with run.timing("steps"), contextlib.closing(run.embedding.prefetch(kept)) as prefetched:
            for batch in prefetched:
                run.step(batch)
                run.samples_trained += len(batch)
                self._journal.advance(self._done())

    def _check(self) -> None:
        """Also reached at the end of an adaptive phase, which needs only the validation loss."""
        run, position = self._run, self._run.position
        due, finished = position.step in self._checks, self._done() == run.settings.epochs * self._steps
        swapping = self._adaptive and position.step == position.phase_end
        loss, validation_loss = run.step.take_loss(), None
        if self._probe.available and (swapping or (due and self._guarded)):
            with run.timing("probes"):
                validation_loss = self._probe.loss(run.model, run.embedding)
        if not math.isfinite(loss + (validation_loss or 0)):
            raise RunError(
                f"The loss is no longer finite, by step {position.step:,} of epoch {position.epoch + 1}. "
                f"Lower --lr, or look for extreme dense values. Any checkpoint in {run.folder} is from "
                "before, and --resume takes a new --lr."
            )
        if swapping and validation_loss is not None:
            order.steer(position, validation_loss)
        self._tell(loss, validation_loss, aloud=due)
        if due:
            with run.timing("staleness"):  # at the very end too, so that more epochs can follow as if planned
                run.skipper.measure(validation_loss=validation_loss)
        if position.step == self._steps:
            position.next_epoch()
        spacing = 10 * self._save_seconds if self._checkpoint_seconds is None else self._checkpoint_seconds
        if finished or (due and time.monotonic() - self._saved_at >= spacing):
            started = time.monotonic()
            with run.timing("checkpoints"):
                run.save()
            self._saved_at = time.monotonic()
            self._save_seconds = self._saved_at - started
            self._journal.log("checkpoint", epoch=position.epoch, step=position.step)

    def _tell(self, loss: float, validation_loss: float | None, *, aloud: bool) -> None:
        run, position, report = self._run, self._run.position, self._run.skipper.report()
        for entry in report["history"][self._logged_thresholds :]:
            self._journal.log("threshold", **entry)
        self._logged_thresholds = len(report["history"])
        rate = summary.samples_per_second(run)
        self._journal.log(
            "check",
            epoch=position.epoch,
            step=position.step,
            loss=loss,
            validation_loss=validation_loss,
            samples_trained=run.samples_trained,
            samples_skipped=run.samples_skipped,
            samples_per_second=rate,
            **({"phase": position.phase, "rate_percent": position.rate_percent} if self._adaptive else {}),
        )
        if aloud:
            steps_left = run.settings.epochs * self._steps - self._done()
            self._journal.say(
                f"epoch {position.epoch + 1}/{run.settings.epochs} {position.step / self._steps:4.0%}  "
                f"loss {loss:.4f}  {rate:,.0f} samples/s  {run.samples_skipped:,} skipped  "
                f"{steps_left * run.settings.batch_size * run.ranks.size / rate:,.0f} s left"
            )

    def _done(self) -> int:
        return self._run.position.epoch * self._steps + self._run.position.step
