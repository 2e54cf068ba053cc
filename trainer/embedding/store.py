"""Rows in one memory, and their sparse update.

A record is a row's weights followed by its optimiser state, so the state goes wherever the row goes.
The arithmetic is `torch.optim`'s: a row's gradients are summed over the batch, then applied once.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_EPSILON = 1e-10  # torch.optim.Adagrad's


def descend(weights: Tensor, squares: Tensor, gradients: Tensor, lr: float) -> None:
    """One step of Adagrad in place, or of SGD where `squares` is empty. A zero gradient changes nothing."""
    if squares.numel():
        squares.addcmul_(gradients, gradients)
        weights.addcdiv_(gradients, squares.sqrt().add_(_EPSILON), value=-lr)
    else:
        weights.add_(gradients, alpha=-lr)


class Store:
    def __init__(self, rows: int, dim: int, width: int, device: torch.device) -> None:
        self.dim = dim
        self.records = torch.zeros(rows, width, device=device)
        self.claims = torch.zeros(rows, dtype=torch.int32, device=device)
        """Scratch for finding repeated rows without a sort."""
        self.uses = torch.zeros(0, dtype=torch.int32, device=device)
        self.frozen = torch.zeros(0, dtype=torch.bool, device=device)

    @property
    def nbytes(self) -> int:
        return self.records.nbytes + self.claims.nbytes

    def watch(self, hot_rows: int) -> None:
        """Count the uses of hot rows from now on, and let them be frozen. One more entry serves the rest."""
        self.uses = self.uses.new_zeros(hot_rows + 1)
        self.frozen = self.frozen.new_zeros(hot_rows + 1)

    def look_up(self, rows: Tensor) -> Tensor:
        return self.records.index_select(0, rows.flatten())[:, : self.dim].view(*rows.shape, self.dim)

    def update(self, rows: Tensor, gradients: Tensor, lr: float) -> None:
        """Apply one gradient for each lookup. A lookup whose gradient is zero is no use of its row."""
        rows, gradients = rows.flatten(), gradients.reshape(-1, self.dim).contiguous()
        if self.records.device.type == "cpu":
            arrays = (self.records, self.claims, self.uses, self.frozen, rows, gradients)
            _update_in_loops(*(tensor.numpy() for tensor in arrays), np.float32(lr))
        else:
            self.update_in_tensors(rows, gradients, lr)

    def update_in_tensors(self, rows: Tensor, gradients: Tensor, lr: float) -> None:
        """No shape here depends on the data and nothing is read back, so a CUDA graph can hold it."""
        if len(self.uses):
            watched = rows.clamp(max=len(self.uses) - 1)
            self.uses.index_add_(0, watched, gradients.ne(0).any(dim=1).int())
            gradients = gradients.masked_fill(self.frozen.index_select(0, watched).unsqueeze(1), 0)
        # Of a row's lookups one wins the claim, whichever, and collects the gradients of all.
        self.claims.index_copy_(0, rows, torch.arange(len(rows), dtype=torch.int32, device=rows.device))
        winners = self.claims.index_select(0, rows)
        totals = torch.zeros_like(gradients).index_add_(0, winners, gradients).index_select(0, winners)
        # Each lookup of a row now computes the same record, so their writes may come in any order.
        records = self.records.index_select(0, rows)
        descend(records[:, : self.dim], records[:, self.dim :], totals, lr)
        self.records.index_copy_(0, rows, records)


@numba.njit(nogil=True, cache=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _update_in_loops(
    records: NDArray[np.float32],
    claims: NDArray[np.int32],
    uses: NDArray[np.int32],
    frozen: NDArray[np.bool_],
    rows: NDArray[np.int64],
    gradients: NDArray[np.float32],
    lr: np.float32,
) -> None:
    """The same update for host memory, where it is faster to visit each distinct row once."""
    dim = gradients.shape[1]
    distinct, totals, count = np.empty_like(rows), np.empty_like(gradients), 0
    for i, row in enumerate(rows):
        if row < len(uses) - 1:
            for d in range(dim):
                if gradients[i, d] != 0:
                    uses[row] += 1
                    break
            if frozen[row]:
                continue
        slot = claims[row]
        if slot < count and distinct[slot] == row:
            for d in range(dim):
                totals[slot, d] += gradients[i, d]
        else:
            claims[row], distinct[count] = count, row
            for d in range(dim):
                totals[count, d] = gradients[i, d]
            count += 1
    for slot in range(count):
        weights, squares = records[distinct[slot], :dim], records[distinct[slot], dim:]
        total = totals[slot]
        for d in range(len(squares)):
            squares[d] += total[d] * total[d]
            total[d] /= np.sqrt(squares[d]) + np.float32(_EPSILON)
        for d in range(dim):
            weights[d] -= lr * total[d]
