"""A dataset in; a checkpoint, a log and metrics out."""

import contextlib
import dataclasses
import socket
from pathlib import Path
from typing import Any

import torch

from hotset.schemas import DatasetError, Manifest, SettingsError, memory, storage
from hotset.schemas.outputs import check_outside_datasets
from hotset.schemas.shards import open_parquet
from hotset.trainer import device as devices
from hotset.trainer.embedding import room
from hotset.trainer.embedding.ranks import Ranks, joined, launched
from hotset.trainer.errors import RunError
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.settings import Settings
from hotset.trainer.training import checkpoint, summary, unseen
from hotset.trainer.training import warm_start as warm_starts
from hotset.trainer.training.journal import Journal, claimed, cold_folder, require_tensorboard, unfinished_overwrite
from hotset.trainer.training.loop import Loop, start_of
from hotset.trainer.training.patience import Patience
from hotset.trainer.training.state import TrainingState, check_resumable


def fit(
    dataset: storage.PathLike,
    out: storage.PathLike,
    settings: Settings | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    warm_start: storage.PathLike | None = None,
    tensorboard: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Train a model into the folder `out`, and return what its metrics.json holds. Works under torchrun.

    A checkpoint is written at the end, and at the first check `checkpoint_seconds` after the last one. The
    default spacing gives checkpoints about a tenth of the time at most. `warm_start` is another run, whose weights
    are the first ones unless there is a checkpoint to resume.
    """
    settings = (settings or Settings()).resolved()
    folder = checkpoint.local_folder(out)
    check_outside_datasets(out)
    processes, local_rank = launched()
    if resume and overwrite:
        raise SettingsError("--resume and --overwrite are at odds: pass one of them.")
    if processes > 1 and settings.placement not in ("staged", "resident"):
        raise SettingsError(f"--placement {settings.placement} runs in one process. Use staged or resident.")
    source = None if warm_start is None else checkpoint.local_folder(warm_start)
    if source and source.resolve() == folder.resolve():
        raise SettingsError(f"--warm-start and --out are both {out}. Choose another --out, or go on with --resume.")
    if tensorboard:
        require_tensorboard()
    device = devices.choose(settings.device, local_rank)
    with contextlib.ExitStack() as stack:
        stack.enter_context(devices.selected(device, settings.precision))
        ranks = stack.enter_context(joined(device))
        reader = _training_reader(dataset, settings, ranks)
        start = start_of(reader, settings, source)
        if ranks.rank == 0:
            stack.enter_context(claimed(folder, resume=resume, overwrite=overwrite))
        journal = Journal(None if ranks.rank else folder, progress=progress, tensorboard=tensorboard)
        saved = _checkpoint_to_resume(folder, start, journal) if resume else None
        files = saved and saved.files
        if any(theirs != files for theirs in ranks.gather(files)):
            raise RunError(f"The ranks see different checkpoints in {folder}. It must be on shared storage.")
        if saved:
            saved.check_dataset(reader.manifest, folder)
            check_resumable(saved, folder, settings, ranks)
        if settings.unseen_share is None:  # a run goes on as it began, and the first ones had no such option
            share = (saved.settings.unseen_share or 0.0) if saved else unseen.DEFAULT_SHARE
            settings = dataclasses.replace(settings, unseen_share=share)
        warm = warm_starts.prepare(source, dataset, reader.manifest, settings) if source and not saved else None

        _require_room(reader.manifest, settings, device, ranks, journal)
        cold = stack.enter_context(cold_folder(settings.cold_storage, reader.manifest.id_space, ranks.rank))
        will_load = bool(saved or (warm and not warm.new_ids))
        state = TrainingState(folder, reader, settings, device, ranks, journal, cold_folder=cold, will_load=will_load)
        patience = Patience(state, dataset)
        if saved:
            patience.resume(saved)
            state.resume(saved, journal)
        if warm:
            state.warm_start(warm)
        Loop(state, dataset, patience, journal, checkpoint_seconds).train(start, afresh=not saved)
        return summary.conclude(state, dataset, journal)


def _require_room(manifest: Manifest, settings: Settings, device: torch.device, ranks: Ranks, journal: Journal) -> None:
    needed = memory.of_training(manifest, settings.for_memory(ranks.size))
    journal.say(f"{'Each rank' if ranks.size > 1 else 'The run'} needs about {room.describe(needed, device)}.")
    room.require(needed, device, neighbours=ranks.gather(socket.gethostname()).count(socket.gethostname()))
    ranks.gather(None)  # none may allocate while another still asks what is free


def _training_reader(dataset: storage.PathLike, settings: Settings, ranks: Ranks) -> ShardReader:
    reader = ShardReader(
        dataset,
        batch_size=settings.batch_size,
        seed=settings.seed,
        rank=ranks.rank,
        world_size=ranks.size,
        order="mixed" if settings.order == "mixed" else "interleaved",
        kept=False,
    )
    if not reader.manifest.labelled:
        raise DatasetError(f"{dataset} has no labels to train on. `hotset-train predict` can score it.")
    if settings.patience and not reader.manifest.shards_of("validation"):
        raise SettingsError(f"--patience stops by the validation loss, but {dataset} has no validation samples.")
    # A missing or cut-off shard should stop the run now, and not hours into it.
    location = storage.locate(dataset)
    sizes = storage.list_files(location)
    for shard in reader.manifest.shards:
        if sizes.get(shard.path) != shard.bytes:
            with open_parquet(location, shard):
                pass
    return reader


def _checkpoint_to_resume(folder: Path, start: dict[str, Any], journal: Journal) -> checkpoint.Checkpoint | None:
    if not (folder / checkpoint.INDEX).exists():
        journal.note(f"{folder} holds no checkpoint yet, so training starts at the beginning.")
        return None
    if (begun := unfinished_overwrite(folder)) is not None:
        if all(begun.get(name) == value for name, value in start.items()):
            journal.note("The --overwrite with these options left no checkpoint, so it starts at the beginning.")
            return None
        journal.note("An --overwrite with other options or data left no checkpoint. This resumes the run before it.")
    return checkpoint.read_index(folder)
