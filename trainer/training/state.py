"""Everything that a run has learnt and counted: built afresh, saved, and resumed."""

import contextlib
import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from hotset.schemas.options import flag
from hotset.trainer import device as devices
from hotset.trainer.embedding.first_rows import initialise
from hotset.trainer.embedding.layer import layer_over
from hotset.trainer.embedding.mapped import ColdFolder
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.optimizers import Optimizer
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.errors import RunError
from hotset.trainer.kernels import choice
from hotset.trainer.models.choice import build
from hotset.trainer.reader.columns import Columns
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.settings import Settings
from hotset.trainer.skipping.skipper import Skipper
from hotset.trainer.training import checkpoint, saved_rows
from hotset.trainer.training.journal import Journal, writing
from hotset.trainer.training.learner import Learner
from hotset.trainer.training.order import Position
from hotset.trainer.training.step import Step
from hotset.trainer.training.warm_start import WarmStart

_FIXED_FOR_A_RUN = ("optimizer",)
_FIXED_FOR_AN_EPOCH = ("batch_size", "order", "seed")


class TrainingState:
    def __init__(
        self,
        folder: Path,
        reader: ShardReader,
        settings: Settings,
        device: torch.device,
        ranks: Ranks,
        journal: Journal,
        *,
        cold_folder: ColdFolder | None = None,
        will_load: bool = False,
    ) -> None:
        """If the caller `will_load` every row, none is given a first value."""
        self.folder = folder
        self.reader = reader
        self.settings = settings
        self.device = device
        self.ranks = ranks
        self.position = Position()
        self.best: checkpoint.Best | None = None
        self.samples_trained = 0
        self.seconds: dict[str, float] = defaultdict(float)
        self._skipped_earlier = 0
        manifest = reader.manifest
        columns = Columns.of(manifest)
        shape = settings.shape
        with self.timing("setup"):
            self.model = build(columns, shape, settings.seed)
            if settings.bottom and self.model.bottom is None:
                journal.note("--bottom has no effect: without dense columns the DLRM has no bottom MLP.")
            optimizer = Optimizer(settings.optimizer, settings.lr, device)
            vectors = len(columns.tables)
            self.kernels = choice.choose(
                settings.kernels, device, optimizer.rule, shape.dim, vectors, tell=journal.note
            )
            self.tables = Tables(
                Numbering(manifest),
                shape.dim,
                optimizer,
                settings.placement,
                settings.staging_rows,
                self.kernels.name,
                device,
                ranks,
                cold_folder,
            )
            if not will_load:
                initialise(self.tables, settings.seed)
            self.embedding = layer_over(self.tables, manifest.id_space)
            # Before the step is captured, since that has to count the uses of rows.
            self.skipper = Skipper(self.embedding, settings.skipping, seed=settings.seed, agree=ranks.agree)
            with _compiling(settings):
                self.learner = Learner(
                    self.model, columns, self.tables.optimizer, self.kernels, settings, device, ranks
                )
                self.step = Step(self.learner, self.tables, settings.batch_size)

    @property
    def samples_skipped(self) -> int:
        """Over the whole run, though the skipper may have started afresh."""
        return self._skipped_earlier + int(self.skipper.report()["samples_skipped"])

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        devices.finish(self.device)
        self.seconds[phase] += time.perf_counter() - start

    def save(self) -> None:
        """All ranks write rows. They hold the rest alike, so the first writes that, and the index."""
        manifest = self.reader.manifest
        columns = self.tables.numbering.columns
        skipper = self.skipper.state_dict()
        skipper_state = skipper.pop("state")
        groups = {
            "model": self.model.state_dict(),
            "optimizer": {"squares": self.learner.optimizer_state},
            "skipper": skipper,
        }
        tensors = {f"{group}/{name}": tensor for group, held in groups.items() for name, tensor in held.items()}
        with writing(f"A checkpoint in {self.folder}"):
            try:
                files = saved_rows.write(self.folder, tensors, self.tables)
                if self.best and not self.best.files:
                    self.best = dataclasses.replace(self.best, files=files)
                index = checkpoint.Checkpoint(
                    id_space=manifest.id_space,
                    tables=manifest.tables,
                    dense_columns=columns.dense,
                    id_columns=columns.ids,
                    list_columns=columns.lists,
                    shape=self.settings.shape,
                    settings=self.settings,
                    position=self.position,
                    reader=self.reader.state_dict(),
                    skipper=skipper_state,
                    samples_trained=self.samples_trained,
                    samples_skipped=self.samples_skipped,
                    seconds=self.seconds,
                    bytes_moved=self.tables.link.bytes_moved,
                    files=files,
                    best=self.best,
                )
                if self.ranks.rank == 0:
                    checkpoint.commit(self.folder, checkpoint.versioned(index))
            finally:
                if self.ranks.rank == 0:
                    checkpoint.sweep(self.folder)

    def load_weights(self, files: dict[str, int]) -> dict[str, dict[str, Tensor]]:
        """From files of this run, with the optimiser's state. Returns all their tensors but the rows."""
        tensors = saved_rows.restore(self.folder, files, self.reader.manifest.tables, self.tables)
        self._load_model(tensors)
        return tensors

    def warm_start(self, start: WarmStart) -> None:
        saved = start.saved
        self._load_model(saved_rows.restore(start.run, saved.result, saved.tables, self.tables, start.new_ids))

    def _load_model(self, tensors: dict[str, dict[str, Tensor]]) -> None:
        self.model.load_state_dict(tensors["model"])
        self.learner.optimizer_state.copy_(tensors["optimizer"]["squares"])

    def resume(self, saved: checkpoint.Checkpoint, journal: Journal) -> None:
        tensors = self.load_weights(saved.files)
        self.position = saved.position
        self.samples_trained = saved.samples_trained
        for phase, seconds in saved.seconds.items():
            self.seconds[phase] += seconds
        self.tables.link.bytes_moved.update(saved.bytes_moved)

        if saved.position.step and saved.reader["dataset"] != self.reader.state_dict()["dataset"]:
            self.position = Position(epoch=saved.position.epoch)
            journal.note("The shards are not those that the run was reading, so the unfinished epoch starts over.")
        same_skipping = saved.settings.skipping == self.settings.skipping
        if same_skipping and saved.tables == self.reader.manifest.tables:
            self.skipper.load_state_dict({"state": saved.skipper, **tensors["skipper"]})
        elif self.settings.skipping.active:
            journal.note("The hot set or the skipping options have changed, so skipping warms up again.")
        self._skipped_earlier = saved.samples_skipped - self.samples_skipped
        before = dataclasses.asdict(saved.settings)
        now = dataclasses.asdict(self.settings)
        for name in ("lr", "checks", "patience", *_FIXED_FOR_AN_EPOCH):
            if before[name] != now[name]:
                journal.note(f"{flag(name)} was {before[name]}, and is now {now[name]}.")


def check_resumable(saved: checkpoint.Checkpoint, folder: Path, settings: Settings, ranks: Ranks) -> None:
    for name in _FIXED_FOR_A_RUN + (_FIXED_FOR_AN_EPOCH if saved.position.step else ()):
        before = getattr(saved.settings, name)
        now = getattr(settings, name)
        if before != now:
            raise _other_options(folder, f"{flag(name)} {before}, not {now}")
    if differences := checkpoint.differences(saved.shape.options(), settings.shape.options()):
        raise _other_options(folder, f"--model {saved.settings.model} and {differences}")
    if saved.position.step and saved.reader["world_size"] != ranks.size:
        raise RunError(
            f"The run in {folder} stopped within an epoch, with a world size of "
            f"{saved.reader['world_size']}, not {ranks.size}. Resume it with as many processes."
        )


def _other_options(folder: Path, options: str) -> RunError:
    return RunError(f"The run in {folder} was started with {options}. Resume it with the same options.")


@contextlib.contextmanager
def _compiling(settings: Settings) -> Iterator[None]:
    """Without --compile nothing is caught, since it takes seconds to import the errors."""
    try:
        yield
    except RuntimeError as error:
        if not settings.compile or not isinstance(error, torch._dynamo.exc.TorchDynamoException):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise RunError(
            f"--compile failed ({cause}). It needs a C++ compiler: install g++ or name one in CXX, or leave it out."
        ) from error
