"""A finished run in; predictions, metrics, a plain module or plain embedding tables out.

Each takes the weights that the run stands for: its best ones under --patience, and otherwise its last.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn

from hotset.schemas import DatasetError, Manifest, layout, storage
from hotset.schemas.outputs import check_outside_datasets
from hotset.schemas.shards import DATA_PAGE_VERSION, as_arrow, shard_schema
from hotset.trainer import device as devices
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.optimizers import Optimizer
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.errors import RunError
from hotset.trainer.models.choice import Model, build
from hotset.trainer.models.whole import WholeModel
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.training import checkpoint, metrics, saved_rows
from hotset.trainer.training.journal import cold_folder, writing

_MARK = {b"written_by": b"hotset-train predict"}
_ROW_GROUP_BATCHES = 64


def predict(
    run: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    split: str = "test",
    device: str = "auto",
    cold_storage: storage.PathLike | None = None,
) -> int:
    """Write a Parquet file of `row`, `probability` and any kept columns, in order of `row`. Returns its length.

    The dataset may have no labels, or another hot budget, as long as it has the run's id space.
    """
    check_outside_datasets(out)
    target = storage.locate(out)
    manifest = Manifest.load(dataset)
    reader = ShardReader(dataset, split, batch_size=metrics.batch_size_of(manifest), order="mixed", shuffle=False)
    if storage.exists(target) and not _holds_predictions(target):
        raise RunError(f"{out} exists, and holds no predictions of hotset's. Choose another --out.")
    model, tables = _restored(run, manifest, device, cold_storage)
    kept = shard_schema([column for column in manifest.columns if column.role == "keep"])
    ours = [
        pa.field(layout.ROW, pa.int64(), nullable=False),
        pa.field(layout.PROBABILITY, pa.float32(), nullable=False),
    ]
    schema = pa.schema([*ours, *kept], metadata=_MARK)

    samples = 0
    group = []
    with (
        writing(out),
        storage.open_write(target) as file,
        pq.ParquetWriter(file, schema, data_page_version=DATA_PAGE_VERSION) as writer,
    ):
        for step, batch in enumerate(reader, start=1):
            probabilities = metrics.probabilities(metrics.logits_of(model, tables, batch))
            if np.isnan(probabilities).any():
                row = batch.rows[np.isnan(probabilities)][0]
                raise RunError(f"The prediction for row {row} is not a number. Check its dense values.")
            columns = [as_arrow(batch.rows), as_arrow(probabilities), *batch.kept.values()]
            group.append(pa.record_batch(columns, schema=schema))
            samples += len(batch)
            if len(group) == _ROW_GROUP_BATCHES or step == len(reader):
                writer.write_table(pa.Table.from_batches(group))
                group = []
    return samples


def evaluate(
    run: storage.PathLike,
    dataset: storage.PathLike,
    *,
    split: str = "test",
    device: str = "auto",
    cold_storage: storage.PathLike | None = None,
) -> dict[str, Any]:
    """What metrics.json holds for a split, on any labelled dataset in the run's id space."""
    manifest = ShardReader(dataset, split).manifest  # which refuses a split without samples
    if not manifest.labelled:
        raise DatasetError(f"{dataset} has no labels to evaluate against. `hotset-train predict` can score it.")
    model, tables = _restored(run, manifest, device, cold_storage)
    return metrics.of_split(model, tables, dataset, split, Ranks())


def load_model(run: storage.PathLike, device: str | torch.device = "cpu") -> nn.Module:
    """The trained model with all its rows, as a plain module in evaluation mode, which `torch.export` takes.

    `model(dense, ids)` is a logit for each sample. With list columns it also takes `lists`, as
    `{name: (padded ids, lengths)}`.
    """
    chosen = devices.choose(device)
    folder = checkpoint.local_folder(run)
    saved = checkpoint.read_index(folder)
    dim = saved.shape.dim
    weights = {t.name: torch.empty(t.num_embeddings, dim, dtype=torch.float32, device=chosen) for t in saved.tables}

    def take(table: int, first_id: int, records: Tensor) -> None:
        weights[saved.tables[table].name][first_id : first_id + len(records)] = records[:, :dim]

    model = build(saved.columns, saved.shape)
    model.load_state_dict(saved_rows.read(folder, saved.result, saved.tables, take)["model"])
    return WholeModel(saved.columns, weights, model).to(chosen).eval().requires_grad_(False)


def save_tables(run: storage.PathLike, out: storage.PathLike) -> list[Path]:
    """Write each table's weights to `<out>/<table>.npy`, float32 [num_embeddings, dim] in order of id."""
    folder = checkpoint.local_folder(run)
    target = checkpoint.local_folder(out)
    check_outside_datasets(out)
    saved = checkpoint.read_index(folder)
    dim = saved.shape.dim
    paths = [target / f"{table.name}.npy" for table in saved.tables]
    if taken := [path for path in paths if path.exists()]:
        raise RunError(f"{taken[0]} exists. Choose another --out, or remove the tables that are there.")
    pieces = ((name, rows) for name, rows in checkpoint.read_tensors(folder, saved.result) if name.startswith("rows/"))
    for table, path in zip(saved.tables, paths, strict=True):
        with writing(path), storage.open_write(str(path)) as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (table.num_embeddings, dim)}
            np.lib.format.write_array_header_1_0(file, header)
            written = 0
            while written < table.num_embeddings:
                name, rows = next(pieces, ("", None))
                if rows is None or name != f"rows/{saved.tables.index(table)}/{written}":
                    raise RunError(f"The checkpoint in {folder} is damaged: rows of {table.name} are missing.")
                file.write(rows[:, :dim].numpy().tobytes())
                written += len(rows)
    return paths


def _restored(
    run: storage.PathLike, manifest: Manifest, device: str, cold_storage: storage.PathLike | None
) -> tuple[Model, Tables]:
    """With the hot rows on the device, and the cold ones on the host, or in a file in `cold_storage`."""
    folder = checkpoint.local_folder(run)
    saved = checkpoint.read_index(folder)
    saved.check_dataset(manifest, folder)
    chosen = devices.choose(device)
    # SGD has no state, so the optimiser's is not loaded; and nothing is staged or updated.
    sgd = Optimizer("sgd", None, chosen)
    with cold_folder(cold_storage, manifest.id_space) as cold:  # once made, the file is this process's alone
        tables = Tables(
            Numbering(manifest),
            saved.shape.dim,
            sgd,
            "staged",
            staging_rows=0,
            kernels="plain",
            device=chosen,
            folder=cold,
        )
    model = build(saved.columns, saved.shape)
    model.load_state_dict(saved_rows.restore(folder, saved.result, saved.tables, tables)["model"])
    return model.to(chosen), tables


def _holds_predictions(location: str) -> bool:
    try:
        with storage.open_read(location) as file:
            return bool(pq.read_schema(file).metadata == _MARK)
    except (OSError, pa.ArrowException):
        return False
