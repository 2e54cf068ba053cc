"""The optimiser of a model's dense parameters, which are all but the embedding rows."""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from hotset.trainer.kernels.interface import Kernels, Optimizer, aligned

M = TypeVar("M", bound=nn.Module)

ADAM = "adam"

_STATE = {"sgd": (), ADAM: ("squares", "moments", "averages")}
"""What is kept for each weight. Adagrad has its squares."""


class DenseOptimizer:
    """`torch.optim`'s arithmetic in one launch: the parameters, and their `.grad`, become views of flat tensors.

    In those, each row of a matrix is padded with zeros to an aligned width. The padding's gradient is zero.
    Under Adam it also keeps a running average of the weights, which is what a run validates and serves.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], name: str, lr: float, kernels: Kernels, weight_decay: float = 0
    ) -> None:
        self.parameters = list(parameters)
        self._name = name
        self._kernels = kernels
        self._weight_decay = weight_decay
        self._padded_shapes = [(*parameter.shape[:-1], aligned(parameter.shape[-1])) for parameter in self.parameters]
        self.weights = self.parameters[0].new_zeros(sum(map(math.prod, self._padded_shapes)))
        self.gradients = torch.zeros_like(self.weights)
        self._state = {key: torch.zeros_like(self.weights) for key in _STATE.get(name, ("squares",))}
        self._served = self._state.get("averages", self.weights)
        self._lr = self.weights.new_full((), lr)
        self._steps = self.weights.new_zeros(2)
        """Adam's, and those of the average."""
        views = zip(self._views(self.weights), self._views(self.gradients), strict=True)
        for parameter, (weights, gradients) in zip(self.parameters, views, strict=True):
            parameter.data = weights.copy_(parameter.detach())
            parameter.grad = gradients
        self._served.copy_(self.weights)

    def served(self, model: M) -> M:
        """A twin of the parameters' model, in evaluation mode. It shares its buffers, and has the served weights."""
        views = zip(self.parameters, self._views(self._served), strict=True)
        shared: dict[int, Tensor] = {id(ours): nn.Parameter(view, requires_grad=False) for ours, view in views}
        return copy.deepcopy(model, shared | {id(buffer): buffer for buffer in model.buffers()}).eval()

    def set_lr(self, lr: float) -> None:
        self._lr.fill_(lr)

    def accumulate(self, gradients: Sequence[Tensor | None]) -> None:
        """Add what autograd found for each parameter. None is for those whose layer has put in its own."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            if gradient is not None and parameter.grad is not None:
                parameter.grad.add_(gradient)

    def step(self) -> None:
        """It leaves the gradients zero."""
        if self._weight_decay:
            self.weights *= 1 - self._lr * self._weight_decay
        if self._name == ADAM:
            self._steps += 1
            squares, moments, averages = self._state.values()
            self._kernels.adam(self.weights, moments, squares, averages, self.gradients, self._lr, self._steps)
        else:
            squares = self._state.get("squares", self.weights[:0])
            self._kernels.update_dense(Optimizer.named(self._name), self.weights, squares, self.gradients, self._lr)

    def forget_steps(self) -> None:
        """After steps without a gradient or a rate, which changed nothing else."""
        self._steps.zero_()

    def start_from_served(self) -> None:
        """For a new run: the served weights are the first ones, and their average starts anew."""
        self.weights.copy_(self._served)
        self._steps[1:].zero_()

    def state_dict(self) -> dict[str, Tensor]:
        """Without padding, and in the parameters' order. The served weights are the twin's to save."""
        state = {key: torch.cat([view.flatten() for view in self._views(flat)]) for key, flat in self._saved.items()}
        return {**state, "steps": self._steps.clone()} if self._name == ADAM else state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for key, flat in self._saved.items():
            first = 0
            for view in self._views(flat):
                view.copy_(state[key][first : first + view.numel()].view(view.shape))
                first += view.numel()
        if self._name == ADAM:
            self._steps.copy_(state["steps"])

    @property
    def _saved(self) -> dict[str, Tensor]:
        return {key: flat for key, flat in {"weights": self.weights, **self._state}.items() if flat is not self._served}

    def _views(self, flat: Tensor) -> list[Tensor]:
        """One for each parameter, in its own shape."""
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, self._padded_shapes), initial=0))
        return [
            flat[start:end].view(shape)[..., : parameter.shape[-1]]
            for parameter, shape, (start, end) in zip(self.parameters, self._padded_shapes, bounds, strict=True)
        ]
