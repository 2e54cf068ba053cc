"""The rows' gradients, from the backward pass to the step.

Rows are no `nn.Parameter`s: they are too many, and move between host and device. So one small parameter, the *anchor*,
stands for them. Autograd reaches a lookup through it, and what `requires_grad_` and `zero_grad` do to it, called on the
layer or on any module above, holds for the rows.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from hotset.trainer.embedding.store import Slots

_WAS_STEPPED = "hotset_was_stepped"


class Lookup(torch.autograd.Function):
    """Gives what `read` does, and hands its gradient to `receive`."""

    @staticmethod
    def forward(context: Any, anchor: Tensor, read: Callable[[], Tensor], receive: Callable[[Tensor], None]) -> Tensor:
        context.anchor = anchor
        context.receive = receive
        return read()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        context.receive(gradients[0])
        return torch.zeros_like(context.anchor), None, None


@dataclass
class LookupGradient:
    slots: Slots
    gradient: Tensor
    """[*slots.shape, dim]"""


class _AnchorGradient(Tensor):
    """It is always zero, so it has to remember a `zero_grad(set_to_none=False)`."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    was_zeroed = False

    def zero_(self) -> Self:
        self.was_zeroed = True
        return self


class PendingGradients:
    """Those that have arrived since the last step, and that no `zero_grad` has dropped."""

    def __init__(self) -> None:
        self._lookups: list[LookupGradient] = []
        _watch_optimizers()

    def add(self, anchor: nn.Parameter, lookup: LookupGradient) -> None:
        self.current(anchor).append(lookup)
        setattr(anchor, _WAS_STEPPED, False)
        if _is_cleared(anchor):
            anchor.grad = torch.zeros_like(anchor).as_subclass(_AnchorGradient)

    def current(self, anchor: nn.Parameter) -> list[LookupGradient]:
        """An optimiser that has the anchor may step and clear it before the layer steps. That drops nothing."""
        if _is_cleared(anchor) and not getattr(anchor, _WAS_STEPPED, False):
            self._lookups = []
        return self._lookups

    def as_parameters(self, anchor: nn.Parameter) -> list[Tensor]:
        """Tensors that have the gradients as their `.grad`, for those who change them in place."""
        parameters = []
        for lookup in self.current(anchor):
            lookup.gradient = lookup.gradient.clone(memory_format=torch.contiguous_format)  # autograd may share it
            parameters.append(lookup.gradient.new_empty(()).expand_as(lookup.gradient))
            parameters[-1].grad = lookup.gradient
        return parameters

    def clear(self) -> None:
        self._lookups = []


def _is_cleared(anchor: nn.Parameter) -> bool:
    return anchor.grad is None or getattr(anchor.grad, "was_zeroed", False)


@functools.cache
def _watch_optimizers() -> None:
    """A layer cannot know which optimisers have its anchor, so all are asked."""

    def mark_anchors(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if hasattr(parameter, _WAS_STEPPED):
                    setattr(parameter, _WAS_STEPPED, True)

    register_optimizer_step_post_hook(mark_anchors)
