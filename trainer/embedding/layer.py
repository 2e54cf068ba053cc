"""The embedding layer, for our DLRM and for other people's models."""

import contextlib
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hotset.schemas import Manifest
from hotset.trainer import device as devices
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.staging import DeviceBatch, Stager
from hotset.trainer.embedding.tables import Placement
from hotset.trainer.errors import RunError
from hotset.trainer.reader.batch import Batch
from hotset.trainer.settings import PLACEMENTS, at_least, learning_rate, one_of

_PIECE_ROWS = 1 << 18


class HotEmbedding(nn.Module):
    """All of a dataset's tables: ids [samples, tables] in, vectors [samples, tables, dim] out.

    The layer is its own sparse optimiser, so its rows are not among `parameters()`: call `step()` after
    `backward()`. It stays on the device that it was built for. Its `state_dict` has `<table>.weight` and,
    under Adagrad, `<table>.squares`, in order of id, and loads under any placement or hot budget.
    """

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
    ) -> None:
        super().__init__()
        one_of("placement", placement, PLACEMENTS)
        at_least(1, dim=dim, staging_rows=staging_rows)
        at_least(0, seed=seed)
        self.dim, self.lr, self.device = dim, learning_rate(optimizer, lr), devices.choose(device)
        self._fields = ("weight", "squares") if optimizer == "adagrad" else ("weight",)
        width, numbering = dim * len(self._fields), Numbering(manifest.tables)
        self._placement = Placement(placement, numbering, dim, width, staging_rows, self.device)
        self._stager = Stager(self._placement)
        self._current: DeviceBatch | None = None
        self._lookups: list[tuple[Tensor | NDArray[np.int64], Tensor]] = []
        for table, first_id, rows in self._pieces():
            records = np.zeros((len(rows), width), np.float32)
            uniform = np.random.default_rng([seed, table, first_id]).random((len(rows), dim), np.float32)
            records[:, :dim] = (2 * uniform - 1) * np.float32(numbering.sizes[table] ** -0.5)
            self._placement.copy_in(rows, torch.from_numpy(records))

    def prefetch(
        self, batches: Iterable[Batch], *, window_samples: int = 1 << 17
    ) -> Generator[DeviceBatch, None, None]:
        """Move batches to the device ahead of their turn, and under `staged` their cold rows too.

        What it yields has `.dense`, `.labels` and `.weights` as tensors, and the Batch as `.source`; the
        layer takes it in place of ids. It reads two windows ahead, and passes over empty batches.
        """
        at_least(1, window_samples=window_samples)
        if self._stager.running:
            raise RunError("This layer is still prefetching other batches. Finish or close() that iterator.")
        self._require_step()
        with contextlib.closing(self._stager.run(batches, window_samples)) as staged:
            try:
                for self._current in staged:
                    yield self._current
                    self._require_step()
            finally:
                self._current, self._lookups = None, []

    def forward(self, ids: DeviceBatch | Tensor | NDArray[np.integer]) -> Tensor:
        """Plain ids work at any time, but wait while their cold rows are fetched."""
        learning = self.training and torch.is_grad_enabled()
        where: Tensor | NDArray[np.int64]
        if isinstance(ids, DeviceBatch):
            if ids is not self._current:
                raise RunError("A prefetched batch is good only until the next one is taken.")
            where, vectors = ids.slots, ids.store.look_up(ids.slots).to(self.device)
        else:
            if learning and self._stager.running:
                raise RunError("While prefetching, pass the batch itself, or use no_grad() to look up other ids.")
            self._stager.settle()
            where = self._placement.numbering.number(ids.cpu().numpy() if isinstance(ids, Tensor) else ids)
            vectors = self._placement.read(where.ravel())[:, : self.dim].view(*where.shape, self.dim)
        vectors = vectors.contiguous()
        if not learning:
            return vectors
        self._lookups.append((where, vectors.requires_grad_()))
        return vectors.clone()  # so that the caller may work in place

    def step(self) -> None:
        """Update the rows looked up since the last step, by the gradients that reached them."""
        lookups = [(where, vectors.grad) for where, vectors in self._lookups if vectors.grad is not None]
        self._lookups = []
        if not lookups:
            return
        gradients = torch.cat([gradient for _, gradient in lookups]).flatten(0, 1)
        rows = torch.cat([torch.as_tensor(where) for where, _ in lookups]).flatten()
        if self._current is None:
            self._placement.update(rows.numpy(), gradients, self.lr)
        else:
            self._current.store.update(rows, gradients.to(rows.device), self.lr)

    def _require_step(self) -> None:
        if any(vectors.grad is not None for _, vectors in self._lookups):
            raise RunError("Call the layer's step() after backward(), before taking the next batch.")
        self._lookups = []

    def _pieces(self) -> Iterator[tuple[int, int, NDArray[np.int64]]]:
        """Each table in pieces of bounded size: the table, the piece's first id, and its row numbers."""
        numbering = self._placement.numbering
        for table, size in enumerate(numbering.sizes.tolist()):
            for first in range(0, size, _PIECE_ROWS):
                yield table, first, numbering.of_table(table, first, min(first + _PIECE_ROWS, size))

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._stager.settle()
        numbering = self._placement.numbering
        for t, table in enumerate(numbering.tables):
            records = self._placement.copy_out(numbering.of_table(t, 0, table.num_embeddings))
            for field, values in zip(self._fields, torch.split(records, self.dim, dim=1), strict=True):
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
        if self._stager.running:
            raise RunError("Rows cannot be loaded while the layer is prefetching.")
        numbering, known = self._placement.numbering, set()
        for t, table in enumerate(numbering.tables):
            keys = [f"{prefix}{table.name}.{field}" for field in self._fields]
            shape = (table.num_embeddings, self.dim)
            known.update(keys)
            if absent := [key for key in keys if key not in state_dict]:
                missing_keys += absent
            elif misfits := [key for key in keys if state_dict[key].shape != shape]:
                error_msgs += [f"{key} has shape {tuple(state_dict[key].shape)}, not {shape}" for key in misfits]
            else:
                records = torch.cat([state_dict[key].detach().to("cpu", torch.float32) for key in keys], dim=1)
                self._placement.copy_in(numbering.of_table(t, 0, table.num_embeddings), records)
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in known]
