"""Everything that a run has learnt and counted: built afresh, saved, and resumed."""

import contextlib
import dataclasses
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from hotset.schemas import DatasetError, storage
from hotset.schemas.shards import open_parquet
from hotset.trainer import device as devices
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.errors import RunError
from hotset.trainer.models import dlrm as model
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.settings import Settings, flag
from hotset.trainer.skipping.skipper import Skipper
from hotset.trainer.training import checkpoint
from hotset.trainer.training.journal import Journal, writing
from hotset.trainer.training.order import Position
from hotset.trainer.training.ranks import Ranks
from hotset.trainer.training.step import Step

_FIXED_FOR_A_RUN = ("shape", "layer_norm", "optimizer")
_FIXED_FOR_AN_EPOCH = ("batch_size", "order", "seed")


def training_reader(dataset: storage.PathLike, settings: Settings, ranks: Ranks) -> ShardReader:
    reader = ShardReader(
        dataset,
        batch_size=settings.batch_size,
        seed=settings.seed,
        rank=ranks.rank,
        world_size=ranks.size,
        order="mixed" if settings.order == "mixed" else "interleaved",
    )
    if not reader.manifest.labelled:
        raise DatasetError(f"{dataset} has no labels to train on. `hotset-train predict` can score it.")
    # A missing or cut-off shard should stop the run now, and not hours into it.
    location = storage.locate(dataset)
    sizes = storage.list_files(location)
    for shard in reader.manifest.shards:
        if sizes.get(shard.path) != shard.bytes:
            with open_parquet(location, shard):
                pass
    return reader


class Run:
    def __init__(
        self, folder: Path, reader: ShardReader, settings: Settings, device: torch.device, ranks: Ranks
    ) -> None:
        self.folder, self.reader, self.settings = folder, reader, settings
        self.device, self.ranks = device, ranks
        self.position, self.samples_trained, self._skipped_earlier = Position(), 0, 0
        self.seconds: dict[str, float] = defaultdict(float)
        manifest = reader.manifest
        with self.timing("setup"):
            self.embedding = HotEmbedding(
                manifest,
                dim=settings.shape.dim,
                placement=settings.placement,
                optimizer=settings.optimizer,
                lr=settings.lr,
                device=device,
                seed=settings.seed,
                staging_rows=settings.staging_rows,
            )
            self.model = model.build(manifest, settings)
            # Before the step is captured, since that has to count the uses of rows.
            self.skipper = Skipper(self.embedding, settings.skipping, seed=settings.seed, agree=ranks.agree)
            self.step = Step(self.model, self.embedding, len(manifest.dense_columns), settings, ranks)
        self.placement = self.embedding._placement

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
        """All ranks hold the same state, so the first writes it."""
        if self.ranks.rank:
            return
        manifest, skipper = self.reader.manifest, self.skipper.state_dict()
        skipper_state = skipper.pop("state")
        groups = {
            "model": self.model.state_dict(),
            "optimizer": {"squares": self.step.squares},
            "skipper": skipper,
        }
        tensors = [(f"{group}/{name}", tensor) for group, held in groups.items() for name, tensor in held.items()]
        with writing(f"A checkpoint in {self.folder}"):
            try:
                files = checkpoint.write_tensors(
                    self.folder, itertools.chain(tensors, checkpoint.rows_of(self.embedding))
                )
                index = checkpoint.Checkpoint(
                    id_space=manifest.id_space,
                    tables=manifest.tables,
                    dense_columns=manifest.dense_columns,
                    settings=self.settings,
                    position=self.position,
                    reader=self.reader.state_dict(),
                    skipper=skipper_state,
                    samples_trained=self.samples_trained,
                    samples_skipped=self.samples_skipped,
                    seconds=self.seconds,
                    bytes_moved=self.placement.link.bytes_moved,
                    files=files,
                )
                checkpoint.commit(self.folder, index)
            finally:
                checkpoint.sweep(self.folder)

    def resume(self, saved: checkpoint.Checkpoint, journal: Journal) -> None:
        tensors = checkpoint.restore(self.folder, saved, self.embedding)
        self.model.load_state_dict(tensors["model"])
        self.step.squares.copy_(tensors["optimizer"]["squares"])
        self.position, self.samples_trained = saved.position, saved.samples_trained
        for phase, seconds in saved.seconds.items():
            self.seconds[phase] += seconds
        self.placement.link.bytes_moved.update(saved.bytes_moved)

        if saved.position.step and saved.reader["dataset"] != self.reader.state_dict()["dataset"]:
            self.position = Position(epoch=saved.position.epoch)
            journal.note("The shards are not those that the run was reading, so the unfinished epoch starts over.")
        same_skipping = saved.settings.skipping == self.settings.skipping
        if same_skipping and saved.tables == self.reader.manifest.tables:
            self.skipper.load_state_dict({"state": saved.skipper, **tensors["skipper"]})
        elif self.settings.skipping.active:
            journal.note("The hot set or the skipping options have changed, so skipping warms up again.")
        self._skipped_earlier = saved.samples_skipped - self.samples_skipped
        before, now = dataclasses.asdict(saved.settings), dataclasses.asdict(self.settings)
        for name in ("lr", "checks", *_FIXED_FOR_AN_EPOCH):
            if before[name] != now[name]:
                journal.note(f"{flag(name)} was {before[name]}, and is now {now[name]}.")


def check_resumable(saved: checkpoint.Checkpoint, folder: Path, settings: Settings, ranks: Ranks) -> None:
    for name in _FIXED_FOR_A_RUN + (_FIXED_FOR_AN_EPOCH if saved.position.step else ()):
        before, now = getattr(saved.settings, name), getattr(settings, name)
        if before != now:
            was = f"{flag(name)} {before}, not {now}"
            if name == "shape":
                was = f"--model {saved.settings.model} and --embedding-dim {before.dim}"
            raise RunError(f"The run in {folder} was started with {was}. Resume it with the same options.")
    if saved.position.step and saved.reader["world_size"] != ranks.size:
        raise RunError(
            f"The run in {folder} stopped within an epoch, with a world size of "
            f"{saved.reader['world_size']}, not {ranks.size}. Resume it with as many processes."
        )
