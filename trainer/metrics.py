"""Logits and labels in; how good they are out. A figure that the samples leave undefined is None."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_USUAL_OFFSET = 0.1
_NEWTON_STEPS = 6


@np.errstate(invalid="ignore")  # the callers report a loss that is not finite
def summarise(
    logits: NDArray[np.float32], clicks: NDArray[np.bool_], weights: NDArray[np.float32] | None = None
) -> dict[str, Any]:
    """Calibration is predicted clicks over real ones. Only `samples` is not weighted."""

    def total(values: NDArray[Any]) -> float:
        return float(np.sum(values if weights is None else values * weights, dtype=float))

    whole = total(np.ones(len(logits), bool))
    clicked = total(clicks)
    return {
        "samples": len(logits),
        "auc": auc(logits, clicks, weights),
        "log_loss": total(np.logaddexp(0, np.where(clicks, -logits, logits))) / whole if whole else None,
        "accuracy": total((logits > 0) == clicks) / whole if whole else None,
        "calibration": total(probabilities(logits)) / clicked if clicked else None,
    }


def auc(
    scores: NDArray[np.float32], clicks: NDArray[np.bool_], weights: NDArray[np.float32] | None = None
) -> float | None:
    """The chance that a click outscores a non-click, each drawn by its weight, exactly; a tie counts half."""
    positives, of_positives = _ascending(scores, clicks, weights)
    negatives, of_negatives = _ascending(scores, ~clicks, weights)
    weight_before = np.concatenate([[0], np.cumsum(of_negatives, dtype=float)])
    pairs = of_positives.sum(dtype=float) * weight_before[-1]
    if not pairs:
        return None
    below = weight_before[np.searchsorted(negatives, positives, side="left")]
    not_above = weight_before[np.searchsorted(negatives, positives, side="right")]
    return float(np.sum((below + not_above) * of_positives) / (2 * pairs))


def gauc(
    scores: NDArray[np.float32],
    clicks: NDArray[np.bool_],
    weights: NDArray[np.float32] | None,
    groups: NDArray[np.int32],
) -> float | None:
    """The mean of the groups' AUCs, weighted by their samples, over the groups that have both labels."""
    if not len(scores):
        return None
    order = np.lexsort((scores, groups))
    scores, clicks, groups = scores[order], clicks[order], groups[order]
    amounts = np.ones(len(order)) if weights is None else weights[order].astype(float)
    ties = np.flatnonzero(np.append(True, (groups[1:] != groups[:-1]) | (scores[1:] != scores[:-1])))
    positives, negatives = (np.add.reduceat(amounts * chosen, ties) for chosen in (clicks, ~clicks))
    group_of_tie = groups[ties]
    before = np.cumsum(negatives) - negatives
    below = before - before[np.searchsorted(group_of_tie, group_of_tie)]
    won = np.bincount(group_of_tie, positives * (below + negatives / 2))
    pairs = np.bincount(group_of_tie, positives) * np.bincount(group_of_tie, negatives)
    has_both = pairs > 0
    if not has_both.any():
        return None
    return float(np.average(won[has_both] / pairs[has_both], weights=np.bincount(groups)[has_both]))


def _ascending(
    scores: NDArray[np.float32], chosen: NDArray[np.bool_], weights: NDArray[np.float32] | None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Some scores in order, and their weights. To sort is several times as fast as to find an order."""
    scores = scores[chosen]
    if weights is None:
        return np.sort(scores), np.ones(len(scores), np.float32)
    order = np.argsort(scores)
    return scores[order], weights[chosen][order]


def calibrating_offset(
    logits: NDArray[np.float32], clicks: NDArray[np.bool_], weights: NDArray[np.float32] | None
) -> float:
    """What to add to each logit for the least loss. It is drawn toward 0 as far as the samples are too few to tell."""
    shares = np.ones(len(logits)) if weights is None else weights / weights.mean(dtype=float)
    offset = 0.0
    for _ in range(_NEWTON_STEPS):
        predicted = probabilities(logits + np.float32(offset))
        slope = np.sum((predicted - clicks.astype(float)) * shares) + offset / _USUAL_OFFSET**2
        curvature = np.sum(predicted * (1 - predicted) * shares) + 1 / _USUAL_OFFSET**2
        offset -= float(np.clip(slope / curvature, -1, 1))
    return offset


def probabilities(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    return torch.from_numpy(logits).sigmoid().numpy()
