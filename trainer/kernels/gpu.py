# mypy: disable-error-code="untyped-decorator"
"""The fused kernels for a GPU, in Triton. `interface` says what each computes.

A step is bound by its launches, so each kernel does as much as it can. A sample's features are its `first`
vector and then its looked-up ones. They are multiplied in tiles, so any number and size of them work.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import (
    ADAM_BETAS,
    ADAM_EPSILON,
    ALIGNMENT,
    AVERAGE_POWER,
    EPSILON,
    LEAST_AVERAGE_SHARE,
    PADDING,
    Optimizer,
)

NAME = "fused"

_TILE = tl.constexpr(32)
_BLOCK = tl.constexpr(1024)
_BIAS_SAMPLES = tl.constexpr(32)
_ALIGNMENT = tl.constexpr(ALIGNMENT)
_EPSILON = tl.constexpr(EPSILON)
_MOMENT_SHARE = tl.constexpr(1 - ADAM_BETAS[0])
_SQUARE_SHARE = tl.constexpr(1 - ADAM_BETAS[1])
_LOG_FIRST_BETA = tl.constexpr(math.log(ADAM_BETAS[0]))
_LOG_SECOND_BETA = tl.constexpr(math.log(ADAM_BETAS[1]))
_ADAM_EPSILON = tl.constexpr(ADAM_EPSILON)
_AVERAGE_POWER = tl.constexpr(AVERAGE_POWER)
_LEAST_AVERAGE_SHARE = tl.constexpr(LEAST_AVERAGE_SHARE)
_PADDING = tl.constexpr(PADDING)
_SGD = tl.constexpr(Optimizer.SGD.value)
_ROWWISE_ADAGRAD = tl.constexpr(Optimizer.ROWWISE_ADAGRAD.value)

renew_snapshot = plain.renew_snapshot  # no part of the step, so its launches do not matter
sum_rows = plain.sum_rows  # one launch as it is


def look_up(records: Tensor, slots: Tensor, dim: int) -> Tensor:
    vectors = records.new_empty(*slots.shape, dim)
    grid, lookups = _by_lookup(slots.flatten(), dim)
    _look_up[grid](records, vectors, records.stride(0), *lookups)
    return vectors


def interact(first_bd: Tensor, vectors_btd: Tensor, width: int) -> Tensor:
    samples, columns, dim = vectors_btd.shape
    outputs = first_bd.new_empty(samples, width)
    tiles = triton.cdiv(columns + 1, _TILE.value)
    _interact[samples, tiles, tiles](first_bd, vectors_btd, outputs, width, columns, dim, _dim_block(dim), num_warps=2)
    return outputs


def interact_backward(grad_outputs: Tensor, first_bd: Tensor, vectors_btd: Tensor) -> tuple[Tensor, Tensor]:
    samples, columns, dim = vectors_btd.shape
    gradients = (torch.empty_like(first_bd), torch.empty_like(vectors_btd))
    grid = (samples, triton.cdiv(columns + 1, _TILE.value), triton.cdiv(dim, _dim_block(dim)))
    sizes = (grad_outputs.shape[1], columns, dim, _dim_block(dim))
    warps = 2 if dim <= 16 else 4  # two would run out of registers on a larger tile
    _interact_backward[grid](grad_outputs, first_bd, vectors_btd, *gradients, *sizes, num_warps=warps)
    return gradients


def relu_backward(grad_outputs: Tensor, outputs: Tensor, grad_bias: Tensor) -> Tensor:
    samples, width = outputs.shape
    gradient = torch.empty_like(outputs)
    grid = (triton.cdiv(samples, _BIAS_SAMPLES.value), triton.cdiv(width, _dim_block(width)))
    _relu_backward[grid](grad_outputs, outputs, gradient, grad_bias, samples, width, _dim_block(width))
    return gradient


def loss_backward(logits_b: Tensor, labels_b: Tensor, weights_b: Tensor, scale: float, totals: Tensor) -> Tensor:
    samples = len(logits_b)
    gradient = logits_b.new_empty(samples)
    strides = (logits_b.stride(0), labels_b.stride(0), weights_b.stride(0))
    grid = (triton.cdiv(samples, _BLOCK.value),)
    _loss_backward[grid](logits_b, labels_b, weights_b, gradient, totals, scale, samples, *strides)
    return gradient


def update_dense(optimizer: Optimizer, weights: Tensor, state: Tensor, gradients: Tensor, lr: Tensor) -> None:
    grid = (triton.cdiv(len(weights), _BLOCK.value),)
    _update_dense[grid](weights, state, gradients, lr, len(weights), optimizer.value)


def adam(
    weights: Tensor, moments: Tensor, squares: Tensor, averages: Tensor, gradients: Tensor, lr: Tensor, steps: Tensor
) -> None:
    grid = (triton.cdiv(len(weights), _BLOCK.value),)
    _adam[grid](weights, moments, squares, averages, gradients, lr, steps, len(weights))


def update_rows(
    optimizer: Optimizer, records: Tensor, claims: Tensor, slots_n: Tensor, gradients_nd: Tensor, lr: Tensor
) -> None:
    """One lookup of each row wins its claim, collects the gradients of all, and applies them.

    These are three kernels, because each must have ended for every lookup before the next begins.
    """
    totals = torch.empty_like(gradients_nd)
    grid, lookups = _by_lookup(slots_n, gradients_nd.shape[1])
    _claim[grid](claims, totals, *lookups)
    _collect[grid](gradients_nd, claims, totals, *lookups)
    _apply[grid](records, lr, records.stride(0), optimizer.value, claims, totals, *lookups)


def count_uses(uses: Tensor, slots_n: Tensor, gradients_nd: Tensor) -> None:
    grid, lookups = _by_lookup(slots_n, gradients_nd.shape[1])
    _count_uses[grid](gradients_nd, uses, len(uses), *lookups)


def _by_lookup(slots_n: Tensor, dim: int) -> tuple[tuple[int], tuple[Tensor, int, int, int, int]]:
    """The grid and the last arguments of a kernel whose programs each take a block of lookups."""
    block = _BLOCK.value // _dim_block(dim)
    return (triton.cdiv(len(slots_n), block),), (slots_n, len(slots_n), dim, block, _dim_block(dim))


def _dim_block(dim: int) -> int:
    """`tl.dot` needs at least 16."""
    return int(min(max(triton.next_power_of_2(dim), 16), 64))


@triton.jit
def _features(
    first: tl.tensor,
    vectors: tl.tensor,
    sample: tl.tensor,
    f: tl.tensor,
    d: tl.tensor,
    columns: tl.constexpr,
    dim: tl.constexpr,
) -> tl.tensor:
    """[f, d] of a sample's features, with zeros past their ends."""
    inside = ((f >= 1) & (f <= columns))[:, None] & (d < dim)[None, :]
    looked_up = tl.load(vectors + (sample * columns + f[:, None] - 1) * dim + d[None, :], mask=inside, other=0.0)
    own = tl.load(first + sample * dim + d, mask=d < dim, other=0.0)
    return tl.where((f == 0)[:, None], own[None, :], looked_up)


@triton.jit
def _interact(
    first: tl.tensor,
    vectors: tl.tensor,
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
        output = outputs + sample * width
        products = tl.zeros((_TILE, _TILE), tl.float32)
        for start in range(0, dim, dim_block):
            d = start + tl.arange(0, dim_block)
            later = _features(first, vectors, sample, i, d, columns, dim)
            earlier = _features(first, vectors, sample, j, d, columns, dim)
            products += tl.dot(later, tl.trans(earlier), input_precision="ieee")
            copied = (d < dim) & (tl.program_id(1) == 0)
            tl.store(output + d, tl.load(first + sample * dim + d, mask=copied), mask=copied)
        pair = (i * (i - 1) // 2)[:, None] + j[None, :]
        tl.store(output + dim + pair, products, mask=(j[None, :] < i[:, None]) & (i <= columns)[:, None])
        padding = dim + columns * (columns + 1) // 2 + tl.arange(0, _ALIGNMENT)
        tl.store(output + padding, 0.0, mask=(padding < width) & (tl.program_id(1) == 0))


@triton.jit
def _interact_backward(
    grad_outputs: tl.tensor,
    first: tl.tensor,
    vectors: tl.tensor,
    grad_first: tl.tensor,
    grad_vectors: tl.tensor,
    width: tl.constexpr,
    columns: tl.constexpr,
    dim: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    i = tl.program_id(1) * _TILE + tl.arange(0, _TILE)
    d = tl.program_id(2) * dim_block + tl.arange(0, dim_block)
    grad_output = grad_outputs + sample * width
    gradients = tl.zeros((_TILE, dim_block), tl.float32)
    for start in range(0, columns + 1, _TILE):
        j = start + tl.arange(0, _TILE)
        later = tl.maximum(i[:, None], j[None, :])
        earlier = tl.minimum(i[:, None], j[None, :])
        is_pair = (earlier < later) & (later <= columns)
        grad_pairs = tl.load(grad_output + dim + later * (later - 1) // 2 + earlier, mask=is_pair, other=0.0)
        others = _features(first, vectors, sample, j, d, columns, dim)
        gradients += tl.dot(grad_pairs, others, input_precision="ieee")
    looked_up = ((i >= 1) & (i <= columns))[:, None] & (d < dim)[None, :]
    tl.store(grad_vectors + (sample * columns + i[:, None] - 1) * dim + d[None, :], gradients, mask=looked_up)
    own = (d < dim) & (tl.program_id(1) == 0)
    through_pairs = tl.sum(tl.where((i == 0)[:, None], gradients, 0.0), axis=0)
    tl.store(grad_first + sample * dim + d, through_pairs + tl.load(grad_output + d, mask=own, other=0.0), mask=own)


@triton.jit
def _relu_backward(
    grad_outputs: tl.tensor,
    outputs: tl.tensor,
    gradients: tl.tensor,
    grad_bias: tl.tensor,
    samples: tl.tensor,
    width: tl.constexpr,
    width_block: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64) * _BIAS_SAMPLES + tl.arange(0, _BIAS_SAMPLES)
    column = tl.program_id(1) * width_block + tl.arange(0, width_block)
    place = sample[:, None] * width + column[None, :]
    inside = (sample < samples)[:, None] & (column < width)[None, :]
    gradient = tl.load(grad_outputs + place, mask=inside, other=0.0).to(tl.float32)
    gradient = tl.where(tl.load(outputs + place, mask=inside, other=0.0).to(tl.float32) <= 0, 0.0, gradient)
    tl.store(gradients + place, gradient, mask=inside)
    tl.atomic_add(grad_bias + column, tl.sum(gradient, axis=0), mask=column < width, sem="relaxed")


@triton.jit
def _loss_backward(
    logits: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    totals: tl.tensor,
    scale: tl.tensor,
    samples: tl.tensor,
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
    weights: tl.tensor, state: tl.tensor, gradient: tl.tensor, lr: tl.tensor, mask: tl.tensor, optimizer: tl.constexpr
) -> None:
    if optimizer != _SGD:
        squares = tl.load(state, mask=mask, other=0.0) + gradient * gradient
        tl.store(state, squares, mask=mask)
        gradient = gradient / (tl.sqrt_rn(squares) + _EPSILON)
    tl.store(weights, tl.load(weights, mask=mask, other=0.0) - tl.load(lr) * gradient, mask=mask)


@triton.jit
def _update_dense(
    weights: tl.tensor,
    state: tl.tensor,
    gradients: tl.tensor,
    lr: tl.tensor,
    size: tl.constexpr,
    optimizer: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    gradient = tl.load(gradients + place, mask=place < size, other=0.0)
    _step(weights + place, state + place, gradient, lr, place < size, optimizer)
    tl.store(gradients + place, 0.0, mask=place < size)


@triton.jit
def _adam(
    weights: tl.tensor,
    moments: tl.tensor,
    squares: tl.tensor,
    averages: tl.tensor,
    gradients: tl.tensor,
    lr: tl.tensor,
    steps: tl.tensor,
    size: tl.constexpr,
) -> None:
    step = tl.load(steps).to(tl.float64)
    rate = (tl.load(lr) / (1 - tl.exp(step * _LOG_FIRST_BETA))).to(tl.float32)
    correction = (1 / (1 - tl.exp(step * _LOG_SECOND_BETA))).to(tl.float32)
    newest = tl.maximum((_AVERAGE_POWER + 1) / (tl.load(steps + 1) + _AVERAGE_POWER), _LEAST_AVERAGE_SHARE)
    place = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    inside = place < size
    gradient = tl.load(gradients + place, mask=inside, other=0.0)
    moment = _move(moments + place, gradient, _MOMENT_SHARE, inside)
    square = _move(squares + place, gradient * gradient, _SQUARE_SHARE, inside)
    weight = tl.load(weights + place, mask=inside, other=0.0)
    weight -= rate * moment / (tl.sqrt_rn(square * correction) + _ADAM_EPSILON)
    tl.store(weights + place, weight, mask=inside)
    _move(averages + place, weight, newest, inside)
    tl.store(gradients + place, 0.0, mask=inside)


@triton.jit
def _move(means: tl.tensor, values: tl.tensor, share: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Running means, by a share of the way to new values."""
    mean = tl.load(means, mask=mask, other=0.0)
    mean += share * (values - mean)
    tl.store(means, mean, mask=mask)
    return mean


@triton.jit
def _lookups(slots: tl.tensor, lookups: tl.tensor, block: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's lookups: their numbers, whether they exist and are no padding, and their slots."""
    lookup = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    slot = tl.load(slots + lookup, mask=lookup < lookups, other=_PADDING).to(tl.int64)
    return lookup, slot != _PADDING, slot


@triton.jit
def _look_up(
    records: tl.tensor,
    vectors: tl.tensor,
    width: tl.constexpr,
    slots: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    for start in range(0, dim, dim_block):
        d = start + tl.arange(0, dim_block)
        mask = inside[:, None] & (d < dim)[None, :]
        weights = tl.load(records + slot[:, None] * width + d[None, :], mask=mask, other=0.0)
        exists = (lookup < lookups)[:, None] & (d < dim)[None, :]
        tl.store(vectors + lookup[:, None] * dim + d[None, :], weights, mask=exists)


@triton.jit
def _count_uses(
    gradients: tl.tensor,
    uses: tl.tensor,
    counted_slots: tl.tensor,
    slots: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    nonzero = tl.zeros((block,), tl.int32)
    for start in range(0, dim, dim_block):
        d = start + tl.arange(0, dim_block)
        mask = inside[:, None] & (d < dim)[None, :]
        gradient = tl.load(gradients + lookup[:, None] * dim + d[None, :], mask=mask, other=0.0)
        nonzero += tl.sum((gradient != 0).to(tl.int32), axis=1)
    tl.atomic_add(uses + slot, 1, mask=inside & (slot < counted_slots) & (nonzero > 0), sem="relaxed")


@triton.jit
def _claim(
    claims: tl.tensor,
    totals: tl.tensor,
    slots: tl.tensor,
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
    claims: tl.tensor,
    totals: tl.tensor,
    slots: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    winner = tl.load(claims + slot, mask=inside, other=0).to(tl.int64)
    for start in range(0, dim, dim_block):
        d = start + tl.arange(0, dim_block)
        mask = inside[:, None] & (d < dim)[None, :]
        gradient = tl.load(gradients + lookup[:, None] * dim + d[None, :], mask=mask, other=0.0)
        tl.atomic_add(totals + winner[:, None] * dim + d[None, :], gradient, mask=mask, sem="relaxed")


@triton.jit
def _apply(
    records: tl.tensor,
    lr: tl.tensor,
    width: tl.constexpr,
    optimizer: tl.constexpr,
    claims: tl.tensor,
    totals: tl.tensor,
    slots: tl.tensor,
    lookups: tl.tensor,
    dim: tl.constexpr,
    block: tl.constexpr,
    dim_block: tl.constexpr,
) -> None:
    lookup, inside, slot = _lookups(slots, lookups, block)
    won = tl.load(claims + slot, mask=inside, other=-1) == lookup
    if optimizer == _ROWWISE_ADAGRAD:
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
        if optimizer == _ROWWISE_ADAGRAD:
            _step(weights, weights, total / divisor[:, None], lr, mask, _SGD)
        else:
            _step(weights, weights + dim, total, lr, mask, optimizer)
