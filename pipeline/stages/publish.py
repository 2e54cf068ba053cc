"""The last steps of every command that makes a dataset: shards, the report, and then the manifest."""

from hotset.pipeline.report.card import render_card
from hotset.pipeline.report.coverage import Point
from hotset.pipeline.report.figures import Figures
from hotset.pipeline.report.page import render_page
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.stages.write import write_shards
from hotset.schemas import layout, records, storage
from hotset.schemas.manifest import Manifest, Table


def publish(build: Build, figures: Figures, *, frequency_curve: tuple[Point, ...], clipped: dict[str, int]) -> Manifest:
    samples, vocabulary = figures.samples, figures.vocabulary
    table_rows = dict(zip(vocabulary.tables, vocabulary.table_rows, strict=True))
    shards, tallies = write_shards(build, samples, figures.yardstick, table_rows)
    coverage = figures.coverage(build.dataset, tallies, frequency_curve, clipped)
    manifest = Manifest(
        columns=samples.columns,
        tables=tuple(Table(table.name, table.rows, table.hot_rows) for table in coverage.tables),
        id_space=vocabulary.id_space,
        vocabulary_samples=vocabulary.samples,
        splits=samples.splits,
        shards=shards,
        vocabulary=vocabulary.parts,
        inputs=samples.inputs,
        settings=figures.settings.as_json(),
        fingerprint=build.identity,
    )
    texts = {
        layout.COVERAGE_JSON: records.dumps(coverage, indent=1) + "\n",
        layout.COVERAGE_HTML: render_page(manifest, coverage),
        layout.CARD: render_card(manifest, coverage),
    }
    for path, text in texts.items():
        storage.write(f"{build.dataset}/{path}", text.encode(errors="replace"))
    return build.publish(manifest)
