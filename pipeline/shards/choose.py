"""Choose: the hot set is the first rows of the order of merit, as many as a budget buys or a target share needs."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.shards.sample_tally import samples_turning_hot
from hotset.pipeline.shards.samples import Samples, Window, main_split, windows
from hotset.pipeline.vocab.policies import Calibration, Policy
from hotset.pipeline.vocab.stored import Vocabulary
from hotset.schemas.manifest import VocabularyPart

_CURVE_SIZES = 48
_SEARCH_SIZES = 1024


@dataclass(frozen=True, kw_only=True)
class HotSet:
    """The rows whose rank is below `rows` are hot. `half_rows` and `double_rows` are for other budgets.

    `curve_rows` are further sizes at which the report measures coverage.
    """

    budget_rows: int
    rows: int
    half_rows: int | None
    double_rows: int
    total_rows: int
    calibration: Calibration | None
    curve_rows: tuple[int, ...]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """All those sizes, in rising order, up to every row."""
        return np.unique([*self.curve_rows, self.rows, self.half_rows or self.rows, self.double_rows, self.total_rows])


def choose(
    runner: Runner, vocabulary: Vocabulary, samples: Samples, policy: Policy, settings: DatasetSettings
) -> HotSet:
    total = sum(vocabulary.table_rows)
    if settings.target_hot_share is None:
        budget = settings.budget_rows(total)
    else:
        budget = _smallest_budget(runner, vocabulary, samples, settings)
    budgets = [budget, budget // 2, budget * 2]
    limits = [total] * len(budgets)
    calibration = None
    if policy.calibrate and settings.target_hot_share is None:
        calibrations = policy.calibrate(runner, vocabulary, budgets, settings)
        limits = [found.exact for found in calibrations]
        calibration = calibrations[0]
    rows, half_rows, double_rows = map(min, budgets, limits)
    curve = (
        *np.geomspace(settings.reserved_rows, total, _CURVE_SIZES),
        *np.linspace(settings.reserved_rows, total, 11),
    )
    return HotSet(
        budget_rows=budget,
        rows=rows,
        half_rows=half_rows if half_rows >= settings.reserved_rows else None,
        double_rows=double_rows,
        total_rows=total,
        calibration=calibration,
        curve_rows=tuple(round(size) for size in curve),
    )


def _smallest_budget(runner: Runner, vocabulary: Vocabulary, samples: Samples, settings: DatasetSettings) -> int:
    """Each pass over the samples narrows the answer a thousandfold."""
    split = main_split(samples)
    wanted = math.ceil(Fraction(str(settings.target_hot_share)) * samples.splits[split].samples)
    part_rows = [part.rows for part in vocabulary.parts]
    todo = windows(samples, split)
    weights = [window.lines for window in todo]
    low = settings.reserved_rows
    high = sum(vocabulary.table_rows)
    turn = 0
    while low < high:
        turn += 1
        sizes = np.unique(np.linspace(low, high, _SEARCH_SIZES).round().astype(np.int64))
        by_part = runner.map(f"cut {turn}", partial(_cut_part, vocabulary, sizes), vocabulary.parts, weights=part_rows)
        cuts = np.array([np.sum(parts, axis=0) for parts in vocabulary.by_table(by_part)])
        found = runner.map(f"search {turn}", partial(_search, samples, cuts), todo, weights=weights, unit="samples")
        enough = int(np.cumsum(np.sum(found, axis=0)).searchsorted(wanted))
        high = int(sizes[enough])
        if enough:
            low = int(sizes[enough - 1]) + 1
    return low


def _cut_part(vocabulary: Vocabulary, sizes: NDArray[np.int64], part: VocabularyPart) -> NDArray[np.int64]:
    """How many of a part's rows are hot at each size."""
    return np.asarray(vocabulary.read(part, "rank")[0].searchsorted(sizes))


def _search(samples: Samples, cuts: NDArray[np.int64], window: Window) -> NDArray[np.int64]:
    return sum((samples_turning_hot(block, cuts) for block in samples.blocks(window)), np.zeros_like(cuts[0]))
