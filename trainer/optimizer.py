"""The optimiser of a model's dense parameters, which are all but the embedding rows."""

import itertools
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from hotset.trainer.kernels.interface import Kernels, Optimizer, aligned


class DenseOptimizer:
    """`torch.optim`'s arithmetic in one launch: the parameters, and their `.grad`, become views of flat tensors.

    In those, each row of a matrix is padded with zeros to an aligned width. The padding's gradient is zero.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], name: str, lr: float, kernels: Kernels) -> None:
        self.parameters = list(parameters)
        self._optimizer = Optimizer.named(name)
        self._kernels = kernels
        self._padded_shapes = [(*parameter.shape[:-1], aligned(parameter.shape[-1])) for parameter in self.parameters]
        self.weights = self.parameters[0].new_zeros(sum(map(math.prod, self._padded_shapes)))
        self.gradients = torch.zeros_like(self.weights)
        self._squares = self.weights.new_zeros(0 if self._optimizer == Optimizer.SGD else len(self.weights))
        self._lr = self.weights.new_full((), lr)
        views = zip(self._views(self.weights), self._views(self.gradients), strict=True)
        for parameter, (weights, gradients) in zip(self.parameters, views, strict=True):
            parameter.data = weights.copy_(parameter.detach())
            parameter.grad = gradients

    def accumulate(self, gradients: Sequence[Tensor | None]) -> None:
        """Add what autograd found for each parameter. None is for those whose layer has added its own."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if gradient is not None and parameter.grad is not None:
                parameter.grad.add_(gradient)

    def step(self) -> None:
        """It leaves the gradients zero."""
        self._kernels.update_dense(self._optimizer, self.weights, self._squares, self.gradients, self._lr)

    def state_dict(self) -> dict[str, Tensor]:
        """Adagrad's sums, without padding and in the parameters' order."""
        views = self._views(self._squares)
        return {"squares": torch.cat([view.flatten() for view in views]) if views else self._squares}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        first = 0
        for view in self._views(self._squares):
            view.copy_(state["squares"][first : first + view.numel()].view(view.shape))
            first += view.numel()

    def _views(self, flat: Tensor) -> list[Tensor]:
        """One for each parameter, in its own shape. SGD's state, which is empty, has none."""
        if not len(flat):
            return []
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, self._padded_shapes), initial=0))
        return [
            flat[start:end].view(shape)[..., : parameter.shape[-1]]
            for parameter, shape, (start, end) in zip(self.parameters, self._padded_shapes, bounds, strict=True)
        ]
