"""The fused kernels for the CPU, in Numba, on as many threads as torch uses. `plain` says what each computes.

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
from hotset.trainer.kernels.interface import EPSILON, PADDING, Rows, Rule

Floats = NDArray[np.float32]
Slots = NDArray[np.signedinteger]

_TILE = intrinsics.LANES
"""Samples that interact side by side, one in each lane of a vector, whatever the embedding size."""
_VECTOR_BYTES = 4 * _TILE
_BIAS_SAMPLES = 64
_AHEAD_ROWS = 8
_ADAGRAD = Rule.ADAGRAD.value
_ROWWISE_ADAGRAD = Rule.ROWWISE_ADAGRAD.value
_LEAST_SHARE = 1 << 14
"""A thread with fewer values than this would not earn its waking."""

_parallel = functools.partial(compiled, parallel=True)

loss_gradient = plain.loss_gradient  # too little work to matter where a launch costs nothing


def interact(first_bd: Tensor, records: Tensor, slots_bt: Tensor, outputs: Tensor) -> None:
    _run(_interact, _interact_on_all, outputs.numel(), first_bd, records, slots_bt, outputs)


def interact_backward(
    of_outputs: Tensor, first_bd: Tensor, records: Tensor, slots_bt: Tensor, of_first: Tensor, of_vectors: Tensor
) -> None:
    arguments = (of_outputs, first_bd, records, slots_bt, of_first, of_vectors)
    _run(_interact_backward, _interact_backward_on_all, of_outputs.numel(), *arguments)


def relu_backward(of_outputs: Tensor, outputs: Tensor, of_sums: Tensor, of_bias: Tensor) -> None:
    subtotals = outputs.new_zeros(-(-len(outputs) // _BIAS_SAMPLES), len(of_bias))
    _run(_relu_backward, _relu_backward_on_all, outputs.numel(), of_outputs, outputs, of_sums, subtotals)
    torch.sum(subtotals, dim=0, out=of_bias)


def descend(rule: Rule, weights: Tensor, state: Tensor, gradients: Tensor, lr: Tensor) -> None:
    arguments = (rule != Rule.SGD, weights, state, gradients, np.float32(lr.item()))
    _run(_descend, _descend_on_all, weights.numel(), *arguments)


def update_rows(rule: Rule, rows: Rows, slots_n: Tensor, gradients_nd: Tensor, lr: Tensor) -> None:
    arguments = (rows.records, rows.claims, rows.uses, rows.frozen, slots_n, gradients_nd, np.float32(lr.item()))
    _run(_update_rows, _update_rows_on_all, gradients_nd.numel(), rule.value, *arguments)


def sum_rows(rows: Rows, slots_n: Tensor, numbers_n: Tensor, gradients_nd: Tensor, totals: Tensor) -> None:
    tensors = (rows.uses, rows.frozen, slots_n, numbers_n, gradients_nd, totals.zero_())
    _sum_rows(*(tensor.numpy() for tensor in tensors))


def renew_snapshot(rows: Rows, snapshot: Tensor, l2: bool, moved: Tensor) -> None:
    _run(_renew_snapshot, _renew_snapshot_on_all, snapshot.numel(), rows.records, rows.uses, snapshot, l2, moved)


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
def _into_lane(tile: Floats, first: int, lane: int, values: Floats) -> None:
    target = tile[first:]
    for i in range(len(values)):
        target[i, np.uint64(lane)] = values[i]


@compiled
def _from_lane(tile: Floats, first: int, lane: int, values: Floats) -> None:
    source = tile[first:]
    for i in range(len(values)):
        values[i] = source[i, np.uint64(lane)]


@compiled
def _load_features(first_bd: Floats, records: Floats, slots_bt: Slots, sample: int, features: Floats) -> None:
    """Put a sample's first vector, and then its looked-up ones, into its lane."""
    dim = first_bd.shape[1]
    lane = np.uint64(sample % _TILE)
    later = min(sample + 2, len(first_bd) - 1)
    _into_lane(features, 0, sample % _TILE, first_bd[sample])
    for t in range(slots_bt.shape[1]):
        intrinsics.prefetch(np.int64(records.ctypes.data) + slots_bt[later, t] * records.strides[0], 4 * dim)
        slot = np.uint64(slots_bt[sample, t])
        for d in range(dim):
            features[np.uint64((t + 1) * dim + d), lane] = records[slot, d]


@compiled
def _interact(share: int, shares: int, first_bd: Floats, records: Floats, slots_bt: Slots, outputs: Floats) -> None:
    samples, dim = first_bd.shape
    count = slots_bt.shape[1] + 1
    features = _tile(count * dim)
    products = _tile(outputs.shape[1] - dim)
    for start in range(share * _TILE, samples, shares * _TILE):
        for sample in range(start, min(start + _TILE, samples)):
            _load_features(first_bd, records, slots_bt, sample, features)
        for i in range(count):
            for j in range(i):
                pair = i * (i - 1) // 2 + j
                intrinsics.dot_lanes(_at(products, pair), _at(features, i * dim), _at(features, j * dim), 1, dim)
        for sample in range(start, min(start + _TILE, samples)):
            _from_lane(features, 0, sample - start, outputs[sample, :dim])
            _from_lane(products, 0, sample - start, outputs[sample, dim:])


@compiled
def _interact_backward(
    share: int,
    shares: int,
    of_outputs: Floats,
    first_bd: Floats,
    records: Floats,
    slots_bt: Slots,
    of_first: Floats,
    of_vectors: Floats,
) -> None:
    samples, dim = first_bd.shape
    count = slots_bt.shape[1] + 1
    features = _tile(count * dim)
    of_features = _tile(count * dim)
    of_products = _tile(of_outputs.shape[1] - dim)
    of_own_products = _tile(count)
    for start in range(share * _TILE, samples, shares * _TILE):
        for sample in range(start, min(start + _TILE, samples)):
            _load_features(first_bd, records, slots_bt, sample, features)
            _into_lane(of_products, 0, sample - start, of_outputs[sample, dim:])
        for i in range(count):
            for j in range(count):
                pair = max(i, j) * (max(i, j) - 1) // 2 + min(i, j)
                if j != i:
                    intrinsics.copy(_at(of_own_products, j), _at(of_products, pair), _VECTOR_BYTES)
            of_own_products[i] = 0
            for d in range(dim):
                target = _at(of_features, i * dim + d)
                intrinsics.dot_lanes(target, _at(of_own_products, 0), _at(features, d), dim, count)
        for sample in range(start, min(start + _TILE, samples)):
            for d in range(dim):
                of_first[sample, d] = of_outputs[sample, d] + of_features[d, sample - start]
            _from_lane(of_features, dim, sample - start, of_vectors[sample].ravel())


@compiled
def _relu_backward(
    share: int, shares: int, of_outputs: Floats, outputs: Floats, of_sums: Floats, subtotals: Floats
) -> None:
    for group in range(len(subtotals) * share // shares, len(subtotals) * (share + 1) // shares):
        subtotal = subtotals[group]
        for sample in range(group * _BIAS_SAMPLES, min((group + 1) * _BIAS_SAMPLES, len(outputs))):
            for column in range(len(subtotal)):
                gradient = of_outputs[sample, column]
                gradient = np.float32(0) if outputs[sample, column] <= 0 else gradient
                of_sums[sample, column] = gradient
                subtotal[column] += gradient


@compiled
def _step(adagrad: bool, weights: Floats, state: Floats, gradients: Floats, lr: np.float32) -> None:
    if adagrad:
        for i in range(len(gradients)):
            state[i] += gradients[i] * gradients[i]
            weights[i] -= lr * (gradients[i] / (np.sqrt(state[i]) + np.float32(EPSILON)))
    else:
        for i in range(len(gradients)):
            weights[i] -= lr * gradients[i]


@compiled
def _descend(
    share: int, shares: int, adagrad: bool, weights: Floats, state: Floats, gradients: Floats, lr: np.float32
) -> None:
    ours = slice(len(weights) * share // shares, len(weights) * (share + 1) // shares)
    _step(adagrad, weights[ours], state[ours], gradients[ours], lr)


@compiled
def _update_rows(
    share: int,
    shares: int,
    rule: int,
    records: Floats,
    claims: NDArray[np.int32],
    uses: NDArray[np.int32],
    frozen: NDArray[np.bool_],
    slots: Slots,
    gradients: Floats,
    lr: np.float32,
) -> None:
    """A share is some of the rows. A row's claim is its place among them, or is left over from before."""
    dim = gradients.shape[1]
    lookups = _lookups_of(share, shares, slots)
    distinct = np.empty(len(lookups), np.int64)
    totals = np.empty((len(lookups), dim), np.float32)
    count = 0
    for k, lookup in enumerate(lookups):
        later = slots[lookups[min(k + 2 * _AHEAD_ROWS, len(lookups) - 1)]]
        intrinsics.prefetch_row(claims, later)
        row = slots[lookup]
        gradient = gradients[lookup]
        if row < len(uses) - 1:
            uses[row] += gradient.any()
            if frozen[row]:
                continue
        place = claims[row]
        if place < count and distinct[place] == row:
            for d in range(dim):
                totals[place, d] += gradient[d]
        else:
            claims[row] = count
            distinct[count] = row
            for d in range(dim):
                totals[count, d] = gradient[d]
            count += 1
    for place in range(count):
        later = distinct[min(place + _AHEAD_ROWS, count - 1)]
        intrinsics.prefetch_row(records, later)
        record = records[distinct[place]]
        if rule == _ROWWISE_ADAGRAD:
            _step_whole_row(record, totals[place], lr)
        else:
            _step(rule == _ADAGRAD, record[:dim], record[dim:], totals[place], lr)


@compiled
def _step_whole_row(record: Floats, gradient: Floats, lr: np.float32) -> None:
    dim = len(gradient)
    squares = np.float32(0)
    for d in range(dim):
        squares += gradient[d] * gradient[d]
    record[dim] += squares / np.float32(dim)
    rate = lr / (np.sqrt(record[dim]) + np.float32(EPSILON))
    for d in range(dim):
        record[d] -= rate * gradient[d]


@compiled
def _sum_rows(
    uses: NDArray[np.int32], frozen: NDArray[np.bool_], slots: Slots, numbers: Slots, gradients: Floats, totals: Floats
) -> None:
    for lookup, row in enumerate(slots):
        if row == PADDING:
            continue
        gradient = gradients[lookup]
        if row < len(uses) - 1:
            intrinsics.prefetch_row(uses, slots[min(lookup + 2 * _AHEAD_ROWS, len(slots) - 1)])
            uses[row] += gradient.any()
            if frozen[row]:
                continue
        total = totals[numbers[lookup]]
        for d in range(len(gradient)):
            total[d] += gradient[d]


@compiled
def _lookups_of(share: int, shares: int, slots: Slots) -> NDArray[np.int64]:
    """Sixteen neighbouring rows go to one share, since their claims lie in one cache line. Padding goes to none."""
    lookups = np.empty(len(slots) + 1, np.int64)
    count = 0
    for lookup in range(len(slots)):
        scrambled = (slots[lookup] >> 4) * 40503 & 0xFFFF
        lookups[count] = lookup
        count += (scrambled * shares >> 16 == share) & (slots[lookup] != PADDING)
    return lookups[:count]


@compiled
def _renew_snapshot(
    share: int, shares: int, records: Floats, uses: NDArray[np.int32], snapshot: Floats, l2: bool, moved: Floats
) -> None:
    dim = snapshot.shape[1]
    first = len(snapshot) * share // shares
    used = first + np.flatnonzero(uses[first : len(snapshot) * (share + 1) // shares])
    for k, row in enumerate(used):
        later = used[min(k + 2 * _AHEAD_ROWS, len(used) - 1)]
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
def _descend_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _descend(numba.int64(share), shares, *arguments)


@_parallel
def _update_rows_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _update_rows(numba.int64(share), shares, *arguments)


@_parallel
def _renew_snapshot_on_all(shares: int, arguments: Any) -> None:
    for share in numba.prange(shares):
        _renew_snapshot(numba.int64(share), shares, *arguments)
