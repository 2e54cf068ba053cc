"""The hot set: how many rows of the order of merit a budget buys, or a target share of hot samples needs."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.samples import Samples, Window, main_split, windows
from hotset.pipeline.measure.rows import take_census
from hotset.pipeline.measure.samples import samples_by_rung
from hotset.pipeline.policies import fae
from hotset.pipeline.report.coverage import Calibration, Coverage
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.stages.vocabulary import Vocabulary
from hotset.schemas.manifest import VocabularyPart

_CURVE_RUNGS, _SEARCH_RUNGS = 48, 1024


@dataclass(frozen=True)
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

    @classmethod
    def of(cls, report: Coverage) -> "HotSet":
        half = report.half_budget.rows if report.half_budget else None
        sizes = report.budget_rows, report.chosen.rows, half, report.double_budget.rows, report.total_rows
        return cls(*sizes, report.calibration, tuple(point.rows for point in report.curve))

    @property
    def ladder(self) -> NDArray[np.int64]:
        """All those sizes, or *rungs*, rising to every row."""
        return np.unique([*self.curve_rows, self.rows, self.half_rows or self.rows, self.double_rows, self.total_rows])


def choose_hot_set(run: Runner, vocabulary: Vocabulary, samples: Samples, settings: DatasetSettings) -> HotSet:
    total = sum(vocabulary.table_rows)
    if settings.target_hot_share is None:
        budget = settings.budget_rows(total)
    else:
        budget = _smallest_budget(run, vocabulary, samples, settings)
    budgets, calibration = [budget, budget // 2, budget * 2], None
    sizes = [min(rows, total) for rows in budgets]
    if settings.selection == "fae" and settings.target_hot_share is None:
        counters = _sampled_counters(run, vocabulary, settings.seed)
        calibrations = [fae.calibrate(counters, rows, vocabulary.samples) for rows in budgets]
        sizes = [min(rows, found.exact) for rows, found in zip(budgets, calibrations, strict=True)]
        calibration = calibrations[0]
    half = sizes[1] if sizes[1] >= settings.reserved_rows else None
    curve = (
        *np.geomspace(settings.reserved_rows, total, _CURVE_RUNGS),
        *np.linspace(settings.reserved_rows, total, 11),
    )
    return HotSet(budget, sizes[0], half, sizes[2], total, calibration, tuple(round(rows) for rows in curve))


def _smallest_budget(run: Runner, vocabulary: Vocabulary, samples: Samples, settings: DatasetSettings) -> int:
    """Each pass over the samples narrows the answer a thousandfold."""
    split = main_split(samples)
    wanted = math.ceil(Fraction(str(settings.target_hot_share)) * samples.splits[split].samples)
    low, high, turn = settings.reserved_rows, sum(vocabulary.table_rows), 0
    while low < high:
        turn += 1
        ladder = np.unique(np.linspace(low, high, _SEARCH_RUNGS).round().astype(np.int64))
        cuts = take_census(run, vocabulary, ladder, f"census {turn}").cuts
        todo = windows(samples, split)
        found = run.map(
            f"search {turn}", _climb, (samples, cuts), todo, weights=[w.rows for w in todo], unit="samples"
        )
        rung = int(np.cumsum(np.sum(found, axis=0)).searchsorted(wanted))
        low, high = int(ladder[rung - 1]) + 1 if rung else low, int(ladder[rung])
    return low


def _climb(context: tuple[Samples, NDArray[np.int64]], window: Window) -> NDArray[np.int64]:
    samples, cuts = context
    return sum((samples_by_rung(block.ids, cuts) for block in samples.blocks(window)), np.zeros_like(cuts[0]))


def _sampled_counters(run: Runner, vocabulary: Vocabulary, seed: int) -> list[fae.TableCounters]:
    runs: dict[str, list[NDArray[np.int64]]] = {table: [] for table in vocabulary.tables}
    for part, found in zip(vocabulary.parts, run.map("calibrate", _runs, vocabulary, vocabulary.parts), strict=True):
        runs[part.table].append(found)
    generator = np.random.default_rng(seed)
    return [fae.TableCounters(*np.concatenate(found, axis=1), generator) for found in runs.values()]  # type: ignore[call-arg]


def _runs(vocabulary: Vocabulary, part: VocabularyPart) -> NDArray[np.int64]:
    scores, rows = np.unique(vocabulary.read(part, "score")[0], return_counts=True)
    return np.array([np.minimum(-scores, fae.ALWAYS), rows], np.int64)
