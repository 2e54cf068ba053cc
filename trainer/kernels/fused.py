"""A backend's kernels, `cpu` or `gpu`, joined to autograd. They take contiguous float32 tensors."""

import functools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import Kernels, Lookups


def kernels_of(backend: ModuleType) -> Kernels:
    return Kernels(
        name="fused",
        mlp=functools.partial(_mlp, backend),
        interact=functools.partial(_interact, backend),
        loss_gradient=backend.loss_gradient,
        descend=backend.descend,
        update_rows=backend.update_rows,
        sum_rows=backend.sum_rows,
        renew_snapshot=backend.renew_snapshot,
    )


def _mlp(backend: ModuleType, layers: nn.Sequential, values: Tensor) -> Tensor:
    """`layers` are Linear and ReLU in turn."""
    if torch.is_autocast_enabled(values.device.type):
        return plain.mlp(layers, values)
    modules = list(layers)
    for linear in modules[:-1:2]:
        values = _LinearReLU.apply(backend, values, linear.weight, linear.bias)  # type: ignore[no-untyped-call]
    return modules[-1](values) if len(modules) % 2 else values


class _LinearReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, backend: ModuleType, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        outputs = torch._addmm_activation(bias, inputs, weight.t())  # cuBLASLt does all three in one kernel
        context.backend = backend
        context.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = context.saved_tensors
        of_sums = torch.empty_like(outputs)
        of_bias = outputs.new_empty(outputs.shape[1])
        context.backend.relu_backward(gradients[0].contiguous(), outputs, of_sums, of_bias)
        of_inputs = of_sums @ weight if context.needs_input_grad[1] else None
        return None, of_inputs, of_sums.t() @ inputs, of_bias


def _interact(backend: ModuleType, first_bd: Tensor, vectors: Tensor | Lookups) -> Tensor:
    if isinstance(vectors, Tensor) or vectors.padded:
        vectors = plain.read(vectors)
        records = vectors.detach().float().contiguous().flatten(0, 1)
        slots = torch.arange(len(records), dtype=torch.int32, device=records.device)
        vectors = Lookups(records, slots.view(vectors.shape[:2]), vectors)
    arguments = (first_bd.float().contiguous(), vectors.vectors_btd, vectors.records, vectors.slots_bt)
    outputs: Tensor = _Interact.apply(backend, *arguments)  # type: ignore[no-untyped-call]
    return outputs


class _Interact(torch.autograd.Function):
    """The vectors are never written out. The backward pass reads them again, while they are in the cache."""

    @staticmethod
    def forward(
        context: Any, backend: ModuleType, first_bd: Tensor, vectors_btd: Tensor, records: Tensor, slots_bt: Tensor
    ) -> Tensor:
        samples, columns, dim = vectors_btd.shape
        outputs = first_bd.new_empty(samples, dim + columns * (columns + 1) // 2)
        backend.interact(first_bd, records, slots_bt, outputs)
        context.backend = backend
        context.save_for_backward(first_bd, records, slots_bt)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        first_bd, records, slots_bt = context.saved_tensors
        of_first = torch.empty_like(first_bd)
        of_vectors = first_bd.new_empty(*slots_bt.shape, first_bd.shape[1])
        context.backend.interact_backward(gradients[0].contiguous(), first_bd, records, slots_bt, of_first, of_vectors)
        return None, of_first, of_vectors, None, None
