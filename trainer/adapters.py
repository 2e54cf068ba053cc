"""Batches and table sizes in the forms that other trainers take."""

import importlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hotset.schemas import DatasetError, HotsetError, Manifest
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.columns import table_numbers


def to_dlrm(batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """facebookresearch/dlrm's `(X, lS_o, lS_i, T)`. Dense values are already logged, as its model expects."""
    ids = _by_column(batch)
    offsets = torch.arange(len(batch)).repeat(len(ids), 1)
    return torch.from_numpy(batch.dense), offsets, ids, _labels(batch).unsqueeze(1)


def to_torchrec(batch: Batch, manifest: Manifest) -> Any:
    """A `torchrec.datasets.utils.Batch`, whose features are named after the id columns."""
    ids = _by_column(batch).flatten()
    features = _torchrec("sparse.jagged_tensor").KeyedJaggedTensor(
        keys=manifest.id_columns,
        values=ids,
        lengths=torch.ones(len(ids), dtype=torch.int32),
        stride=len(batch),
    )
    return _torchrec("datasets.utils").Batch(torch.from_numpy(batch.dense), features, _labels(batch).int())


def torchrec_tables(manifest: Manifest, *, embedding_dim: int = 16) -> list[Any]:
    """An `EmbeddingBagConfig` for each table."""
    config = _torchrec("modules.embedding_configs").EmbeddingBagConfig
    columns = list(zip(manifest.id_columns, table_numbers(manifest), strict=True))
    return [
        config(
            name=table.name,
            num_embeddings=table.num_embeddings,
            embedding_dim=embedding_dim,
            feature_names=[column for column, its_table in columns if its_table == number],
        )
        for number, table in enumerate(manifest.tables)
    ]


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
