"""Another run's weights and optimiser state, as the first ones of a new run. That run is only read."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, storage
from hotset.schemas.shards import as_numpy, open_parquet
from hotset.trainer.errors import RunError
from hotset.trainer.settings import Settings
from hotset.trainer.training import checkpoint, saved_rows


@dataclass(frozen=True)
class WarmStart:
    run: Path
    saved: checkpoint.Checkpoint
    new_ids: Callable[[int], NDArray[np.int32]] | None
    """For a table's number, as `saved_rows.restore` takes it. None within one id space."""


def prepare(run: Path, dataset: storage.PathLike, manifest: Manifest, settings: Settings) -> WarmStart:
    """Refuse a run that does not fit, before any work is done."""
    saved = checkpoint.read_index(run)
    if saved.id_space not in (manifest.id_space, manifest.parent_id_space):
        raise RunError(
            f"The run in {run} is from an id space that is neither the dataset's nor its parent's, so its rows stand "
            "for other values. Preprocess the new logs with --extends and the dataset that the run was trained on."
        )
    before = {**saved.shape.options(), "--optimizer": saved.settings.optimizer}
    now = {**settings.shape.options(), "--optimizer": settings.optimizer}
    if differences := checkpoint.differences(before, now):
        raise RunError(f"The run in {run} was trained with {differences}. A warm start needs the same.")
    if saved.id_space == manifest.id_space:
        saved.check_dataset(manifest, run)
        return WarmStart(run, saved, None)
    saved.check_columns(manifest, run)
    # A checkpoint goes table by table, so one table's ids are in memory at a time.
    new_ids = functools.lru_cache(maxsize=1)(functools.partial(_new_ids, storage.locate(dataset), manifest, saved))
    return WarmStart(run, saved, new_ids)


def _new_ids(dataset: str, manifest: Manifest, saved: checkpoint.Checkpoint, number: int) -> NDArray[np.int32]:
    """For each id of a table of the parent, its id here, or DROPPED."""
    table = manifest.tables[number]
    damaged = f"The vocabulary of {table.name} in {dataset} is damaged"
    new_ids = np.full(saved.tables[number].num_embeddings, saved_rows.DROPPED, np.int32)
    first_id = 0
    moved = 0
    for part in manifest.vocabulary:
        if part.table != table.name:
            continue
        with open_parquet(dataset, part) as parquet:
            if "parent_id" not in parquet.schema_arrow.names or part.first_id != first_id:
                raise DatasetError(f"{damaged}: {part.path} has no parent_id, or is out of turn.")
            old = parquet.read(["id", "parent_id"]).drop_null()
        parents = as_numpy(old["parent_id"])
        ids = as_numpy(old["id"])
        if np.any((parents < 0) | (parents >= len(new_ids)) | (ids < first_id) | (ids >= first_id + part.rows)):
            raise DatasetError(f"{damaged}: {part.path} has an id or a parent_id that is no row's.")
        new_ids[parents] = ids
        moved += len(parents)
        first_id += part.rows
    if first_id != table.num_embeddings or moved != np.count_nonzero(new_ids != saved_rows.DROPPED):
        raise DatasetError(f"{damaged}: it lacks rows, or two of them have one parent_id.")
    return new_ids
