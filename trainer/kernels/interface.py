"""What the model and the optimiser ask of either set of kernels.

Shapes: b samples, t lookups in each, d the embedding size, n lookups in all. No kernel reads anything back from the
device, and no shape depends on the data, so a CUDA graph can hold them all.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

EPSILON = 1e-10  # torch.optim.Adagrad's

PADDING = -1
"""In place of an id, a row number or a slot, past a list's end. It reads as zeros, and updates and counts nothing."""


class Rule(enum.IntEnum):
    """How a gradient changes a weight and its state."""

    SGD = 0
    ADAGRAD = 1
    ROWWISE_ADAGRAD = 2
    """One sum for a whole row, of its gradient's mean square. Weights that are in no row get ADAGRAD."""

    def state_size(self, dim: int) -> int:
        """The values that it keeps for a row."""
        return {Rule.SGD: 0, Rule.ADAGRAD: dim, Rule.ROWWISE_ADAGRAD: 1}[self]


@dataclass(frozen=True)
class Rows:
    """Embedding rows in one memory. A record is a row's weights and then its optimiser state, which move as one."""

    records: Tensor
    claims: Tensor
    """[rows] int32: scratch for finding repeated rows without a sort."""
    uses: Tensor
    """[watched + 1] int32: the first rows' lookups with a gradient other than zero. The last entry is scratch."""
    frozen: Tensor
    """[watched + 1] bool: those of them that are not updated. The last entry is False."""

    @classmethod
    def unwatched(cls, records: Tensor) -> "Rows":
        return cls(
            records,
            claims=records.new_zeros(len(records), dtype=torch.int32),
            uses=records.new_zeros(1, dtype=torch.int32),
            frozen=records.new_zeros(1, dtype=torch.bool),
        )


@dataclass(frozen=True)
class Lookups:
    """Vectors that have not been read yet, so that a kernel can read them where it needs them."""

    records: Tensor
    slots_bt: Tensor
    vectors_btd: Tensor
    """Stands for `records[slots_bt, :d]` in autograd, and takes their gradient. Its own values are not read."""
    padded: bool = False
    """Whether a slot may be PADDING."""

    @classmethod
    def of(cls, records: Tensor, slots_bt: Tensor, dim: int, *, padded: bool = False) -> "Lookups":
        return cls(records, slots_bt, records.new_empty(()).expand(*slots_bt.shape, dim).requires_grad_(), padded)


def look_up(records: Tensor, slots: Tensor, dim: int, *, padded: bool = False) -> Tensor:
    """`records[slots, :dim]`. Only if `padded` may a slot be PADDING."""
    if padded:
        return torch.where((slots == PADDING).unsqueeze(-1), 0.0, look_up(records, slots.clamp(min=0), dim))
    return records.index_select(0, slots.flatten())[:, :dim].view(*slots.shape, dim)


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """`plain` has the reference for each, and says what it does."""

    name: str
    mlp: Callable[[nn.Sequential, Tensor], Tensor]
    interact: Callable[[Tensor, Tensor | Lookups], Tensor]
    loss_gradient: Callable[[Tensor, Tensor, Tensor, float, Tensor], Tensor]
    descend: Callable[[Rule, Tensor, Tensor, Tensor, Tensor], None]
    update_rows: Callable[[Rule, Rows, Tensor, Tensor, Tensor], None]
    sum_rows: Callable[[Rows, Tensor, Tensor, Tensor, Tensor], None]
    renew_snapshot: Callable[[Rows, Tensor, bool, Tensor], None]
