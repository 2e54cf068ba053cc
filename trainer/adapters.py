"""Batches and table sizes in the forms that other trainers take."""

import importlib
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hotset.schemas import DatasetError, HotsetError, Manifest
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.columns import Columns


def to_dlrm(batch: Batch) -> tuple[Tensor, Tensor, Tensor | list[Tensor], Tensor]:
    """facebookresearch/dlrm's `(X, lS_o, lS_i, T)`. Dense values are already logged, as its model expects.

    With lists, `lS_i` is a list of tensors, the id columns' and then the lists'. That model sums a list's vectors,
    and has a table for each column, so it shares none.
    """
    _warn_of_dropped(batch, "to_dlrm")
    ids = _by_column(batch)
    offsets = torch.arange(len(batch)).repeat(len(ids), 1)
    dense = torch.from_numpy(batch.dense)
    labels = _labels(batch).unsqueeze(1)
    if not batch.lists:
        return dense, offsets, ids, labels
    starts = torch.from_numpy(np.stack([lists.offsets[:-1] for lists in batch.lists.values()]))
    entries = [torch.tensor(lists.values, dtype=torch.int64) for lists in batch.lists.values()]
    return dense, torch.cat([offsets, starts]), [*ids, *entries], labels


def to_torchrec(batch: Batch, manifest: Manifest) -> Any:
    """A `torchrec.datasets.utils.Batch`, whose features are named after the id and list columns."""
    _warn_of_dropped(batch, "to_torchrec")
    lists = [batch.lists[name] for name in manifest.list_columns]
    values = np.concatenate([*batch.ids.T, *(column.values for column in lists)], dtype=np.int64)
    lengths = np.concatenate([np.ones(batch.ids.size, np.int32), *(column.lengths for column in lists)])
    features = _torchrec("sparse.jagged_tensor").KeyedJaggedTensor(
        keys=manifest.id_columns + manifest.list_columns,
        values=torch.from_numpy(values),
        lengths=torch.from_numpy(lengths),
        stride=len(batch),
    )
    return _torchrec("datasets.utils").Batch(torch.from_numpy(batch.dense), features, _labels(batch).int())


def torchrec_tables(manifest: Manifest, *, embedding_dim: int = 16) -> list[Any]:
    """An `EmbeddingBagConfig` for each table, with all the columns that look it up. A list is pooled by its mean."""
    configs = _torchrec("modules.embedding_configs")
    columns = Columns.of(manifest)
    listed = {column.table for column in columns.lists.values()}
    return [
        configs.EmbeddingBagConfig(
            name=table.name,
            num_embeddings=table.num_embeddings,
            embedding_dim=embedding_dim,
            feature_names=[column for column, its_table in columns.tables.items() if its_table == table.name],
            pooling=configs.PoolingType.MEAN if table.name in listed else configs.PoolingType.SUM,
        )
        for table in manifest.tables
    ]


def _warn_of_dropped(batch: Batch, adapter: str) -> None:
    if batch.weights is not None:
        warnings.warn(f"{adapter} has no place for `batch.weights`. Pass them to the loss yourself.", stacklevel=3)
    if batch.kept:
        warnings.warn(
            f"{adapter} has no place for the kept columns {list(batch.kept)}. Take them from `batch.kept`, or leave "
            "them out with ShardReader(kept=False).",
            stacklevel=3,
        )


def _by_column(batch: Batch) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(batch.ids.T, np.int64))


def _labels(batch: Batch) -> Tensor:
    if batch.labels is None:
        raise DatasetError("This dataset has no labels, and the other trainer's batch needs them.")
    return torch.from_numpy(batch.labels)


def _torchrec(module: str) -> Any:
    try:
        return importlib.import_module(f"torchrec.{module}")
    except ImportError as error:
        raise HotsetError(
            f"TorchRec cannot be imported ({error}). Install torchrec, iopath and the fbgemm build that "
            "suits your torch; docs/recipes.md has the commands."
        ) from error
