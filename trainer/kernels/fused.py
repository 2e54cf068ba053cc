"""A model's two kinds of layer, the MLP and the interaction, as few launches as can be.

An MLP does its own backward pass. It puts its parameters' gradients into their `.grad` itself, on a branch, since
nothing needs them before the optimiser's step. `DenseOptimizer` provides those as zeros, and pads the weights' rows.
"""

import contextlib
from typing import Any, cast

import torch
from torch import Tensor, nn

from hotset.schemas.models import pairs_of
from hotset.trainer.kernels.interface import Kernels, aligned
from hotset.trainer.streams import Branches


class FusedLayers:
    def __init__(self, kernels: Kernels, weights: Tensor, dtype: torch.dtype, branches: Branches) -> None:
        """Every parameter is a view of `weights`. The MLPs compute in `dtype`."""
        self.kernels = kernels
        self.branches = branches
        self._weights = weights
        self._operands = weights.to(dtype)
        self._zero = weights.new_zeros(())

    def cast_weights(self) -> None:
        """Before each forward pass. In float32 there is nothing to do."""
        if self._operands is not self._weights:
            self._operands.copy_(self._weights)

    def operand(self, parameter: Tensor) -> Tensor:
        """A parameter, or a view of one, in the MLPs' type."""
        return self._operands.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())

    def mlp(self, layers: nn.Sequential, inputs: Tensor, dropout: float = 0) -> Tensor:
        weight = cast(nn.Linear, layers[0]).weight
        if missing := weight.stride(0) - inputs.shape[1]:
            inputs = torch.cat([inputs, self._zero.expand(len(inputs), missing)], dim=1)
        return cast(Tensor, _MLP.apply(self, layers, inputs.to(self._operands.dtype), dropout, weight))  # type: ignore[no-untyped-call]

    def interact(self, first_bd: Tensor, vectors_btd: Tensor, *, padded: bool = False) -> Tensor:
        _, vectors, dim = vectors_btd.shape
        width = dim + pairs_of(vectors)
        inputs = (first_bd.float().contiguous(), vectors_btd.float().contiguous())
        return cast(Tensor, _Interact.apply(self.kernels, *inputs, aligned(width) if padded else width))  # type: ignore[no-untyped-call]


class _MLP(torch.autograd.Function):
    """`layers` are Linear and ReLU in turn. The first weight is an argument only so that autograd comes here."""

    @staticmethod
    def forward(
        context: Any, fused: FusedLayers, layers: nn.Sequential, inputs: Tensor, dropout: float, _: Tensor
    ) -> Tensor:
        modules = list(layers)
        activations = [inputs]
        for number in range(0, len(modules), 2):
            linear = cast(nn.Linear, modules[number])
            weight = fused.operand(_widened(linear.weight, activations[-1]))
            # With a ReLU, cuBLASLt does all three in one kernel.
            product = torch._addmm_activation if number + 1 < len(modules) else torch.addmm
            activations.append(product(fused.operand(linear.bias), activations[-1], weight.t()))
            if dropout and number + 1 < len(modules):  # a dropped unit then looks like one that was off
                activations[-1] = torch.dropout(activations[-1], dropout, train=True)
        context.dropout = dropout
        context.fused = fused
        context.modules = modules
        context.save_for_backward(*activations)
        return activations[-1]

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        fused: FusedLayers = context.fused
        modules = context.modules
        activations = context.saved_tensors
        gradient = grad_outputs[0].contiguous()
        is_awaited = context.needs_input_grad[2]
        with contextlib.nullcontext() if is_awaited else fused.branches.fork(gradient, *activations):
            for layer in reversed(range(len(activations) - 1)):
                linear = modules[2 * layer]
                inputs, outputs = activations[layer : layer + 2]
                has_relu = 2 * layer + 1 < len(modules)
                if has_relu:
                    gradient = gradient / (1 - context.dropout) if context.dropout else gradient
                    gradient = fused.kernels.relu_backward(gradient, outputs, linear.bias.grad)
                with fused.branches.fork(gradient, inputs):
                    _add_product(_widened(linear.weight.grad, inputs), gradient.t(), inputs)
                    if not has_relu:
                        torch.sum(gradient, dim=0, dtype=torch.float32, out=linear.bias.grad)
                if layer or is_awaited:
                    gradient = gradient @ fused.operand(_widened(linear.weight, inputs))
        return None, None, gradient if is_awaited else None, None, None


def _widened(weight: Tensor, inputs: Tensor) -> Tensor:
    """With as much of its rows' padding as the inputs have."""
    return weight.as_strided((len(weight), inputs.shape[1]), weight.stride())


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left @ right)


class _Interact(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: Kernels, first_bd: Tensor, vectors_btd: Tensor, width: int) -> Tensor:
        context.kernels = kernels
        context.save_for_backward(first_bd, vectors_btd)
        return kernels.interact(first_bd, vectors_btd, width)

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.kernels.interact_backward(grad_outputs[0].contiguous(), *context.saved_tensors), None
