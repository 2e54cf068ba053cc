"""Weight decay that touches only the rows in use, and equals a decay of all rows at every step.

A *clock* adds up minus the logarithm of each step's factor. The last value of a record is the clock at which its
weights were last brought up to date, so what they still owe is a factor of exp(that - clock).
"""

import torch
from torch import Tensor

_LEAST_EXPONENT = -30
"""A row that owes more is as good as zero. Smaller numbers still would be denormal, and slow."""


class Decay:
    """Each step multiplies the weights by 1 - lr * `rate`, as AdamW does."""

    def __init__(self, rate: float, device: torch.device) -> None:
        self._rate = rate
        self.clock = torch.zeros((), dtype=torch.float64, device=device)

    def advance(self, lr: Tensor) -> None:
        self.clock -= torch.log1p(lr.double() * -self._rate)

    def weights_of(self, records: Tensor, dim: int) -> Tensor:
        return weights_at(self.clock, records, dim)

    def settle(self, records: Tensor, slots_n: Tensor, dim: int) -> None:
        """Bring some records up to date. Each lookup of a row computes the same, so they may write in any order."""
        slots = slots_n.long().clamp(min=0)
        used = records.index_select(0, slots)
        used[:, :dim] = self.weights_of(used, dim)
        used[:, -1] = self.clock.to(used.device, torch.float32)
        records.index_copy_(0, slots, used)


def weights_at(clock: Tensor, records: Tensor, dim: int) -> Tensor:
    """The clock is rounded as the records have it, so that its rounding errors cancel and never add up."""
    exponents = records[..., -1:] - clock.to(records.device, torch.float32)
    return records[..., :dim] * exponents.clamp(min=_LEAST_EXPONENT).exp()


def settled(clock: Tensor, records: Tensor, dim: int) -> Tensor:
    """The records as they would be without this scheme: their weights up to date, and no clock at their end."""
    return torch.cat([weights_at(clock, records, dim), records[:, dim:-1]], dim=1)
