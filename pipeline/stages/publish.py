"""Publish: the report's files, then the manifest, and then the dataset takes its place."""

from dataclasses import replace

from hotset.pipeline.data.samples import Samples
from hotset.pipeline.data.vocabulary import Vocabulary
from hotset.pipeline.report.card import render_card
from hotset.pipeline.report.coverage import Coverage
from hotset.pipeline.report.page import render_page
from hotset.pipeline.report.warnings import warnings_of
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.settings import DatasetSettings
from hotset.schemas import layout, records, storage
from hotset.schemas.manifest import Manifest, Shard, Table


def publish(
    build: Build,
    vocabulary: Vocabulary,
    samples: Samples,
    shards: tuple[Shard, ...],
    coverage: Coverage,
    settings: DatasetSettings,
    trained: Coverage | None = None,
) -> Manifest:
    """`trained` is the report of the dataset whose vocabulary `apply` used."""
    manifest = Manifest(
        requires=settings.features,
        columns=samples.columns,
        tables=tuple(Table(table.name, table.rows, table.hot_rows) for table in coverage.tables),
        id_space=vocabulary.id_space,
        vocabulary_samples=vocabulary.samples,
        splits=samples.splits,
        shards=shards,
        vocabulary=vocabulary.parts,
        inputs=samples.inputs,
        settings=settings.as_json(),
        fingerprint=build.identity,
        location=build.out,
        parent_id_space=vocabulary.parent_id_space,
    )
    warnings = warnings_of(coverage, manifest, settings, trained)
    coverage = replace(coverage, warnings=(*warnings.doubts, *warnings.advice))
    texts = {
        layout.COVERAGE_JSON: records.dumps(coverage, indent=1) + "\n",
        layout.COVERAGE_HTML: render_page(manifest, coverage),
        layout.CARD: render_card(manifest, coverage),
    }
    for path, text in texts.items():
        storage.write(f"{build.dataset}/{path}", text.encode(errors="replace"))
    return build.publish(manifest)
