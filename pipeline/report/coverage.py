"""The report's figures, as report/coverage.json holds them. docs/hot-set.md explains each."""

import json
from dataclasses import dataclass, field
from typing import Any

from hotset.pipeline.chunks.matches import JoinMatches
from hotset.pipeline.vocab.loads import Loads
from hotset.pipeline.vocab.policies import Calibration
from hotset.schemas import layout, records, storage
from hotset.schemas.errors import DatasetError
from hotset.schemas.manifest import Manifest


@dataclass(frozen=True)
class Point:
    """A hot set's size, and the shares of samples and of lookups that it holds.

    No hot set of this size holds more than `best_possible_hot_samples`.
    """

    rows: int
    bytes: int
    hot_samples: float
    hot_lookups: float | None
    best_possible_hot_samples: float | None = None


@dataclass(frozen=True)
class Group:
    """A split or an input. `hot_share_without_unseen` counts a sample with an unseen id as cold."""

    name: str
    samples: int
    hot_samples: int
    hot_share: float | None
    hot_share_without_unseen: float | None
    hot_click_rate: float | None
    cold_click_rate: float | None


@dataclass(frozen=True)
class Stretch:
    """A split's samples with `first_row <= row < end_row`, and their hot shares, as in a `Group`."""

    split: str
    first_row: int
    end_row: int
    samples: int
    hot_share: float
    hot_share_without_unseen: float


@dataclass(frozen=True, kw_only=True)
class TableCoverage:
    """Shares are of its lookups in the main split, except `rare_share` (train) and `unseen_share` (held-out samples).
    All that `apply` made counts as held out.

    `growth` is the share of training lookups that go to values seen once, which is about the chance that the next one
    is new. It is None where rare values have no rows. Entry n of a histogram is for the values with 2^n to
    2^(n + 1) - 1 training accesses.
    """

    name: str
    rows: int
    hot_rows: int
    hit_rate: float
    missing_share: float
    rare_share: float | None
    unseen_share: float | None
    cold_samples: int
    only_cold_samples: int
    rows_by_count: tuple[int, ...]
    lookups_by_count: tuple[int, ...]
    growth: float | None = None


@dataclass(frozen=True)
class RejectedLine:
    file: str
    line: int
    column: str | None
    cause: str


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """`split` is the main split: train, or the only one in what `apply` made. `chosen` is this dataset's hot set."""

    split: str
    selection: str
    budget_rows: int
    total_rows: int
    chosen: Point
    half_budget: Point | None
    double_budget: Point
    curve: tuple[Point, ...]
    frequency_curve: tuple[Point, ...]
    calibration: Calibration | None
    splits: tuple[Group, ...]
    inputs: tuple[Group, ...]
    tables: tuple[TableCoverage, ...]
    samples_by_cold_lookups: tuple[int, ...]
    clipped_values: dict[str, int]
    rejected_rows: int
    rejected_examples: tuple[RejectedLine, ...]
    cut_lists: dict[str, int] = field(default_factory=dict)
    best_possible_hot_samples: float | None = None
    warnings: tuple[str, ...] = ()
    along_log: tuple[Stretch, ...] = ()
    loads: Loads | None = None
    joins: tuple[JoinMatches, ...] = ()

    @classmethod
    def load(cls, dataset: storage.PathLike) -> "Coverage":
        location = f"{storage.locate(dataset)}/{layout.COVERAGE_JSON}"
        try:
            return records.restore(cls, json.loads(storage.read(location)))
        except (OSError, ValueError) as error:
            Manifest.load(dataset)  # has the better message where there is no dataset at all
            raise DatasetError(f"{location} is missing or damaged: {error}") from error

    @property
    def is_applied(self) -> bool:
        """Whether the vocabulary was counted on other samples, so that all of these are held out."""
        return self.chosen.hot_lookups is None

    @property
    def held_out_hot_samples(self) -> float | None:
        """The share of held-out samples that are hot and have no unseen id."""
        groups = [group for group in self.splits if self.is_applied or group.name != "train"]
        hot = sum(round((group.hot_share_without_unseen or 0) * group.samples) for group in groups)
        return share(hot, sum(group.samples for group in groups))

    @property
    def cold_lookups_per_cold_sample(self) -> float | None:
        counts = self.samples_by_cold_lookups
        return share(sum(n * samples for n, samples in enumerate(counts)), sum(counts[1:]))


def share(part: Any, whole: Any) -> float | None:
    return int(part) / int(whole) if whole else None
