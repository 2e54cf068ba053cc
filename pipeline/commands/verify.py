"""`hotset verify`: check a dataset from its files alone, and recompute its report."""

import dataclasses
import tempfile

from hotset.pipeline.checks.audit import Audit
from hotset.pipeline.checks.listing import check_listing
from hotset.pipeline.checks.shards import check_shards
from hotset.pipeline.checks.vocabulary import check_counts, check_vocabulary
from hotset.pipeline.report.coverage import Coverage
from hotset.pipeline.report.figures import Figures
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.stages.choose import HotSet
from hotset.schemas import layout, storage
from hotset.schemas.errors import printable
from hotset.schemas.manifest import Manifest


def verify(
    dataset: storage.PathLike, *, workers: int | None = None, memory: str | int | None = None, progress: bool = False
) -> list[str]:
    """Every fault found in a dataset, as a sentence that names its place. A sound one gives an empty list."""
    runner = Runner(Resources(workers=workers, memory=memory, progress=progress))
    with tempfile.TemporaryFile() as counters:
        audit = Audit(runner, storage.locate(dataset), Manifest.load(dataset), counters)
        audit.attempt(_run_checks, audit)
    return sorted(set(map(printable, audit.faults)))


def _run_checks(audit: Audit) -> None:
    check_listing(audit)
    settings, report = DatasetSettings.of(audit.manifest, audit.dataset), audit.attempt(Coverage.load, audit.dataset)
    if not check_vocabulary(audit) or not report:
        check_shards(audit, None)
        return

    figures = Figures(audit.runner, audit.vocabulary, audit.samples, HotSet.of(report), settings)
    hot_rows = [table.hot_rows for table in audit.manifest.tables]
    audit.expect(figures.yardstick.hot_rows.tolist() == hot_rows, layout.MANIFEST, "`hot_rows` is not the report's")
    audit.expect(sum(hot_rows) <= report.budget_rows, layout.MANIFEST, "the hot set is over its budget")
    tallies, levels = check_shards(audit, figures.yardstick)
    if audit.faults:
        return  # what follows would only repeat them in other words

    trained = figures.yardstick.main_split == "train"
    if trained:
        check_counts(audit)
    curve = figures.frequency_curve(levels if trained and settings.selection != "frequency" else None)
    again = figures.coverage(audit.dataset, tallies, curve, report.clipped_values)
    for field in dataclasses.fields(report):
        same = getattr(again, field.name) == getattr(report, field.name)
        audit.expect(same, layout.COVERAGE_JSON, f"`{field.name}` is not what the files give")
