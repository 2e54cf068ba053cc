"""A window in; which of its samples are dropped, and the weights of the rest, out."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics
from hotset.trainer.data import coins
from hotset.trainer.data.batch import Batch, as_floats
from hotset.trainer.data.window import Window
from hotset.trainer.embedding.numbering import Numbering, Ranges, is_below
from hotset.trainer.kernels.interface import PADDING

COLD, KEPT, DROPPED, DROPPED_CLICK = range(4)

_AHEAD_SAMPLES = 32


class DropRule(NamedTuple):
    """A hot sample is dropped with `chance` if `alpha` of its columns are below the threshold. A list is if all
    of its rows are.

    If it takes rows at the threshold to make up `alpha`, it is dropped with `tie_share` of that chance.
    """

    chance: float = 0.0
    alpha: int = 0
    stale_bits: NDArray[np.uint32] = np.empty(0, np.uint32)
    """Of each hot row, from `stale_bits`."""
    tie_share: float = 1.0
    weighted: bool = False
    """Clicks stay, and a survivor stands in for those dropped, which keeps the expected gradient and calibration."""
    of_no_drift: int = 0
    """The bits of an empty list, which has nothing to learn."""


@compiled
def stale_bits(drift: NDArray[np.float32], threshold: np.float32) -> NDArray[np.uint32]:
    """Whether each row is below the threshold, and whether not above. With 16 rows to a word, it stays cached."""
    words = np.zeros(-(-len(drift) // 16), np.uint32)
    for word in range(len(words)):
        bits = np.uint32(0)
        for place, value in enumerate(drift[16 * word : 16 * word + 16]):
            bits |= np.uint32((value < threshold) + 2 * (value <= threshold)) << np.uint32(2 * place)
        words[word] = bits
    return words


def decide(
    window: Window, numbering: Numbering, rule: DropRule, seed: int, snapshot: int
) -> tuple[Window, NDArray[np.uint8]]:
    """The window with its new weights, and the decision on each entry of its `order`."""
    decisions = np.empty(window.starts[-1], np.uint8)
    weights = np.empty(window.starts[-1], np.float32)
    list_starts = numbering.starts[len(numbering.columns.ids) :]

    def decide_piece(piece: Batch, numbers: slice) -> None:
        ids = numbering.lay_out(piece.ids, piece.lists)
        samples = (ids, list_starts, piece.rows, as_floats(piece.outcomes), as_floats(piece.weights))
        _decide(*samples, numbering.by_place, rule, seed, snapshot, decisions[numbers], weights[numbers])

    window.in_parallel(decide_piece)
    parts = list(window.parts)
    for number, start in enumerate(window.starts[:-1].tolist()):
        ours = slice(start, start + len(parts[number]))
        if rule.weighted and decisions[ours].any():
            parts[number] = dataclasses.replace(parts[number], weights=weights[ours])
    return dataclasses.replace(window, parts=parts), decisions.take(window.order)


@compiled
def count_by_batch(decisions: NDArray[np.uint8], bounds: NDArray[np.int64]) -> NDArray[np.int64]:
    """[batches, decisions]: how many samples have each."""
    counts = np.zeros((len(bounds) - 1, DROPPED_CLICK + 1), np.int64)
    for batch in range(len(counts)):
        ours = decisions[bounds[batch] : bounds[batch + 1]]
        for decision in range(counts.shape[1]):  # a pass for each vectorises, where one for all would not
            count = 0
            for i in range(len(ours)):
                count += ours[i] == decision
            counts[batch, decision] = count
    return counts


@compiled
def _decide(
    ids: NDArray[np.integer],
    list_starts: NDArray[np.int64],
    rows: NDArray[np.integer],
    labels: NDArray[np.float32],
    given_weights: NDArray[np.float32],
    ranges: Ranges,
    rule: DropRule,
    seed: int,
    snapshot: int,
    decisions: NDArray[np.uint8],
    weights: NDArray[np.float32],
) -> None:
    hot_sizes = ranges.hot_sizes.astype(np.int32)
    hot_offsets = ranges.hot_offsets.astype(np.uint32)
    singles = list_starts[0]
    coin = coins.coin(coins.SKIPPING, seed, snapshot)
    for sample in range(len(ids)):
        intrinsics.prefetch_row(ids, sample + _AHEAD_SAMPLES)
        hot = True
        for c in range(singles):
            hot &= is_below(ids[sample, c], hot_sizes[c])
        for c in range(singles, ids.shape[1]):  # here only padding is negative
            hot &= ids[sample, c] < hot_sizes[c]
        label = labels[sample] if len(labels) else np.float32(np.nan)
        chance = 0.0
        if hot & ((label == 0) | (not rule.weighted)):
            below, not_above = (
                _count_stale(ids[sample], singles, hot_offsets, rule.stale_bits) if rule.alpha else (0, 0)
            )
            if rule.alpha and len(list_starts) > 1:
                lists_below, lists_not_above = _count_stale_lists(ids[sample], list_starts, hot_offsets, rule)
                below += lists_below
                not_above += lists_not_above
            if not_above >= rule.alpha:
                chance = rule.chance * (1.0 if below >= rule.alpha else rule.tie_share)
        dropped = coins.toss(coin, rows[sample]) < chance
        decisions[sample] = hot + dropped + (dropped & (label > 0))
        weights[sample] = (given_weights[sample] if len(given_weights) else 1) / (1 - chance)


@compiled
def _count_stale(
    ids: NDArray[np.integer], singles: int, offsets: NDArray[np.uint32], stale_bits: NDArray[np.uint32]
) -> tuple[int, int]:
    """How many of a hot sample's id columns are below the threshold, and not above it. In 32 bits, this vectorises."""
    U = np.uint32
    below = not_above = U(0)
    for c in range(singles):
        bits = _bits_of(U(offsets[c] + U(ids[c])), stale_bits)
        below = U(below + (bits & U(1)))
        not_above = U(not_above + (bits & U(2)))
    return int(below), int(not_above) // 2


@compiled
def _count_stale_lists(
    ids: NDArray[np.integer], starts: NDArray[np.int64], offsets: NDArray[np.uint32], rule: DropRule
) -> tuple[int, int]:
    """The same of its lists."""
    U = np.uint32
    below = not_above = 0
    for column in range(len(starts) - 1):
        bits = U(rule.of_no_drift)
        for c in range(starts[column], starts[column + 1]):
            if ids[c] != PADDING:
                bits = U(bits & _bits_of(U(offsets[c] + U(ids[c])), rule.stale_bits))
        below += int(bits) & 1
        not_above += int(bits) >> 1
    return below, not_above


@compiled
def _bits_of(row: np.uint32, stale_bits: NDArray[np.uint32]) -> np.uint32:
    """A row's are the lowest two."""
    U = np.uint32
    return U(stale_bits[row >> U(4)] >> U((row & U(15)) << U(1)))
