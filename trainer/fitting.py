"""A dataset in; a checkpoint, a log and metrics out."""

import contextlib
from pathlib import Path
from typing import Any

from hotset.schemas import DatasetError, SettingsError, storage
from hotset.schemas.outputs import check_outside_datasets
from hotset.schemas.shards import open_parquet
from hotset.trainer import device as devices
from hotset.trainer.errors import RunError
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.settings import Settings
from hotset.trainer.training import checkpoint, summary
from hotset.trainer.training.journal import Journal, claimed, unfinished_overwrite
from hotset.trainer.training.loop import Loop, start_of
from hotset.trainer.training.metrics import Probe
from hotset.trainer.training.ranks import Ranks, joined, launched
from hotset.trainer.training.state import TrainingState, check_resumable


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
    settings = (settings or Settings()).resolved()
    folder = checkpoint.local_folder(out)
    check_outside_datasets(out)
    processes, local_rank = launched()
    if resume and overwrite:
        raise SettingsError("--resume and --overwrite are at odds: pass one of them.")
    if processes > 1 and settings.placement not in ("staged", "resident"):
        raise SettingsError(f"--placement {settings.placement} runs in one process. Use staged or resident.")
    device = devices.choose(settings.device, local_rank)
    with contextlib.ExitStack() as stack:
        stack.enter_context(devices.selected(device, settings.precision))
        ranks = stack.enter_context(joined(device))
        reader = _training_reader(dataset, settings, ranks)
        if ranks.rank == 0:
            stack.enter_context(claimed(folder, resume=resume, overwrite=overwrite))
        journal = Journal(None if ranks.rank else folder, progress=progress)
        saved = _checkpoint_to_resume(folder, reader, settings, journal) if resume else None
        if saved:
            saved.check_dataset(reader.manifest, folder)
            check_resumable(saved, folder, settings, ranks)

        state = TrainingState(folder, reader, settings, device, ranks, journal)
        if saved:
            state.resume(saved, journal)
        if any(theirs != state.position for theirs in ranks.gather(state.position)):
            raise RunError(f"The ranks see different checkpoints in {folder}. It must be on shared storage.")
        Loop(state, Probe(dataset, reader.manifest, ranks), journal, checkpoint_seconds).train(afresh=not saved)
        return summary.conclude(state, dataset, journal)


def _training_reader(dataset: storage.PathLike, settings: Settings, ranks: Ranks) -> ShardReader:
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


def _checkpoint_to_resume(
    folder: Path, reader: ShardReader, settings: Settings, journal: Journal
) -> checkpoint.Checkpoint | None:
    if not (folder / checkpoint.INDEX).exists():
        journal.note(f"{folder} holds no checkpoint yet, so training starts at the beginning.")
        return None
    if (begun := unfinished_overwrite(folder)) is not None:
        if all(begun.get(name) == value for name, value in start_of(reader, settings).items()):
            journal.note("The --overwrite with these options left no checkpoint, so it starts at the beginning.")
            return None
        journal.note("An --overwrite with other options or data left no checkpoint. This resumes the run before it.")
    return checkpoint.read_index(folder)
