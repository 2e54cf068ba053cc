"""`hotset report --gpu-memory`: what training would hold, and the largest hot set that fits."""

import os

from hotset.pipeline.commands.finished import open_finished
from hotset.pipeline.report.plan import Plan, plan_for
from hotset.pipeline.settings import parse_size
from hotset.schemas.memory import Options
from hotset.schemas.storage import PathLike


def plan(
    dataset: PathLike,
    gpu_memory: str | int,
    *,
    recipe: str | None = None,
    model: str | None = None,
    embedding_dim: int | None = None,
    bottom: tuple[int, ...] | None = None,
    top: tuple[int, ...] | None = None,
    top_vectors: bool | None = None,
    optimizer: str = Options.optimizer,
    weight_decay: float = Options.weight_decay,
    batch_size: int | None = None,
    skip: str | None = None,
    placement: str = Options.placement,
    precision: str = Options.precision,
    staging_rows: int = Options.staging_rows,
    cold_storage: PathLike | None = None,
    ranks: int = Options.ranks,
) -> Plan:
    """The largest hot set for `ranks` GPUs of `gpu_memory` each. The other options are those of `hotset-train fit`.

    It reads only the manifest and the report. If no hot set fits, a `SettingsError` names the least GPU that does.
    """
    options = Options(
        recipe=recipe,
        model=model,
        embedding_dim=embedding_dim,
        bottom=bottom,
        top=top,
        top_vectors=top_vectors,
        optimizer=optimizer,
        weight_decay=weight_decay,
        batch_size=batch_size,
        skip=skip,
        placement=placement,
        precision=precision,
        staging_rows=staging_rows,
        cold_storage=None if cold_storage is None else os.fspath(cold_storage),
        ranks=ranks,
    )
    finished = open_finished(dataset)
    return plan_for(finished.manifest, finished.coverage, parse_size("--gpu-memory", gpu_memory, "24GiB"), options)
