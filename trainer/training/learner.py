"""The model's half of a step: the gradients of a batch, and the update of the MLPs.

The loss is divided by the full batch size, so a sample counts the same in any batch.
"""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor

from hotset.trainer.embedding.optimizers import Optimizer
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import Kernels, Lookups, Rule
from hotset.trainer.models.choice import Model
from hotset.trainer.reader.columns import Columns
from hotset.trainer.settings import Settings


class Learner:
    def __init__(
        self,
        model: Model,
        columns: Columns,
        optimizer: Optimizer,
        kernels: Kernels,
        settings: Settings,
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        self._optimizer = optimizer
        self._ranks = ranks
        self._device = device
        self._dense_columns = len(columns.dense)
        self._padded = bool(columns.lists)
        self._dim = settings.shape.dim
        self._bf16 = settings.precision == "bf16"
        self._scale = 1 / (settings.batch_size * ranks.size)
        self._parameters = list(model.to(device).parameters())

        # The parameters become views of one tensor, so that one kernel updates them all.
        self._weights = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self._weights, self._parameters)
        self.gradients = torch.zeros_like(self._weights)
        self.optimizer_state = self._weights.new_zeros(0 if optimizer.rule == Rule.SGD else len(self._weights))
        self._totals = self._weights.new_zeros(2, dtype=torch.float64)

        self._kernels = kernels
        self._model: Callable[[Tensor, Tensor | Lookups, Tensor, Kernels], Tensor] = model
        if settings.compile and kernels is plain.KERNELS:
            self._model = torch.compile(model, dynamic=False)
        elif settings.compile:  # it cannot see into the fused kernels, so it gets what lies around them
            self._kernels = dataclasses.replace(kernels, mlp=torch.compile(plain.mlp, dynamic=False))

    def differentiate(self, values: Tensor, records: Tensor, slots: Tensor) -> Tensor:
        """Set `gradients`, and return those of the lookups. `values` is as a `Packed` has them."""
        lookups = Lookups.of(records, slots, self._dim, padded=self._padded)
        dense = values[:, : self._dense_columns]
        lengths = values[:, self._dense_columns : -2]
        precision = torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False)
        with torch.enable_grad(), precision:
            vectors = plain.read(lookups) if self._kernels is plain.KERNELS else lookups
            logits = self._model(dense, vectors, lengths, self._kernels)
        of_logits = self._kernels.loss_gradient(
            logits.detach(), values[:, -2], values[:, -1], self._scale, self._totals
        )
        of_lookups, *of_mlps = torch.autograd.grad(logits, [lookups.vectors_btd, *self._parameters], of_logits)
        torch.cat([gradient.flatten() for gradient in of_mlps], out=self.gradients)
        return of_lookups.contiguous()

    def update(self) -> None:
        lr = self._optimizer.lr_on(self._device)
        self._kernels.descend(self._optimizer.rule, self._weights, self.optimizer_state, self.gradients, lr)

    def take_loss(self) -> float:
        """The mean loss over all ranks since the last call; NaN if a weight of the MLPs is not finite."""
        ours = self._totals.tolist() if self._weights.isfinite().all() else [math.nan, 0]
        self._totals.zero_()
        losses, weights = zip(*self._ranks.gather(ours), strict=True)
        return float(sum(losses) / (sum(weights) or 1))
