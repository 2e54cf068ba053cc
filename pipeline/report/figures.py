"""From the census and the tallies to the report's figures. Building and verifying a dataset share this."""

import itertools
import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.samples import Samples, main_split
from hotset.pipeline.measure.rows import take_census
from hotset.pipeline.measure.samples import GROUP_FIELDS, Tally, Yardstick
from hotset.pipeline.report.coverage import Coverage, Group, Point, RejectedRow, TableCoverage, share
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.stages.choose import HotSet
from hotset.pipeline.stages.vocabulary import Vocabulary
from hotset.schemas import layout, records, storage

_REJECTED_EXAMPLES = 10


class Figures:
    def __init__(
        self, run: Runner, vocabulary: Vocabulary, samples: Samples, hot_set: HotSet, settings: DatasetSettings
    ) -> None:
        self.vocabulary, self.samples, self._hot_set, self.settings = vocabulary, samples, hot_set, settings
        self._ladder = hot_set.ladder
        self._census = take_census(run, vocabulary, self._ladder)
        self.yardstick = Yardstick(
            hot_rows=self._census.cuts[:, self._ladder.searchsorted(hot_set.rows)],
            cuts=self._census.cuts,
            input_ends=np.array([source.first_row + source.rows for source in samples.inputs]),
            main_split=main_split(samples),
        )

    def frequency_curve(self, samples_by_level: NDArray[np.int64] | None) -> tuple[Point, ...]:
        if samples_by_level is None:
            return ()
        rows, lookups, samples = np.cumsum([*self._census.levels[:, ::-1], samples_by_level[::-1]], axis=1)
        levels = np.flatnonzero(np.diff(rows, prepend=0))
        return tuple(self._point(rows[n], samples[n] / samples[-1], lookups[n] / lookups[-1]) for n in levels)

    def coverage(
        self, dataset: str, tallies: Sequence[Tally], frequency_curve: tuple[Point, ...], clipped: dict[str, int]
    ) -> Coverage:
        hot_set, split, inputs = self._hot_set, self.yardstick.main_split, self.samples.inputs
        main = [tally for tally in tallies if tally.split == split]
        hot_samples = np.cumsum(np.sum([tally.rungs for tally in main], axis=0))
        lookups = self._census.lookups / self._census.lookups[-1]  # these were counted on train
        curve = {
            int(rows): self._point(rows, hot_samples[n] / hot_samples[-1], lookups[n] if split == "train" else None)
            for n, rows in enumerate(self._ladder)
        }
        by_split = {name: np.zeros(len(GROUP_FIELDS), np.int64) for name in layout.SPLITS}
        by_input = np.zeros((len(inputs), len(GROUP_FIELDS)), np.int64)
        for tally in tallies:
            for index, sums in tally.groups.items():
                by_split[tally.split] += sums
                by_input[int(index)] += sums
        rejected = sum(source.rejected for source in inputs)
        return Coverage(
            split=split,
            selection=self.settings.selection,
            budget_rows=hot_set.budget_rows,
            total_rows=hot_set.total_rows,
            chosen=curve[hot_set.rows],
            half_budget=curve[hot_set.half_rows] if hot_set.half_rows else None,
            double_budget=curve[hot_set.double_rows],
            curve=tuple(curve.values()),
            frequency_curve=frequency_curve,
            calibration=hot_set.calibration,
            splits=tuple(self._group(name, sums) for name, sums in by_split.items() if sums[0]),
            inputs=tuple(self._group(source.path, sums) for source, sums in zip(inputs, by_input, strict=True)),
            tables=self._tables(tallies),
            samples_by_cold_lookups=tuple(np.sum([tally.cold_lookups for tally in main], axis=0).tolist()),
            clipped_values=clipped,
            rejected_rows=rejected,
            rejected_examples=_first_rejected(dataset) if rejected else (),
        )

    def _point(self, rows: int, hot_samples: float, hot_lookups: float | None) -> Point:
        lookups = None if hot_lookups is None else float(hot_lookups)
        return Point(int(rows), int(rows) * self.settings.row_bytes, float(hot_samples), lookups)

    def _group(self, name: str, sums: NDArray[np.int64]) -> Group:
        samples, hot, hot_and_seen, hot_clicks, cold_clicks = sums.tolist()
        labelled = any(column.role == "label" for column in self.samples.columns)
        clicks = share(hot_clicks, hot * labelled), share(cold_clicks, (samples - hot) * labelled)
        return Group(name, samples, hot, share(hot, samples), share(hot_and_seen, samples), *clicks)

    def _tables(self, tallies: Sequence[Tally]) -> tuple[TableCoverage, ...]:
        def totals(*splits: str) -> tuple[NDArray[np.int64], int]:
            counted = sum((t.tables for t in tallies if t.split in splits), np.zeros_like(tallies[0].tables))
            return counted, sum(self.samples.splits[split].samples for split in splits)

        (main, samples), (train, trained) = totals(self.yardstick.main_split), totals("train")
        held, held_samples = totals("validation", "test")
        tables = []
        for n, (name, rows) in enumerate(zip(self.vocabulary.tables, self.vocabulary.table_rows, strict=True)):
            missing, _, cold, only_cold = main[n].tolist()
            by_count = [tuple(np.trim_zeros(bins, "b").tolist()) for bins in self._census.histograms[n]]
            tables.append(
                TableCoverage(
                    name=name,
                    rows=rows,
                    hot_rows=int(self.yardstick.hot_rows[n]),
                    hit_rate=(samples - cold) / samples,
                    missing_share=missing / samples,
                    rare_share=share(train[n, 1], trained),
                    unseen_share=share(held[n, 1], held_samples),
                    cold_samples=cold,
                    only_cold_samples=only_cold,
                    rows_by_count=by_count[0],
                    lookups_by_count=by_count[1],
                )
            )
        return tuple(tables)


def _first_rejected(dataset: str) -> tuple[RejectedRow, ...]:
    with storage.open_read(f"{dataset}/{layout.REJECTED}") as file:
        return tuple(
            records.restore(RejectedRow, json.loads(line)) for line in itertools.islice(file, _REJECTED_EXAMPLES)
        )
