"""Coins that are a hash of a sample's line in the log, so that neither batching, ranks nor resuming change a toss."""

import numpy as np

from hotset.schemas.compiling import compiled

SKIPPING, UNSEEN = range(2)
"""Each purpose has a coin of its own."""


@compiled
def coin(purpose: int, seed: int, round_: int) -> np.uint64:
    return _mix(_mix(np.uint64(purpose), seed), round_)


@compiled
def toss(coin_: np.uint64, row: int) -> float:
    """Uniform from 0 to 1."""
    return float((_mix(coin_, row) >> np.uint64(11)) * 2.0**-53)


@compiled
def _mix(x: np.uint64, value: int) -> np.uint64:
    x = (x + np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's constants
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
