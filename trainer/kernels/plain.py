"""The step's arithmetic in plain PyTorch. It runs anywhere, and is the reference for the fused kernels.

The updates are `torch.optim`'s: a row's gradients are summed over the batch, then applied once.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from hotset.trainer.kernels.interface import EPSILON, PADDING, Kernels, Lookups, Rows, Rule, look_up

_SNAPSHOT_ROWS = 1 << 18


def mlp(layers: nn.Sequential, inputs: Tensor) -> Tensor:
    outputs: Tensor = layers(inputs)
    return outputs


def read(vectors: Tensor | Lookups) -> Tensor:
    if isinstance(vectors, Tensor):
        return vectors
    arguments = (vectors.vectors_btd, vectors.records, vectors.slots_bt, vectors.padded)
    found: Tensor = _Read.apply(*arguments)  # type: ignore[no-untyped-call]
    return found


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors_btd: Tensor, records: Tensor, slots_bt: Tensor, padded: bool) -> Tensor:
        return look_up(records, slots_bt, vectors_btd.shape[2], padded=padded).contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return gradients[0], None, None, None


def interact(first_bd: Tensor, vectors: Tensor | Lookups) -> Tensor:
    """`first_bd`, and then the dot product of each pair among it and the vectors: (1, 0), (2, 0), (2, 1), ..."""
    features = torch.cat([first_bd.unsqueeze(1), read(vectors)], dim=1)
    count = features.shape[1]
    later, earlier = torch.tril_indices(count, count, offset=-1, device=features.device)
    products = torch.bmm(features, features.transpose(1, 2)).flatten(1)
    return torch.cat([first_bd, products.index_select(1, later * count + earlier)], dim=1)


def loss_gradient(logits_b: Tensor, labels_b: Tensor, weights_b: Tensor, scale: float, totals: Tensor) -> Tensor:
    """The gradient of `scale` times the weighted log loss. Adds that loss, and the weights, to `totals`."""
    loss = binary_cross_entropy_with_logits(logits_b, labels_b, weights_b, reduction="sum")
    totals += torch.stack([loss, weights_b.sum()])
    return (logits_b.sigmoid() - labels_b) * weights_b * scale


def descend(rule: Rule, weights: Tensor, state: Tensor, gradients: Tensor, lr: Tensor) -> None:
    """One step in place. A zero gradient changes nothing."""
    if rule != Rule.SGD:
        state.addcmul_(gradients, gradients)
        gradients = gradients / state.sqrt().add_(EPSILON)
    weights.addcmul_(gradients, lr, value=-1)


def watch(rows: Rows, slots_n: Tensor, gradients_nd: Tensor) -> Tensor:
    """Count the uses of watched rows, and return the gradients with zeros for the frozen ones."""
    if len(rows.uses) == 1:
        return gradients_nd
    watched = slots_n.clamp(max=len(rows.uses) - 1)
    rows.uses.index_add_(0, watched, gradients_nd.ne(0).any(dim=1).int())
    return gradients_nd.masked_fill(rows.frozen.index_select(0, watched).unsqueeze(1), 0)


def _watched(rows: Rows, slots_n: Tensor, gradients_nd: Tensor) -> tuple[Tensor, Tensor]:
    """To leave padding out would change the shapes. So it gives the first row a gradient of zero, which is no use."""
    gradients_nd = torch.where((slots_n == PADDING).unsqueeze(1), 0.0, gradients_nd)
    slots_n = slots_n.long().clamp(min=0)
    return slots_n, watch(rows, slots_n, gradients_nd)


def sum_rows(rows: Rows, slots_n: Tensor, numbers_n: Tensor, gradients_nd: Tensor, totals: Tensor) -> None:
    """`watch`, and set each of `totals` to the sum of the gradients that have its number."""
    _, gradients_nd = _watched(rows, slots_n, gradients_nd)
    totals.zero_().index_add_(0, numbers_n, gradients_nd)


def update_rows(rule: Rule, rows: Rows, slots_n: Tensor, gradients_nd: Tensor, lr: Tensor) -> None:
    """`watch`, and `descend` on each row that was looked up."""
    dim = gradients_nd.shape[1]
    slots_n, gradients_nd = _watched(rows, slots_n, gradients_nd)
    # Of a row's lookups one wins the claim, whichever, and collects the gradients of all.
    rows.claims.index_copy_(0, slots_n, torch.arange(len(slots_n), dtype=torch.int32, device=slots_n.device))
    winners = rows.claims.index_select(0, slots_n)
    totals = torch.zeros_like(gradients_nd).index_add_(0, winners, gradients_nd).index_select(0, winners)
    # Each lookup of a row now computes the same record, so their writes may come in any order.
    records = rows.records.index_select(0, slots_n)
    weights = records[:, :dim]
    state = records[:, dim:]
    if rule == Rule.ROWWISE_ADAGRAD:
        state.add_(totals.square().mean(dim=1, keepdim=True))
        weights.addcmul_(totals / state.sqrt().add_(EPSILON), lr, value=-1)
    else:
        descend(rule, weights, state, totals, lr)
    rows.records.index_copy_(0, slots_n, records)


def renew_snapshot(rows: Rows, snapshot: Tensor, l2: bool, moved: Tensor) -> None:
    """Copy the watched rows that were used into `snapshot`, and put into `moved` how far they were from it."""
    for first in range(0, len(snapshot), _SNAPSHOT_ROWS):
        piece = slice(first, min(first + _SNAPSHOT_ROWS, len(snapshot)))
        now = torch.where(rows.uses[piece, None] > 0, rows.records[piece, : snapshot.shape[1]], snapshot[piece])
        change = now - snapshot[piece]
        moved[piece] = change.norm(dim=1) if l2 else change.abs().amax(dim=1)
        snapshot[piece] = now


KERNELS = Kernels(
    name="plain",
    mlp=mlp,
    interact=interact,
    loss_gradient=loss_gradient,
    descend=descend,
    update_rows=update_rows,
    sum_rows=sum_rows,
    renew_snapshot=renew_snapshot,
)
