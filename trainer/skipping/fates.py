"""A window in; which of its samples are dropped, and the weights of the rest, out."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer.embedding.numbering import Numbering, Ranges, is_below
from hotset.trainer.reader.batch import Batch, as_floats
from hotset.trainer.reader.window import Window

COLD, KEPT, DROPPED, DROPPED_CLICK = range(4)


class Odds(NamedTuple):
    """A hot sample is dropped with `chance` if `alpha` of its rows are below the threshold.

    If it takes rows at the threshold to make up `alpha`, it is dropped with `tie_share` of that chance.
    """

    chance: float = 0.0
    alpha: int = 0
    standing: NDArray[np.uint8] = np.empty(0, np.uint8)
    """For each hot row, from `standing_of`. A byte for a row lets the table stay in the cache."""
    tie_share: float = 1.0
    weighted: bool = False
    """Clicks stay, and a survivor stands in for those dropped, which keeps the expected gradient and calibration."""


def standing_of(distance: NDArray[np.float32], threshold: float) -> NDArray[np.uint8]:
    """2 below the threshold, 1 at it, and 0 above."""
    return (distance < threshold).view(np.uint8) + (distance <= threshold).view(np.uint8)


def decide(window: Window, numbering: Numbering, odds: Odds, seed: int, toss: int) -> tuple[Window, NDArray[np.uint8]]:
    """The window with its new weights, and the fate of each entry of its `order`."""
    fates = np.empty(window.starts[-1], np.uint8)
    weights = np.empty(window.starts[-1], np.float32)

    def decide_piece(piece: Batch, numbers: slice) -> None:
        numbering.check_shape(piece.ids)
        samples = (piece.ids, piece.rows, as_floats(piece.labels), as_floats(piece.weights))
        _decide(*samples, numbering.by_column, odds, seed, toss, fates[numbers], weights[numbers])

    window.in_parallel(decide_piece)
    parts = list(window.parts)
    for number, start in enumerate(window.starts[:-1].tolist()):
        ours = slice(start, start + len(parts[number]))
        if odds.weighted and fates[ours].any():
            parts[number] = dataclasses.replace(parts[number], weights=weights[ours])
    return dataclasses.replace(window, parts=parts), fates.take(window.order)


@compiled
def _decide(
    ids: NDArray[np.integer],
    rows: NDArray[np.integer],
    labels: NDArray[np.float32],
    given_weights: NDArray[np.float32],
    ranges: Ranges,
    odds: Odds,
    seed: int,
    toss: int,
    fates: NDArray[np.uint8],
    weights: NDArray[np.float32],
) -> None:
    hot_sizes = ranges.hot_sizes
    hot_offsets = ranges.hot_offsets
    standing = odds.standing
    coin_seed = _mix(_mix(np.uint64(0), seed), toss)
    for sample in range(len(ids)):
        hot = True
        for c in range(ids.shape[1]):
            hot &= is_below(ids[sample, c], hot_sizes[c])
        label = labels[sample] if len(labels) else np.float32(np.nan)
        chance = 0.0
        if hot and (label == 0 or not odds.weighted):
            below = not_above = 0
            for c in range(ids.shape[1] if odds.alpha else 0):
                mark = standing[np.uint64(hot_offsets[c] + ids[sample, c])]
                below += mark >> 1
                not_above += mark != 0
            if not_above >= odds.alpha:
                chance = odds.chance * (1.0 if below >= odds.alpha else odds.tie_share)
        # The coin is a hash of the sample's line, so that neither batching nor resuming changes it.
        dropped = (_mix(coin_seed, rows[sample]) >> np.uint64(11)) * 2.0**-53 < chance
        fates[sample] = hot + dropped + (dropped & (label > 0))
        weights[sample] = (given_weights[sample] if len(given_weights) else 1) / (1 - chance)


@compiled
def _mix(x: np.uint64, value: int) -> np.uint64:
    x = (x + np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's constants
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
