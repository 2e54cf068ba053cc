"""A finished run in; predictions or plain embedding tables out."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotset.schemas import layout, storage
from hotset.schemas.outputs import check_outside_datasets
from hotset.schemas.shards import DATA_PAGE_VERSION, as_arrow
from hotset.trainer.embedding.layer import HotEmbedding, tables_of
from hotset.trainer.errors import RunError
from hotset.trainer.models.dlrm import build
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.training import checkpoint, metrics
from hotset.trainer.training.journal import writing

_PREDICTIONS = pa.schema(
    [pa.field(layout.ROW, pa.int64(), nullable=False), pa.field("probability", pa.float32(), nullable=False)],
    metadata={"written_by": "hotset-train predict"},
)
_ROW_GROUP_BATCHES = 64


def predict(
    run: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    split: str = "test",
    device: str = "auto",
) -> int:
    """Write a Parquet file of `row` and `probability`, in order of `row`, and return the number of samples.

    The dataset may have no labels, or another hot budget, as long as it has the run's id space.
    """
    check_outside_datasets(out)
    folder = checkpoint.local_folder(run)
    target = storage.locate(out)
    saved = checkpoint.read_index(folder)
    reader = ShardReader(dataset, split, batch_size=metrics.EVALUATION_BATCH, order="mixed", shuffle=False)
    saved.check_dataset(reader.manifest, folder)
    if storage.exists(target) and not _holds_predictions(target):
        raise RunError(f"{out} exists, and holds no predictions of hotset's. Choose another --out.")
    # SGD has no state, so the optimiser's is not loaded; and nothing is staged or updated.
    embedding = HotEmbedding(
        reader.manifest, dim=saved.shape.dim, optimizer="sgd", device=device, staging_rows=1, kernels="plain"
    )
    model = build(reader.manifest, saved.shape)
    model.load_state_dict(checkpoint.restore(folder, saved, tables_of(embedding))["model"])
    model.to(embedding.device)

    samples = 0
    group = []
    with (
        writing(out),
        storage.open_write(target) as file,
        pq.ParquetWriter(file, _PREDICTIONS, data_page_version=DATA_PAGE_VERSION) as writer,
    ):
        for step, batch in enumerate(reader, start=1):
            probabilities = metrics.probabilities(metrics.logits_of(model, embedding, batch))
            if np.isnan(probabilities).any():
                row = batch.rows[np.isnan(probabilities)][0]
                raise RunError(f"The prediction for row {row} is not a number. Check its dense values.")
            group.append(pa.record_batch([as_arrow(batch.rows), as_arrow(probabilities)], schema=_PREDICTIONS))
            samples += len(batch)
            if len(group) == _ROW_GROUP_BATCHES or step == len(reader):
                writer.write_table(pa.Table.from_batches(group))
                group = []
    return samples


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
    pieces = ((name, rows) for name, rows in checkpoint.read_tensors(folder, saved) if name.startswith("rows/"))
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


def _holds_predictions(location: str) -> bool:
    try:
        with storage.open_read(location) as file:
            return bool(pq.read_schema(file).metadata == _PREDICTIONS.metadata)
    except (OSError, pa.ArrowException):
        return False
