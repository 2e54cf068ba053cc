"""The fused kernels for the CPU, in Numba, on as many threads as torch uses. `interface` says what each computes.

Each kernel does one of several `shares` of the work. What is summed is summed in the same order for any number
of shares, so the result does not depend on the threads.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics
from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import (
    ADAM_BETAS,
    ADAM_EPSILON,
    AVERAGE_POWER,
    EPSILON,
    LEAST_AVERAGE_SHARE,
    PADDING,
    Optimizer,
)

NAME = "fused"

Floats = NDArray[np.float32]
Slots = NDArray[np.signedinteger]

_TILE = intrinsics.LANES
"""Samples that interact side by side, one in each lane of a vector, whatever the embedding size."""
_VECTOR_BYTES = 4 * _TILE
_BIAS_SAMPLES = 64
_AHEAD_ROWS = 16
_ADAGRAD = Optimizer.ADAGRAD.value
_ROWWISE_ADAGRAD = Optimizer.ROWWISE_ADAGRAD.value
_TINY = 1e-30
"""Adam's state of an idle weight is cut to zero here, or it would end as a denormal number, which is slow."""
_LEAST_SHARE = 1 << 14
"""A thread with fewer values than this would not earn its waking."""

_parallel = functools.partial(compiled, parallel=True)

loss_backward = plain.loss_backward  # too little work to matter where a launch costs nothing


def look_up(records: Tensor, slots: Tensor, dim: int) -> Tensor:
    vectors = records.new_empty(*slots.shape, dim)
    _run(_look_up, _look_up_on_all, vectors.numel(), records, slots.flatten(), vectors.view(-1, dim))
    return vectors


def interact(first_bd: Tensor, vectors_btd: Tensor, width: int) -> Tensor:
    outputs = first_bd.new_empty(len(first_bd), width)
    _run(_interact, _interact_on_all, outputs.numel(), first_bd, vectors_btd.flatten(1), outputs)
    return outputs


def interact_backward(grad_outputs: Tensor, first_bd: Tensor, vectors_btd: Tensor) -> tuple[Tensor, Tensor]:
    grad_first = torch.empty_like(first_bd)
    grad_vectors = torch.empty_like(vectors_btd)
    arguments = (grad_outputs, first_bd, vectors_btd.flatten(1), grad_first, grad_vectors.flatten(1))
    _run(_interact_backward, _interact_backward_on_all, grad_outputs.numel(), *arguments)
    return grad_first, grad_vectors


def relu_backward(grad_outputs: Tensor, outputs: Tensor, grad_bias: Tensor) -> Tensor:
    if outputs.dtype != torch.float32:  # Numba has no bfloat16
        return plain.relu_backward(grad_outputs, outputs, grad_bias)
    gradient = torch.empty_like(outputs)
    subtotals = outputs.new_zeros(-(-len(outputs) // _BIAS_SAMPLES), len(grad_bias))
    _run(_relu_backward, _relu_backward_on_all, outputs.numel(), grad_outputs, outputs, gradient, subtotals)
    grad_bias += subtotals.sum(dim=0)
    return gradient


def update_dense(optimizer: Optimizer, weights: Tensor, state: Tensor, gradients: Tensor, lr: Tensor) -> None:
    arguments = (optimizer != Optimizer.SGD, weights, state, gradients, np.float32(lr.item()))
    _run(_update_dense, _update_dense_on_all, weights.numel(), *arguments)


def adam(
    weights: Tensor, moments: Tensor, squares: Tensor, averages: Tensor, gradients: Tensor, lr: Tensor, steps: Tensor
) -> None:
    step, averaged = steps.tolist()
    first, second = ADAM_BETAS
    newest = max((AVERAGE_POWER + 1) / (averaged + AVERAGE_POWER), LEAST_AVERAGE_SHARE)
    factors = np.array([lr.item() / (1 - first**step), 1 / (1 - second**step), newest], np.float32)
    _run(_adam, _adam_on_all, weights.numel(), weights, moments, squares, averages, gradients, factors)


def update_rows(
    optimizer: Optimizer, records: Tensor, claims: Tensor, slots_n: Tensor, gradients_nd: Tensor, lr: Tensor
) -> None:
    arguments = (optimizer.value, records, claims, slots_n, gradients_nd, np.float32(lr.item()))
    _run(_update_rows, _update_rows_on_all, gradients_nd.numel(), *arguments)


def sum_rows(groups_n: Tensor, gradients_nd: Tensor, totals: Tensor) -> None:
    _sum_rows(groups_n.numpy(), gradients_nd.numpy(), totals.numpy())


def count_uses(uses: Tensor, slots_n: Tensor, gradients_nd: Tensor) -> None:
    _run(_count_uses, _count_uses_on_all, gradients_nd.numel(), uses, slots_n, gradients_nd)


def renew_snapshot(records: Tensor, uses: Tensor, snapshot: Tensor, l2: bool, moved: Tensor) -> None:
    _run(_renew_snapshot, _renew_snapshot_on_all, snapshot.numel(), records, uses, snapshot, l2, moved)


def _run(share: Callable[..., None], on_all: Callable[..., None], values: int, *arguments: Any) -> None:
    """One thread needs no OpenMP, which a forked process may not use."""
    arrays = tuple(value.detach().numpy() if isinstance(value, Tensor) else value for value in arguments)
    shares = min(torch.get_num_threads(), values // _LEAST_SHARE)
    if shares > 1:
        on_all(shares, arrays)
    else:
        share(0, 1, *arrays)


@compiled
def _tile(vectors: int) -> Floats:
    """[vectors, samples], with each vector in one cache line."""
    memory = np.zeros((vectors + 1) * _TILE, np.float32)
    start = -np.int64(memory.ctypes.data) % _VECTOR_BYTES // 4
    return memory[start : start + vectors * _TILE].reshape(vectors, _TILE)


@compiled
def _at(tile: Floats, vector: int) -> np.int64:
    return np.int64(tile.ctypes.data) + vector * _VECTOR_BYTES


@compiled
def _share_of(share: int, shares: int, items: int) -> range:
    return range(items * share // shares, items * (share + 1) // shares)


@compiled
def _look_up(share: int, shares: int, records: Floats, slots: Slots, vectors: Floats) -> None:
    dim = vectors.shape[1]
    for lookup in _share_of(share, shares, len(slots)):
        later = slots[min(lookup + 2 * _AHEAD_ROWS, len(slots) - 1)]
        intrinsics.prefetch(np.int64(records.ctypes.data) + later * records.strides[0], 4 * dim)
        slot = np.uint64(max(slots[lookup], 0))
        for d in range(dim):
            vectors[lookup, d] = records[slot, d]
        if slots[lookup] == PADDING:
            vectors[lookup] = 0


@compiled
def _into_tile(tile: Floats, matrix: Floats, first_sample: int) -> None:
    """Put a tile's worth of the matrix's rows into its lanes, a row in each."""
    _transpose(matrix[first_sample : first_sample + _TILE], tile, min(_TILE, len(matrix) - first_sample), len(tile))


@compiled
def _from_tile(tile: Floats, matrix: Floats, first_sample: int) -> None:
    _transpose(tile, matrix[first_sample : first_sample + _TILE], len(tile), min(_TILE, len(matrix) - first_sample))


@compiled
def _transpose(source: Floats, target: Floats, rows: int, columns: int) -> None:
    """`target[:columns, :rows] = source[:rows, :columns].T`, four by four as far as that goes."""
    source_width = source.strides[0]
    target_width = target.strides[0]
    whole_rows = rows - rows % 4
    whole_columns = columns - columns % 4
    for row in range(0, whole_rows, 4):
        first = np.int64(source.ctypes.data) + row * source_width
        four = (first, first + source_width, first + 2 * source_width, first + 3 * source_width)
        for column in range(0, whole_columns, 4):
            corner = np.int64(target.ctypes.data) + column * target_width + 4 * row
            intrinsics.transpose_four(four, 4 * column, corner, target_width)
    for row in range(rows):
        for column in range(whole_columns if row < whole_rows else 0, columns):
            target[column, row] = source[row, column]


@compiled
def _interact(share: int, shares: int, first_bd: Floats, vectors: Floats, outputs: Floats) -> None:
    samples, dim = first_bd.shape
    count = vectors.shape[1] // dim + 1
    features = _tile(count * dim)
    results = _tile(outputs.shape[1])
    for start in range(share * _TILE, samples, shares * _TILE):
        _into_tile(features[:dim], first_bd, start)
        _into_tile(features[dim:], vectors, start)
        intrinsics.copy(_at(results, 0), _at(features, 0), dim * _VECTOR_BYTES)
        for i in range(count):
            for j in range(i):
                product = _at(results, dim + i * (i - 1) // 2 + j)
                intrinsics.dot_lanes(product, _at(features, i * dim), _at(features, j * dim), 1, dim)
        _from_tile(results, outputs, start)


@compiled
def _interact_backward(
    share: int,
    shares: int,
    grad_outputs: Floats,
    first_bd: Floats,
    vectors: Floats,
    grad_first: Floats,
    grad_vectors: Floats,
) -> None:
    samples, dim = first_bd.shape
    count = vectors.shape[1] // dim + 1
    features = _tile(count * dim)
    grad_features = _tile(count * dim)
    grad_results = _tile(grad_outputs.shape[1])
    grad_own_products = _tile(count)
    for start in range(share * _TILE, samples, shares * _TILE):
        _into_tile(features[:dim], first_bd, start)
        _into_tile(features[dim:], vectors, start)
        _into_tile(grad_results, grad_outputs, start)
        for i in range(count):
            for j in range(count):
                pair = max(i, j) * (max(i, j) - 1) // 2 + min(i, j)
                if j != i:
                    intrinsics.copy(_at(grad_own_products, j), _at(grad_results, dim + pair), _VECTOR_BYTES)
            grad_own_products[i] = 0
            for d in range(dim):
                target = _at(grad_features, i * dim + d)
                intrinsics.dot_lanes(target, _at(grad_own_products, 0), _at(features, d), dim, count)
        for d in range(dim):
            for lane in range(_TILE):
                grad_features[d, lane] += grad_results[d, lane]
        _from_tile(grad_features[:dim], grad_first, start)
        _from_tile(grad_features[dim:], grad_vectors, start)


@compiled
def _relu_backward(
    share: int, shares: int, grad_outputs: Floats, outputs: Floats, gradients: Floats, subtotals: Floats
) -> None:
    for group in _share_of(share, shares, len(subtotals)):
        subtotal = subtotals[group]
        for sample in range(group * _BIAS_SAMPLES, min((group + 1) * _BIAS_SAMPLES, len(outputs))):
            for column in range(len(subtotal)):
                gradient = grad_outputs[sample, column]
                gradient = np.float32(0) if outputs[sample, column] <= 0 else gradient
                gradients[sample, column] = gradient
                subtotal[column] += gradient


@compiled
def _update_dense(
    share: int, shares: int, adagrad: bool, weights: Floats, state: Floats, gradients: Floats, lr: np.float32
) -> None:
    ours = slice(len(weights) * share // shares, len(weights) * (share + 1) // shares)
    weights, state, gradients = weights[ours], state[ours], gradients[ours]
    for i in range(len(state) if adagrad else 0):
        state[i] += gradients[i] * gradients[i]
        gradients[i] /= np.sqrt(state[i]) + np.float32(EPSILON)
    for i in range(len(weights)):
        weights[i] -= lr * gradients[i]
        gradients[i] = 0


@compiled
def _adam(
    share: int,
    shares: int,
    weights: Floats,
    moments: Floats,
    squares: Floats,
    averages: Floats,
    gradients: Floats,
    factors: Floats,
) -> None:
    F = np.float32
    rate, correction, newest = factors
    first = np.uint64(len(weights) * share // shares)
    for offset in range(len(_share_of(share, shares, len(weights)))):
        i = first + np.uint64(offset)
        moment = moments[i] + F(1 - ADAM_BETAS[0]) * (gradients[i] - moments[i])
        square = squares[i] + F(1 - ADAM_BETAS[1]) * (gradients[i] * gradients[i] - squares[i])
        moments[i] = F(0) if abs(moment) < F(_TINY) else moment
        squares[i] = F(0) if square < F(_TINY) else square
        weights[i] -= rate * moment / (np.sqrt(square * correction) + F(ADAM_EPSILON))
        averages[i] += newest * (weights[i] - averages[i])
        gradients[i] = 0


@compiled
def _update_rows(
    share: int,
    shares: int,
    optimizer: int,
    records: Floats,
    claims: NDArray[np.int32],
    slots: Slots,
    gradients: Floats,
    lr: np.float32,
) -> None:
    """A share is some of the rows. A row's claim is its place among them, or is left over from before."""
    dim = gradients.shape[1]
    lookups = _lookups_of(share, shares, slots)
    rows = np.empty(len(lookups), np.uint64)
    groups = np.empty(len(lookups), np.uint32)
    count = 0
    for k in range(len(lookups)):  # no branch here could be predicted, so there is none
        intrinsics.prefetch_row(claims, slots[lookups[min(k + 4 * _AHEAD_ROWS, len(lookups) - 1)]])
        row = rows[count] = np.uint64(slots[lookups[k]])
        claim = min(claims[row], count)
        group = claim if rows[claim] == row else count
        claims[row] = groups[k] = group
        count += group == count
    totals = np.zeros((count, dim), np.float32)
    for k in range(len(lookups)):
        for d in range(dim):
            totals[groups[k], d] += gradients[lookups[k], d]
    for group in range(count):
        intrinsics.prefetch_row(records, np.int64(rows[min(group + _AHEAD_ROWS, count - 1)]))
        _update_row(optimizer, records, rows[group], totals, group, lr)


@functools.partial(compiled, inline="always")
def _update_row(optimizer: int, records: Floats, row: np.uint64, totals: Floats, group: int, lr: np.float32) -> None:
    """It takes indices, since views of a row would cost more than its arithmetic."""
    dim = totals.shape[1]
    if optimizer == _ADAGRAD:
        for d in range(dim):
            state = np.uint64(dim + d)
            records[row, state] += totals[group, d] * totals[group, d]
            totals[group, d] /= np.sqrt(records[row, state]) + np.float32(EPSILON)
    elif optimizer == _ROWWISE_ADAGRAD:
        squares = np.float32(0)
        for d in range(dim):
            squares += totals[group, d] * totals[group, d]
        records[row, dim] += squares / np.float32(dim)
        lr /= np.sqrt(records[row, dim]) + np.float32(EPSILON)
    for d in range(dim):
        records[row, d] -= lr * totals[group, d]


@compiled
def _sum_rows(groups: Slots, gradients: Floats, totals: Floats) -> None:
    for lookup, group in enumerate(groups):
        for d in range(gradients.shape[1]):
            totals[group, d] += gradients[lookup, d]


@compiled
def _count_uses(share: int, shares: int, uses: NDArray[np.int32], slots: Slots, gradients: Floats) -> None:
    lookups = _lookups_of(share, shares, slots)
    for k, lookup in enumerate(lookups):
        intrinsics.prefetch_row(uses, slots[lookups[min(k + _AHEAD_ROWS, len(lookups) - 1)]])
        if slots[lookup] < len(uses):
            uses[slots[lookup]] += gradients[lookup].any()


@compiled
def _lookups_of(share: int, shares: int, slots: Slots) -> NDArray[np.uint32]:
    """Sixteen neighbouring rows go to one share, since their claims lie in one cache line. Padding goes to none."""
    lookups = np.empty(len(slots) + 1, np.uint32)
    count = 0
    for lookup in range(len(slots)):
        scrambled = (slots[lookup] >> 4) * 40503 & 0xFFFF
        lookups[count] = lookup
        count += (scrambled * shares >> 16 == share) & (slots[lookup] != PADDING)
    return lookups[:count]


@functools.partial(compiled, fastmath=True)  # so that the sum and the maximum vectorise
def _renew_snapshot(
    share: int, shares: int, records: Floats, uses: NDArray[np.int32], snapshot: Floats, l2: bool, moved: Floats
) -> None:
    dim = snapshot.shape[1]
    first = len(snapshot) * share // shares
    used = first + intrinsics.where(uses[first : len(snapshot) * (share + 1) // shares] > 0)
    for k, row in enumerate(used):
        later = used[min(k + _AHEAD_ROWS, len(used) - 1)]
        intrinsics.prefetch(np.int64(records.ctypes.data) + later * records.strides[0], 4 * dim)
        intrinsics.prefetch_row(snapshot, later)
        size = np.float32(0)
        for d in range(dim):
            change = abs(records[row, d] - snapshot[row, d])
            size = size + change * change if l2 else max(size, change)
            snapshot[row, d] = records[row, d]
        moved[row] = np.sqrt(size) if l2 else size


# Numba caches a parallel loop only if it names the function that it calls, so each kernel has its own.


@_parallel
def _look_up_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _look_up(numba.int64(share), shares, *arguments)


@_parallel
def _interact_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _interact(numba.int64(share), shares, *arguments)


@_parallel
def _interact_backward_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _interact_backward(numba.int64(share), shares, *arguments)


@_parallel
def _relu_backward_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _relu_backward(numba.int64(share), shares, *arguments)


@_parallel
def _update_dense_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _update_dense(numba.int64(share), shares, *arguments)


@_parallel
def _adam_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _adam(numba.int64(share), shares, *arguments)


@_parallel
def _update_rows_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _update_rows(numba.int64(share), shares, *arguments)


@_parallel
def _count_uses_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _count_uses(numba.int64(share), shares, *arguments)


@_parallel
def _renew_snapshot_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _renew_snapshot(numba.int64(share), shares, *arguments)
