"""One training step, the same for every placement: look up, differentiate, exchange, update.

It works on tensors of one fixed shape, and reads nothing back from the device, so that it can be replayed as
a CUDA graph. A short batch is padded with samples of weight zero, which change nothing. The loss is divided
by the full batch size, so a sample counts the same in any batch.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from hotset.trainer.device import capture
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.embedding.staging import DeviceBatch
from hotset.trainer.embedding.store import descend
from hotset.trainer.models.dlrm import DLRM
from hotset.trainer.settings import Settings
from hotset.trainer.training.ranks import Ranks


class Step:
    def __init__(
        self, model: DLRM, embedding: HotEmbedding, dense_columns: int, settings: Settings, ranks: Ranks
    ) -> None:
        self._model, self._ranks = model, ranks
        self._placement, self._lr = embedding._placement, embedding.lr
        device, size, tables = embedding.device, settings.batch_size, len(self._placement.numbering.tables)
        self._bf16 = settings.precision == "bf16"
        self._own = slice(ranks.rank * size, (ranks.rank + 1) * size)
        self._parameters = list(model.to(device).parameters())

        # The parameters become views of one tensor, so that a few kernels update them all.
        self.weights = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self.weights, self._parameters)
        self.squares = torch.zeros(len(self.weights) if settings.optimizer == "adagrad" else 0, device=device)
        self._gradients = torch.zeros_like(self.weights)

        self._packed = torch.zeros(size * ranks.size, dense_columns + 2, device=device)
        self._slots = torch.zeros(size * ranks.size, tables, dtype=torch.int64, device=device)
        self._vectors = torch.zeros(size, tables, embedding.dim, device=device)
        self._all_gradients = torch.zeros(size * ranks.size, tables, embedding.dim, device=device)
        self._own_gradients = torch.zeros_like(self._vectors) if ranks.size > 1 else self._all_gradients
        self._losses = torch.zeros(2, dtype=torch.float64, device=device)
        self._loss: Callable[[Tensor, Tensor], Tensor] = self._weighted_loss
        if settings.compile:
            self._loss = torch.compile(self._weighted_loss, dynamic=False)

        # Every sample has weight zero for now, so the trial runs of a capture change nothing.
        self._on_device: list[Callable[[], None]] = []
        forth, back = (self._look_up, self._differentiate), (self._update_mlps, self._update_rows)
        if ranks.size > 1:
            self._on_device = [capture(device, *forth), self._exchange, capture(device, *back)]
        elif settings.placement != "hybrid":
            self._on_device = [capture(device, *forth, *back)]
        if settings.placement in ("fae", "hybrid"):
            self._mlps_only = capture(device, self._differentiate, self._update_mlps)

    def __call__(self, batch: DeviceBatch) -> None:
        samples, link = len(batch), self._placement.link
        self._packed[:samples] = batch.packed
        if samples < len(self._packed):
            self._packed[samples:] = 0
        if batch.store is self._placement.device:
            self._slots[:samples] = batch.slots
            for run in self._on_device:
                run()
        else:
            vectors = link.host_buffer(samples, *self._vectors.shape[1:])
            vectors.copy_(batch.store.look_up(batch.slots))
            self._vectors[:samples] = link.upload(vectors, "host_lookups").result()
            self._mlps_only()
            gradients = link.download(self._own_gradients[:samples], "host_lookups").result()
            batch.store.update(batch.slots, gradients, self._lr)

    def take_loss(self) -> float:
        """The mean loss over all ranks since the last call; NaN if a weight of the MLPs is not finite."""
        ours = self._losses.tolist() if self.weights.isfinite().all() else [math.nan, 0]
        self._losses.zero_()
        losses, weights = zip(*self._ranks.gather(ours), strict=True)
        return float(sum(losses) / max(sum(weights), 1))

    def _weighted_loss(self, packed: Tensor, vectors: Tensor) -> Tensor:
        with torch.autocast(packed.device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            logits = self._model(packed[:, :-2], vectors)
        return binary_cross_entropy_with_logits(logits, packed[:, -2], packed[:, -1], reduction="sum")

    def _look_up(self) -> None:
        self._vectors.copy_(self._placement.device.look_up(self._slots[self._own]))

    def _differentiate(self) -> None:
        packed, vectors = self._packed[self._own], self._vectors.detach().requires_grad_()
        with torch.enable_grad():
            loss = self._loss(packed, vectors)
            of_vectors, *of_mlps = torch.autograd.grad(loss / len(self._packed), [vectors, *self._parameters])
        self._own_gradients.copy_(of_vectors)
        torch.cat([gradient.flatten() for gradient in of_mlps], out=self._gradients)
        self._losses += torch.stack([loss.detach(), packed[:, -1].sum()])

    def _exchange(self) -> None:
        self._ranks.exchange(self._gradients, self._own_gradients, self._all_gradients)

    def _update_mlps(self) -> None:
        descend(self.weights, self.squares, self._gradients, self._lr)

    def _update_rows(self) -> None:
        self._placement.device.update(self._slots, self._all_gradients, self._lr)
