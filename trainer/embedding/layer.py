"""The embedding layer, for our DLRM and for other people's models."""

import contextlib
import warnings
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hotset.schemas import DatasetError, Manifest
from hotset.schemas.memory import PLACEMENTS, WINDOW_SAMPLES
from hotset.schemas.options import at_least, one_of
from hotset.trainer import device as devices
from hotset.trainer.embedding import averaging
from hotset.trainer.embedding.feed import DeviceBatch, feed
from hotset.trainer.embedding.first_rows import initialise
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.optimizers import Optimizer
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.errors import RunError
from hotset.trainer.kernels.interface import PADDING
from hotset.trainer.reader.batch import Batch, check_lists
from hotset.trainer.reader.ragged import IdLists
from hotset.trainer.reader.window import window_samples_of, windows_of
from hotset.trainer.settings import KERNELS

_LOOKUPS_BEFORE_WARNING = 64

_Lookup = tuple[Tensor | NDArray[np.integer], Tensor]


class HotEmbedding(nn.Module):
    """All of a dataset's tables: ids [samples, id columns] in, vectors [samples, id columns, dim] out.

    With list columns it takes a batch, and gives a pair: those vectors, and for each list's name its vectors
    [samples, max_length, dim] with its lengths [samples]. Past a list's end the vectors are zeros.

    The layer is its own sparse optimiser, so its rows are not among `parameters()`: call `step()` after
    `backward()`, or `scaler.step(layer)` under a GradScaler. It stays on the device that it was built for. Its
    `state_dict` has `<table>.weight` and, under either Adagrad, `<table>.squares`, in order of id, and loads under
    any placement or hot budget.

    With a `process_group`, all its ranks build the layer alike and call `step()` together. Each keeps whole tables,
    and applies the mean of their gradients.
    """

    _step_supports_amp_scaling = True  # so GradScaler always calls `step`, with `grad_scale` and `found_inf` set

    def __init__(
        self,
        manifest: Manifest,
        *,
        dim: int = 16,
        placement: str = "staged",
        optimizer: str = "adagrad",
        lr: float | None = None,
        device: str | torch.device = "auto",
        seed: int = 0,
        staging_rows: int = 1 << 19,
        kernels: str = "auto",
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        one_of("placement", placement, PLACEMENTS)
        one_of("kernels", kernels, KERNELS)
        at_least(1, dim=dim, staging_rows=staging_rows)
        at_least(0, seed=seed)
        chosen = devices.choose(device)
        rule = Optimizer(optimizer, lr, chosen)
        if process_group is not None:
            averaging.require_alike(
                process_group, id_space=manifest.id_space, dim=dim, optimizer=optimizer, lr=rule.lr, seed=seed
            )
            staging_rows = 0  # another rank's batch may change any cold row at any step
        tables = Tables(Numbering(manifest), dim, rule, placement, staging_rows, kernels, chosen)
        initialise(tables, seed)
        self._start(tables, manifest.id_space, process_group)

    def _start(self, tables: Tables, id_space: str, process_group: Any) -> None:
        super().__init__()
        self.dim = tables.dim
        self.device = tables.device
        self._tables = tables
        self._id_space = id_space
        self._group = process_group
        self._has_stepped = False
        self._prefetching = False
        self._current: DeviceBatch | None = None
        self._lookups: list[_Lookup] = []
        """Since the last step: slots on the device or row numbers, and the vectors that were found there."""

    @property
    def lr(self) -> float:
        return self._tables.optimizer.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._tables.optimizer.lr = lr

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """Where GradScaler looks for an optimiser's gradients: the vectors looked up since the last step."""
        return [{"params": [vectors for _, vectors in self._lookups]}]

    def prefetch(
        self, batches: Iterable[Batch], *, window_samples: int = WINDOW_SAMPLES
    ) -> Generator[DeviceBatch, None, None]:
        """Move batches to the device ahead of their turn, and under `staged` their cold rows too.

        What it yields has `.dense`, `.labels` and `.weights` as tensors, and the Batch as `.source`; the
        layer takes it in place of ids. It reads two windows ahead, and passes over empty batches.
        """
        at_least(1, window_samples=window_samples)
        if self._prefetching:
            raise RunError("This layer is still prefetching other batches. Finish or close() that iterator.")
        window_samples = min(window_samples, window_samples_of(self._tables.numbering.columns))
        self._require_step()
        self._prefetching = True
        try:
            with contextlib.closing(feed(self._tables, windows_of(batches, window_samples), window_samples)) as fed:
                for self._current in fed:
                    yield self._current
                    self._require_step()
        finally:
            self._prefetching = False
            self._current = None
            self._lookups = []

    def forward(
        self,
        ids: DeviceBatch | Batch | Tensor | NDArray[np.integer],
        lists: Mapping[str, IdLists | tuple[Tensor, Tensor]] | None = None,
    ) -> Any:
        """A Batch, or its ids and lists, work at any time, but wait while their cold rows are fetched.

        So does another layer's prefetched batch. A list may also come as padded ids and lengths.
        """
        numbering = self._tables.numbering
        if isinstance(ids, DeviceBatch) and not ids.comes_from(self._tables):
            ids = ids.source
        if isinstance(ids, Batch):
            lists = ids.lists
            ids = ids.ids
        if isinstance(ids, DeviceBatch):
            if ids is not self._current:
                raise RunError("A prefetched batch is good only until the next one is taken.")
            vectors = self._look_up(ids.slots if ids.on_device else ids.row_numbers)
            lengths = list(ids.lengths.unbind(dim=1)) if numbering.padded else []
        else:
            if self._learning and self._prefetching:
                raise RunError("While prefetching, pass the batch itself, or use no_grad() to look up other ids.")
            given = {name: _unpadded(name, column, len(ids)) for name, column in (lists or {}).items()}
            laid_out = numbering.lay_out(ids.cpu().numpy() if isinstance(ids, Tensor) else ids, given)
            vectors = self._look_up(numbering.number(laid_out))
            lengths = [torch.tensor(given[name].lengths).to(self.device).long() for name in numbering.columns.lists]
        if not numbering.padded:
            return vectors
        columns = numbering.columns
        # Not `split`, whose views could not be changed in place.
        singles, *listed = vectors.tensor_split(numbering.starts[len(columns.ids) : -1].tolist(), dim=1)
        return singles, dict(zip(columns.lists, zip(listed, lengths, strict=True), strict=True))

    @property
    def _learning(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def _look_up(self, where: Tensor | NDArray[np.integer]) -> Tensor:
        tables = self._tables
        vectors = (tables.read_slots(where) if isinstance(where, Tensor) else tables.read(where)).contiguous()
        if not self._learning:
            return vectors
        self._lookups.append((where, vectors.requires_grad_()))
        if len(self._lookups) == _LOOKUPS_BEFORE_WARNING + 1:
            warnings.warn(
                f"HotEmbedding has had over {_LOOKUPS_BEFORE_WARNING} lookups without a step(). Its rows learn "
                "nothing until then, and it keeps every lookup in memory. Call its step() after backward(), or "
                "use no_grad() or eval().",
                stacklevel=3,
            )
        return vectors.clone()  # so that the caller may work in place

    def step(self) -> None:
        """Update the rows looked up since the last step by the gradients that reached them, if those are finite."""
        lookups = [(where, vectors.grad) for where, vectors in self._lookups if vectors.grad is not None]
        self._lookups = []
        if self._group is None:
            if not self._has_stepped:
                averaging.warn_if_among_ranks()
            self._has_stepped = True
            if not lookups or getattr(self, "found_inf", False):
                return
        gradients = self._gradients_of(lookups)
        rows = None
        if self._group is not None:
            rows, gradients = averaging.pool(self._group, _rows_of(lookups), gradients)
        if not gradients.sum().isfinite():
            if not hasattr(self, "found_inf"):  # a scaler expects it, though the overflow may be another rank's
                warnings.warn(
                    "HotEmbedding left out a step, because its gradients are not finite. Under a GradScaler, "
                    "call scaler.step(layer) in place of layer.step(), or they are applied still scaled.",
                    stacklevel=2,
                )
        elif rows is None and self._current is not None and self._current.on_device:
            self._tables.update_slots(torch.cat([self._current.slots] * len(lookups)), gradients)
        else:
            self._tables.update(_rows_of(lookups) if rows is None else rows, gradients)

    def _gradients_of(self, lookups: list[_Lookup]) -> Tensor:
        """[lookups, dim], unscaled."""
        if not lookups:
            return torch.zeros(0, self.dim, dtype=torch.float32, device=self.device)
        gradients = torch.cat([gradient for _, gradient in lookups])
        if (scale := getattr(self, "grad_scale", None)) is not None:
            gradients /= scale.to(self.device)
        if self._tables.numbering.padded:  # a mean over an empty list gives its padding gradients that are not finite
            padding = torch.cat([torch.as_tensor(where == PADDING) for where, _ in lookups])
            gradients.masked_fill_(padding.to(self.device).unsqueeze(2), 0)
        return gradients.flatten(0, 1)

    def _require_step(self) -> None:
        if any(vectors.grad is not None for _, vectors in self._lookups):
            raise RunError("Call the layer's step() after backward(), before taking the next batch.")
        self._lookups = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the rows, and no part in what this layer is in the middle of, nor in its process group."""
        return {**vars(self), "_prefetching": False, "_current": None, "_lookups": [], "_group": None}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        tables = self._tables
        if hasattr(destination, "_metadata"):  # torch.save keeps it, and it is no key
            destination._metadata[prefix[:-1]]["id_space"] = self._id_space
        for number, table in enumerate(tables.numbering.tables):
            records = tables.copy_out(tables.numbering.of_table(number, 0, table.num_embeddings))
            fields = torch.split(records, list(tables.fields.values()), dim=1)
            for field, values in zip(tables.fields, fields, strict=True):
                destination[f"{prefix}{table.name}.{field}"] = values.contiguous()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if self._prefetching:
            raise RunError("Rows cannot be loaded while the layer is prefetching.")
        if local_metadata.get("id_space", self._id_space) != self._id_space:
            raise RunError(
                "These rows are from another id space than the layer's dataset, so they stand for other values. "
                "Encode new logs with `hotset apply` and the dataset that the rows were trained on."
            )
        tables = self._tables
        known: set[str] = set()
        for number, table in enumerate(tables.numbering.tables):
            shapes = {f"{prefix}{table.name}.{name}": (table.num_embeddings, n) for name, n in tables.fields.items()}
            known.update(shapes)
            if absent := [key for key in shapes if key not in state_dict]:
                missing_keys += absent
            elif misfits := [key for key in shapes if state_dict[key].shape != shapes[key]]:
                error_msgs += [f"{key} has shape {tuple(state_dict[key].shape)}, not {shapes[key]}" for key in misfits]
            else:
                records = torch.cat([state_dict[key].detach().to("cpu", torch.float32) for key in shapes], dim=1)
                tables.copy_in(tables.numbering.of_table(number, 0, table.num_embeddings), records)
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in known]


def _rows_of(lookups: list[_Lookup]) -> NDArray[np.int64]:
    """Where nothing is staged, a slot is its row's number."""
    rows = [(where.cpu().numpy() if isinstance(where, Tensor) else where).ravel() for where, _ in lookups]
    return np.concatenate([np.empty(0, np.int64), *rows])


def _unpadded(name: str, lists: IdLists | tuple[Tensor, Tensor], samples: int) -> IdLists:
    if not isinstance(lists, IdLists):
        padded, lengths = (torch.as_tensor(part).cpu().numpy() for part in lists)
        if padded.ndim != 2 or lengths.shape != padded.shape[:1]:
            raise DatasetError(f"The lists {name} have ids of shape {padded.shape}, and lengths of {lengths.shape}.")
        lists = IdLists(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)
    check_lists(name, lists, samples)
    return lists


def tables_of(embedding: HotEmbedding) -> Tables:
    """The engine under a layer, for the rest of the trainer. It is no attribute, since those are public."""
    return embedding._tables


def layer_over(tables: Tables, id_space: str) -> HotEmbedding:
    """For `fit`, whose tables may be shared among ranks, lie in a file, or be about to be loaded."""
    embedding = HotEmbedding.__new__(HotEmbedding)
    embedding._start(tables, id_space, None)
    return embedding


def is_in_a_group(embedding: HotEmbedding) -> bool:
    return embedding._group is not None
