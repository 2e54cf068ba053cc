# mypy: disable-error-code="untyped-decorator"
"""The fused kernels for a GPU, in Triton. `plain` says what each computes.

A step is bound by its launches, so each kernel does as much as it can. A sample's features are its `first`
vector and then its looked-up ones. They are multiplied in tiles, so any number and size of them work.
"""

import triton
import triton.language as tl
from torch import Tensor

from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import EPSILON, PADDING, Rows, Rule

_TILE = tl.constexpr(32)
_BLOCK = tl.constexpr(1024)
_BIAS_SAMPLES = tl.constexpr(256)
_BIAS_COLUMNS = tl.constexpr(16)
_EPSILON = tl.constexpr(EPSILON)
_PADDING = tl.constexpr(PADDING)
_SGD = tl.constexpr(Rule.SGD.value)
_ROWWISE_ADAGRAD = tl.constexpr(Rule.ROWWISE_ADAGRAD.value)

renew_snapshot = plain.renew_snapshot  # no part of the step, so its launches do not matter
sum_rows = plain.sum_rows  # only with several ranks, where the exchange costs far more than these launches


def interact(first_bd: Tensor, records: Tensor, slots_bt: Tensor, outputs: Tensor) -> None:
    samples, columns = slots_bt.shape
    dim = first_bd.shape[1]
    tiles = triton.cdiv(columns + 1, _TILE.value)
    sizes = (records.stride(0), columns, dim, _dim_block(dim))
    _interact[samples, tiles, tiles](first_bd, records, slots_bt, outputs, *sizes, num_warps=2)


def interact_backward(
    of_outputs: Tensor, first_bd: Tensor, records: Tensor, slots_bt: Tensor, of_first: Tensor, of_vectors: Tensor
) -> None:
    samples, columns = slots_bt.shape
    dim = first_bd.shape[1]
    grid = (samples, triton.cdiv(columns + 1, _TILE.value), triton.cdiv(dim, _dim_block(dim)))
    sizes = (records.stride(0), columns, dim, _dim_block(dim))
    _interact_backward[grid](of_outputs, first_bd, records, slots_bt, of_first, of_vectors, *sizes, num_warps=2)


def relu_backward(of_outputs: Tensor, outputs: Tensor, of_sums: Tensor, of_bias: Tensor) -> None:
    grid = (triton.cdiv(len(of_bias), _BIAS_COLUMNS.value),)
    _relu_backward[grid](of_outputs, outputs, of_sums, of_bias, *outputs.shape, num_warps=8)


def loss_gradient(logits_b: Tensor, labels_b: Tensor, weights_b: Tensor, scale: float, totals: Tensor) -> Tensor:
    samples = len(logits_b)
    gradient = logits_b.new_empty(samples)
    strides = (logits_b.stride(0), labels_b.stride(0), weights_b.stride(0))
    grid = (triton.cdiv(samples, _BLOCK.value),)
    _loss_gradient[grid](logits_b, labels_b, weights_b, gradient, totals, scale, samples, *strides)
    return gradient


def descend(rule: Rule, weights: Tensor, state: Tensor, gradients: Tensor, lr: Tensor) -> None:
    _descend[(triton.cdiv(len(weights), _BLOCK.value),)](weights, state, gradients, lr, len(weights), rule.value)


def update_rows(rule: Rule, rows: Rows, slots_n: Tensor, gradients_nd: Tensor, lr: Tensor) -> None:
    """One lookup of each row wins its claim, collects the gradients of all, and applies them.

    These are three kernels, because each must have ended for every lookup before the next begins.
    """
    lookups, dim = gradients_nd.shape
    totals = gradients_nd.new_empty(lookups, dim)
    block = _BLOCK.value // _dim_block(dim)
    grid = (triton.cdiv(lookups, block),)
    shared = (slots_n, rows.claims, totals, lookups, dim, block, _dim_block(dim))
    _claim[grid](*shared)
    _collect[grid](gradients_nd, rows.uses, rows.frozen, len(rows.uses) - 1, *shared)
    _apply[grid](rows.records, lr, rows.records.stride(0), rule.value, *shared)


def _dim_block(dim: int) -> int:
    """`tl.dot` needs at least 16."""
    return int(min(max(triton.next_power_of_2(dim), 16), 64))


@triton.jit
def _features(
    first: tl.tensor,
    records: tl.tensor,
    slots: tl.tensor,
    sample: tl.tensor,
    f: tl.tensor,
    d: tl.tensor,
    width: tl.constexpr,
    columns: tl.constexpr,
    dim: tl.constexpr,
) -> tl.tensor:
    """[f, d] of a sample's features, with zeros past their ends."""
    looked_up = (f >= 1) & (f <= columns)
    slot = tl.load(slots + sample * columns + f - 1, mask=looked_up, other=0).to(tl.int64)
    inside = looked_up[:, None] & (d < dim)[None, :]
    vectors = tl.load(records + slot[:, None] * width + d[None, :], mask=inside, other=0.0)
    own = tl.load(first + sample * dim + d, mask=d < dim, other=0.0)
    return tl.where((f == 0)[:, None], own[None, :], vectors)


@triton.jit
def _interact(
    first: tl.tensor,
    records: tl.tensor,
    slots: tl.tensor,
    outputs: tl.tensor,
    width: tl.constexpr,
    columns: tl.constexpr,
    dim: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    if tl.program_id(2) <= tl.program_id(1):
        i = tl.program_id(1) * _TILE + tl.arange(0, _TILE)
        j = tl.program_id(2) * _TILE + tl.arange(0, _TILE)
        output = outputs + sample * (dim + columns * (columns + 1) // 2)
        products = tl.zeros((_TILE, _TILE), tl.float32)
        for start in range(0, dim, dim_block):
            d = start + tl.arange(0, dim_block)
            later = _features(first, records, slots, sample, i, d, width, columns, dim)
            earlier = _features(first, records, slots, sample, j, d, width, columns, dim)
            products += tl.dot(later, tl.trans(earlier), input_precision="ieee")
            copied = (d < dim) & (tl.program_id(1) == 0)
            tl.store(output + d, tl.load(first + sample * dim + d, mask=copied), mask=copied)
        pair = (i * (i - 1) // 2)[:, None] + j[None, :]
        tl.store(output + dim + pair, products, mask=(j[None, :] < i[:, None]) & (i <= columns)[:, None])


@triton.jit
def _interact_backward(
    of_outputs: tl.tensor,
    first: tl.tensor,
    records: tl.tensor,
    slots: tl.tensor,
    of_first: tl.tensor,
    of_vectors: tl.tensor,
    width: tl.constexpr,
    columns: tl.constexpr,
    dim: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    i = tl.program_id(1) * _TILE + tl.arange(0, _TILE)
    d = tl.program_id(2) * dim_block + tl.arange(0, dim_block)
    of_output = of_outputs + sample * (dim + columns * (columns + 1) // 2)
    gradients = tl.zeros((_TILE, dim_block), tl.float32)
    for start in range(0, columns + 1, _TILE):
        j = start + tl.arange(0, _TILE)
        later = tl.maximum(i[:, None], j[None, :])
        earlier = tl.minimum(i[:, None], j[None, :])
        is_pair = (earlier < later) & (later <= columns)
        of_pairs = tl.load(of_output + dim + later * (later - 1) // 2 + earlier, mask=is_pair, other=0.0)
        others = _features(first, records, slots, sample, j, d, width, columns, dim)
        gradients += tl.dot(of_pairs, others, input_precision="ieee")
    looked_up = ((i >= 1) & (i <= columns))[:, None] & (d < dim)[None, :]
    tl.store(of_vectors + (sample * columns + i[:, None] - 1) * dim + d[None, :], gradients, mask=looked_up)
    own = (d < dim) & (tl.program_id(1) == 0)
    through_pairs = tl.sum(tl.where((i == 0)[:, None], gradients, 0.0), axis=0)
    tl.store(of_first + sample * dim + d, through_pairs + tl.load(of_output + d, mask=own, other=0.0), mask=own)


@triton.jit
def _relu_backward(
    of_outputs: tl.tensor,
    outputs: tl.tensor,
    of_sums: tl.tensor,
    of_bias: tl.tensor,
    samples: tl.constexpr,
    width: tl.constexpr,
) -> None:
    column = tl.program_id(0) * _BIAS_COLUMNS + tl.arange(0, _BIAS_COLUMNS)
    totals = tl.zeros((_BIAS_SAMPLES, _BIAS_COLUMNS), tl.float32)
    for start in range(0, samples, _BIAS_SAMPLES):
        sample = start + tl.arange(0, _BIAS_SAMPLES)
        place = sample.to(tl.int64)[:, None] * width + column[None, :]
        inside = (sample < samples)[:, None] & (column < width)[None, :]
        gradient = tl.load(of_outputs + place, mask=inside, other=0.0)
        gradient = tl.where(tl.load(outputs + place, mask=inside, other=0.0) <= 0, 0.0, gradient)
        tl.store(of_sums + place, gradient, mask=inside)
        totals += gradient
    tl.store(of_bias + column, tl.sum(totals, axis=0), mask=column < width)


@triton.jit
def _loss_gradient(
    logits: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    totals: tl.tensor,
    scale: tl.tensor,
    samples: tl.constexpr,
    logit_stride: tl.constexpr,
    label_stride: tl.constexpr,
    weight_stride: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    inside = sample < samples
    logit = tl.load(logits + sample * logit_stride, mask=inside, other=0.0)
    label = tl.load(labels + sample * label_stride, mask=inside, other=0.0)
    weight = tl.load(weights + sample * weight_stride, mask=inside, other=0.0)
    small = tl.exp(-tl.abs(logit))
    probability = tl.where(logit >= 0, 1.0, small) / (1 + small)
    tl.store(gradient + sample, (probability - label) * weight * scale, mask=inside)
    loss = tl.maximum(logit, 0.0) - logit * label + tl.log(1 + small)
    tl.atomic_add(totals, tl.sum(loss * weight).to(tl.float64), sem="relaxed")
    tl.atomic_add(totals + 1, tl.sum(weight).to(tl.float64), sem="relaxed")


@triton.jit
def _step(
    weights: tl.tensor, state: tl.tensor, gradient: tl.tensor, lr: tl.tensor, mask: tl.tensor, rule: tl.constexpr
) -> None:
    if rule != _SGD:
        squares = tl.load(state, mask=mask, other=0.0) + gradient * gradient
        tl.store(state, squares, mask=mask)
        gradient = gradient / (tl.sqrt_rn(squares) + _EPSILON)
    tl.store(weights, tl.load(weights, mask=mask, other=0.0) - tl.load(lr) * gradient, mask=mask)


@triton.jit
def _descend(
    weights: tl.tensor, state: tl.tensor, gradients: tl.tensor, lr: tl.tensor, size: tl.constexpr, rule: tl.constexpr
) -> None:
    place = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    gradient = tl.load(gradients + place, mask=place < size, other=0.0)
    _step(weights + place, state + place, gradient, lr, place < size, rule)


@triton.jit
def _lookups(slots: tl.tensor, lookups: tl.tensor, block: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's lookups: their numbers, whether they exist and are no padding, and their slots."""
    lookup = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    slot = tl.load(slots + lookup, mask=lookup < lookups, other=_PADDING).to(tl.int64)
    return lookup, slot != _PADDING, slot


@triton.jit
def _claim(
    slots: tl.tensor,
    claims: tl.tensor,
    totals: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    tl.store(claims + slot, lookup.to(tl.int32), mask=inside)
    for start in range(0, dim, dim_block):
        d = start + tl.arange(0, dim_block)
        tl.store(totals + lookup[:, None] * dim + d[None, :], 0.0, mask=inside[:, None] & (d < dim)[None, :])


@triton.jit
def _collect(
    gradients: tl.tensor,
    uses: tl.tensor,
    frozen: tl.tensor,
    watched: tl.tensor,
    slots: tl.tensor,
    claims: tl.tensor,
    totals: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    winner = tl.load(claims + slot, mask=inside, other=0).to(tl.int64)
    is_watched = inside & (slot < watched)
    moves = tl.load(frozen + slot, mask=is_watched, other=0) == 0
    nonzero = tl.zeros((block,), tl.int32)
    for start in range(0, dim, dim_block):
        d = start + tl.arange(0, dim_block)
        mask = inside[:, None] & (d < dim)[None, :]
        gradient = tl.load(gradients + lookup[:, None] * dim + d[None, :], mask=mask, other=0.0)
        nonzero += tl.sum((gradient != 0).to(tl.int32), axis=1)
        tl.atomic_add(totals + winner[:, None] * dim + d[None, :], gradient, mask=mask & moves[:, None], sem="relaxed")
    tl.atomic_add(uses + slot, 1, mask=is_watched & (nonzero > 0), sem="relaxed")


@triton.jit
def _apply(
    records: tl.tensor,
    lr: tl.tensor,
    width: tl.constexpr,
    rule: tl.constexpr,
    slots: tl.tensor,
    claims: tl.tensor,
    totals: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    won = tl.load(claims + slot, mask=inside, other=-1) == lookup
    if rule == _ROWWISE_ADAGRAD:
        squares = tl.zeros((block,), tl.float32)
        for start in range(0, dim, dim_block):
            d = start + tl.arange(0, dim_block)
            mask = won[:, None] & (d < dim)[None, :]
            total = tl.load(totals + lookup[:, None] * dim + d[None, :], mask=mask, other=0.0)
            squares += tl.sum(total * total, axis=1)
        state = records + slot * width + dim
        squares = squares / dim + tl.load(state, mask=won, other=0.0)
        tl.debug_barrier()  # several threads may read one row's state, and none may find the new value
        tl.store(state, squares, mask=won)
        divisor = tl.sqrt_rn(squares) + _EPSILON
    for start in range(0, dim, dim_block):
        d = start + tl.arange(0, dim_block)
        mask = won[:, None] & (d < dim)[None, :]
        total = tl.load(totals + lookup[:, None] * dim + d[None, :], mask=mask, other=0.0)
        weights = records + slot[:, None] * width + d[None, :]
        if rule == _ROWWISE_ADAGRAD:
            _step(weights, weights, total / divisor[:, None], lr, mask, _SGD)
        else:
            _step(weights, weights + dim, total, lr, mask, rule)
