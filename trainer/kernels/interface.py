"""What every set of kernels computes. The modules `plain`, `cpu` and `gpu` are each such a set.

Shapes: b samples, t lookups in each, d the embedding size, n lookups in all. No kernel reads anything back from the
device, and no shape depends on the data, so a CUDA graph can hold them all. Tensors are contiguous, but for the
columns that `loss_backward` takes.
"""

import enum
from typing import Protocol

from torch import Tensor

EPSILON = 1e-10  # torch.optim.Adagrad's

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8

AVERAGE_POWER = 3
"""Step t counts in the weights' average as t to this power does, so that covers about the last quarter of the steps."""
LEAST_AVERAGE_SHARE = 0.002
"""Of the newest weights. The rows are not averaged, so the MLPs must not fall far behind them."""

PADDING = -1
"""In place of an id, a row number or a slot, where there is no lookup. It reads as zeros, and updates nothing."""

ALIGNMENT = 8
"""A GPU's fastest matrix products need each row of a matrix to start at a multiple of 16 bytes, in bfloat16 too."""


def aligned(width: int) -> int:
    return width + -width % ALIGNMENT


class Optimizer(enum.IntEnum):
    """How a gradient changes a weight and its state."""

    SGD = 0
    ADAGRAD = 1
    ROWWISE_ADAGRAD = 2
    """One sum for a whole row, of its gradient's mean square. Weights that are in no row get ADAGRAD."""

    @classmethod
    def named(cls, name: str) -> "Optimizer":
        return cls[name.upper().replace("-", "_")]

    def state_size(self, dim: int) -> int:
        """The values that it keeps for a row."""
        return {Optimizer.SGD: 0, Optimizer.ADAGRAD: dim, Optimizer.ROWWISE_ADAGRAD: 1}[self]


class Kernels(Protocol):
    """A *record* is a row's weights and then its optimiser state, and a *slot* is a record's index."""

    NAME: str

    def look_up(self, records: Tensor, slots: Tensor, dim: int) -> Tensor:
        """`records[slots, :dim]`."""

    def interact(self, first_bd: Tensor, vectors_btd: Tensor, width: int) -> Tensor:
        """[b, width]: `first_bd`; the dot product of each pair among it and the vectors; and then zeros.

        The pairs come in the order (1, 0), (2, 0), (2, 1), ..., where 0 is `first_bd`.
        """

    def interact_backward(self, grad_outputs: Tensor, first_bd: Tensor, vectors_btd: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of `first_bd` and of the vectors."""

    def relu_backward(self, grad_outputs: Tensor, outputs: Tensor, grad_bias: Tensor) -> Tensor:
        """The gradient before a ReLU. Its sum over the samples is added to `grad_bias`."""

    def loss_backward(
        self, logits_b: Tensor, labels_b: Tensor, weights_b: Tensor, scale: float, totals: Tensor
    ) -> Tensor:
        """The gradient of `scale` times the weighted log loss. That loss and the weights are added to `totals`."""

    def update_dense(self, optimizer: Optimizer, weights: Tensor, state: Tensor, gradients: Tensor, lr: Tensor) -> None:
        """One step of `torch.optim`'s arithmetic, in place. It leaves the gradients zero."""

    def adam(
        self,
        weights: Tensor,
        moments: Tensor,
        squares: Tensor,
        averages: Tensor,
        gradients: Tensor,
        lr: Tensor,
        steps: Tensor,
    ) -> None:
        """The same for `torch.optim.Adam`, and then the average moves. `steps` has the number of this step for each."""

    def update_rows(
        self, optimizer: Optimizer, records: Tensor, claims: Tensor, slots_n: Tensor, gradients_nd: Tensor, lr: Tensor
    ) -> None:
        """One step for the rows that were looked up: each one's gradients are summed, and then applied once.

        `claims` is int32 scratch with an entry for each record, by which repeated rows are found without a sort.
        """

    def sum_rows(self, groups_n: Tensor, gradients_nd: Tensor, totals: Tensor) -> None:
        """Add each gradient to its group's row of `totals`."""

    def count_uses(self, uses: Tensor, slots_n: Tensor, gradients_nd: Tensor) -> None:
        """Count the lookups with a gradient other than zero, of the first `len(uses)` slots."""

    def renew_snapshot(self, records: Tensor, uses: Tensor, snapshot: Tensor, l2: bool, moved: Tensor) -> None:
        """Copy the first rows into `snapshot` if they were used, and put into `moved` how far they were from it."""
