"""`hotset verify`: check a dataset from its files alone, and recompute its report."""

import collections
import dataclasses
import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.report import frequency
from hotset.pipeline.report.coverage import Coverage
from hotset.pipeline.report.figures import Figures
from hotset.pipeline.report.tally import Tally, Yardstick
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.runtime.run import Runner
from hotset.pipeline.settings import Settings
from hotset.pipeline.stages.hot_set import HotSet
from hotset.pipeline.stages.samples import ShardSamples, Window, windows
from hotset.pipeline.stages.vocabulary import Vocabulary, digest_values, id_space, read_checked
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError
from hotset.schemas.manifest import Manifest, Shard, VocabularyPart

Result = TypeVar("Result")


def verify(
    dataset: storage.PathLike,
    *,
    workers: int | None = None,
    memory: str | int | None = None,
    progress: bool = False,
) -> list[str]:
    """Every fault found in a dataset, as a sentence that names its place. A sound one gives an empty list."""
    location = storage.locate(dataset)
    manifest = Manifest.load(location)
    with tempfile.TemporaryFile() as counters:
        audit = _Audit(
            Runner(Resources(workers=workers, memory=memory, progress=progress)), location, manifest, counters
        )
        audit.attempt(audit.run)
    return sorted(set(audit.faults))


class _Audit:
    """Counts are recounted in a temporary file, since a vocabulary may be larger than memory."""

    def __init__(self, runner: Runner, dataset: str, manifest: Manifest, counters: Any) -> None:
        self.runner, self.dataset, self.manifest = runner, dataset, manifest
        self.samples, self.vocabulary = ShardSamples(dataset, manifest), Vocabulary.of(manifest, dataset)
        self.faults: list[str] = []
        sizes = [table.num_embeddings for table in manifest.tables]
        mapped = np.asarray(np.memmap(counters, np.int64, "w+", shape=(2, sum(sizes))))
        self.stated, self.recounted = (np.split(half, np.cumsum(sizes)[:-1]) for half in mapped)
        self._lock = threading.Lock()

    def attempt(self, check: Callable[..., Result], *arguments: Any) -> Result | None:
        try:
            return check(*arguments)
        except DatasetError as error:
            self.faults.append(str(error))
            return None

    def expect(self, holds: Any, path: str, fault: str) -> bool:
        if not holds:
            self.faults.append(f"{self.dataset}/{path}: {fault}.")
        return bool(holds)

    def run(self) -> None:
        self.check_listing()
        settings, report = Settings.of(self.manifest, self.dataset), self.attempt(Coverage.load, self.dataset)
        parts = self.manifest.vocabulary
        digests = self.runner.map(
            "vocabulary",
            lambda _, part: self.attempt(self.check_part, part),
            None,
            parts,
            weights=[p.rows for p in parts],
            unit="rows",
        )
        figures = None
        if all(digests) and self.check_vocabulary([str(digest) for digest in digests]) and report:
            figures = Figures(self.runner, self.vocabulary, self.samples, HotSet.of(report), settings)
            hot_rows = [table.hot_rows for table in self.manifest.tables]
            self.expect(
                figures.yardstick.hot_rows.tolist() == hot_rows,
                layout.MANIFEST,
                "`hot_rows` is not the report's hot set",
            )
            self.expect(
                sum(hot_rows) <= report.budget_rows, layout.MANIFEST, "the hot set is over its budget"
            )
        self.skipped = self.attempt(self.read_rejected)
        todo = windows(self.samples)
        found = self.runner.map(
            "shards",
            self.check_window,
            figures.yardstick if figures else None,
            todo,
            weights=[w.rows for w in todo],
            unit="samples",
        )
        if self.faults or not figures or not report:
            return  # what follows would only repeat those faults in other words
        if self.manifest.splits["train"].samples:
            self.runner.map("counts", lambda _, part: self.check_counts(part), None, parts)
        tallies = [tally for tally, _ in found if tally]
        levels = np.sum([levels for _, levels in found], axis=0) if report.split == "train" else None
        curve = figures.frequency_curve(None if settings.selection == "frequency" else levels)
        again = figures.coverage(self.dataset, tallies, curve, report.clipped_values)
        for field in dataclasses.fields(report):
            same = getattr(again, field.name) == getattr(report, field.name)
            self.expect(same, layout.COVERAGE_JSON, f"`{field.name}` is not what the files give")

    def check_listing(self) -> None:
        manifest, found = self.manifest, storage.list_files(self.dataset)
        listed = collections.Counter(file.path for file in (*manifest.shards, *manifest.vocabulary))
        for path in found.keys() - listed.keys():
            stray = path.split("/")[0] in (*layout.SPLITS, "vocab")
            self.expect(not stray, path, "a stray file, which the manifest does not list")
        for path in (layout.CARD, layout.COVERAGE_HTML):
            self.expect(path in found, path, "it is missing")
        places = {
            layout.shard_path(w.split, kind, w.part): (w.split, kind)
            for w in windows(self.samples)
            for kind in layout.KINDS
        }
        for shard in manifest.shards:
            fits = listed[shard.path] == 1 and places.get(shard.path) == (shard.split, shard.kind)
            self.expect(
                fits, shard.path, "the manifest lists it twice, or in a split or kind where it cannot be"
            )
        for name, split in manifest.splits.items():
            samples = sum(shard.rows for shard in manifest.shards_of(name))
            self.expect(
                samples == split.samples, name, f"its shards hold {samples:,} samples, not {split.samples:,}"
            )

    def check_part(self, part: VocabularyPart) -> str | None:
        read_checked(self.dataset, part)
        ids, texts, counts, ranks = self.vocabulary.read(part, "id", "value", "count", "rank")
        stated, reserved = (
            self.stated[self.vocabulary.tables.index(part.table)],
            0 if part.first_id else layout.RESERVED_ROWS,
        )
        in_order = np.array_equal(ids, np.arange(part.first_id, min(part.first_id + part.rows, len(stated))))
        if not self.expect(
            in_order and (np.diff(ranks) > 0).all(), part.path, "its ids or ranks are out of order or range"
        ):
            return None
        self.expect(
            texts.null_count == texts[:reserved].null_count == reserved,
            part.path,
            "only reserved ids may lack a value",
        )
        stated[ids[reserved:]] = counts[reserved:]
        return digest_values(texts)

    def check_vocabulary(self, digests: list[str]) -> bool:
        sizes: collections.Counter[str] = collections.Counter()
        for part in self.manifest.vocabulary:
            sizes[part.table] += part.rows
        whole = list(sizes.values()) == self.vocabulary.table_rows == [len(table) for table in self.stated]
        same = id_space(zip(self.manifest.vocabulary, digests, strict=True)) == self.manifest.id_space
        self.expect(same, layout.MANIFEST, "`id_space` is not the digest of the vocabulary")
        return self.expect(whole, layout.MANIFEST, "`num_embeddings` is not the size of the vocabulary")

    def check_counts(self, part: VocabularyPart) -> None:
        recounted = self.recounted[self.vocabulary.tables.index(part.table)][part.first_id :][: part.rows]
        wrong = np.flatnonzero(self.vocabulary.read(part, "count")[0] != recounted) + part.first_id
        self.expect(
            not len(wrong),
            part.path,
            f"the counts of {len(wrong):,} ids are not the shards', first {wrong[:1]}",
        )

    def read_rejected(self) -> NDArray[np.int64]:
        expected = sum(source.rejected for source in self.manifest.inputs)
        try:
            rows = np.fromiter(self._rejected_rows() if expected else (), np.int64)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DatasetError(f"{self.dataset}/{layout.REJECTED} is missing or damaged: {error}") from error
        self.expect(len(rows) == expected, layout.REJECTED, f"it has {len(rows):,} rows, not {expected:,}")
        return rows

    def _rejected_rows(self) -> Iterator[int]:
        with storage.open_read(f"{self.dataset}/{layout.REJECTED}") as file:
            yield from (json.loads(line)["row"] for line in file)

    def check_window(
        self, yardstick: Yardstick | None, window: Window
    ) -> tuple[Tally | None, NDArray[np.int64]]:
        levels, listed = np.zeros(frequency.LEVELS, np.int64), self.samples.shards_of(window)
        kinds = [arrays for shard in listed if (arrays := self.attempt(self.check_shard, shard, window))]
        if len(kinds) < len(listed) or self.skipped is None:
            return None, levels
        skipped = self.skipped[(window.first_row <= self.skipped) & (self.skipped < window.end_row)]
        rows = np.concatenate([skipped, *(arrays[0] for arrays in kinds)])
        times = np.bincount(rows - window.first_row, minlength=window.rows)
        for wrong, fault in ((times == 0, "in no shard"), (times > 1, "there more than once")):
            first = wrong.argmax() + window.first_row
            self.expect(
                not wrong.any(), window.split, f"{wrong.sum():,} samples are {fault}, first row {first}"
            )
        tally = yardstick.blank(window.split) if yardstick else None
        for block in self.samples.merge(window, kinds):
            if yardstick and tally:
                yardstick.measure(block, tally)
            if window.split == "train":
                levels += frequency.samples_by_level(list(block.ids), self.stated)
                with self._lock:
                    for recounted, ids in zip(self.recounted, block.ids, strict=True):
                        np.add.at(recounted, ids, 1)
        return tally, levels

    def check_shard(self, shard: Shard, window: Window) -> list[NDArray[Any]] | None:
        self.attempt(read_checked, self.dataset, shard)
        arrays, sound = self.samples.read(shard), True
        rows, cold = arrays[0], np.zeros(shard.rows, np.bool_)
        tables = {table.name: table for table in self.manifest.tables}
        for column, array in zip(self.manifest.columns, arrays, strict=True):
            low, high = {"row": (window.first_row, window.end_row), "label": (0, 2)}.get(
                column.role, (-3.5e38, 3.5e38)
            )
            if column.table:
                low, high = 0, tables[column.table].num_embeddings
                cold |= array >= tables[column.table].hot_rows
            if not len(array) or not low <= array.min().item() <= array.max().item() < high:
                sound = self.expect(False, shard.path, f"its column {column.name} has a value out of range")
        sound &= self.expect((np.diff(rows) >= 0).all(), shard.path, "its rows are out of order")
        misplaced, other = (cold, "cold") if shard.kind == "hot" else (~cold, "hot")
        fault = f"{misplaced.sum():,} {other} samples are in this {shard.kind} shard, first row {rows[misplaced][:1]}"
        self.expect(not misplaced.any(), shard.path, fault)
        return arrays if sound else None
