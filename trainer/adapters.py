"""Batches and table sizes in the forms that others take: torch's DataLoader, facebookresearch/dlrm and TorchRec."""

import importlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from hotset.schemas import DatasetError, HotsetError, Manifest, SettingsError
from hotset.schemas.memory import WINDOW_SAMPLES
from hotset.schemas.options import NATURAL, check_arguments
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.reader import ShardReader, share_of


class ShardDataset(IterableDataset[Any]):
    """For `DataLoader(ShardDataset(reader), batch_size=None, num_workers=...)`.

    The loader yields the reader's batches, each once and with the reader's kind at each step, for any number
    of workers. `transform` is applied to each batch in the worker.
    """

    def __init__(self, reader: ShardReader, *, transform: Callable[[Batch], Any] | None = None) -> None:
        self._share = share_of(reader)
        self._steps = len(reader)
        self._transform = transform
        # In shared memory, so that persistent workers see a new epoch.
        self._position = torch.tensor([reader.epoch, 0])
        self._position.share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return self._steps - int(self._position[1])

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose the shuffle, and pass over `step` batches that a loader with as many workers has given."""
        check_arguments(NATURAL, epoch=epoch, step=step)
        if step > self._steps:
            raise SettingsError(f"step is {step}, but an epoch has {self._steps} steps.")
        self._position.copy_(torch.tensor([epoch, step]))

    def __iter__(self) -> Iterator[Any]:
        epoch, step = self._position.tolist()
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        # A loader asks its workers in turn, and starts with the first wherever the epoch resumes.
        windows = self._share.lane(epoch, step, (step + number) % workers, workers, WINDOW_SAMPLES)
        batches = itertools.chain.from_iterable(windows)
        return map(self._transform, batches) if self._transform else batches


def to_dlrm(batch: Batch) -> tuple[Tensor, Tensor, Tensor | list[Tensor], Tensor]:
    """facebookresearch/dlrm's `(X, lS_o, lS_i, T)`. Dense values are already logged, as its model expects.

    With lists, `lS_i` is a list of tensors, the id columns' and then the lists'. That model sums a list's vectors,
    and has a table for each column, so it shares none.
    """
    _warn_of_dropped(batch, "to_dlrm")
    ids = _by_column(batch)
    offsets = torch.arange(len(batch)).repeat(len(ids), 1)
    dense = torch.from_numpy(batch.dense)
    labels = _labels(batch)
    labels = labels.unsqueeze(1) if labels.dim() == 1 else labels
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
