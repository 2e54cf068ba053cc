"""`hotset rebudget`: a finished dataset to one with the same ids and another hot set."""

from dataclasses import replace

from hotset.pipeline import policies
from hotset.pipeline.commands.finished import FinishedDataset, announce_warnings, open_finished
from hotset.pipeline.data.samples import ShardSamples
from hotset.pipeline.report.figures import coverage_of
from hotset.pipeline.runtime.build import Build, start_build
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.settings import DatasetSettings, budget_text, identity_of
from hotset.pipeline.stages.choose import choose
from hotset.pipeline.stages.copy import copy_rejected, copy_vocabulary
from hotset.pipeline.stages.publish import publish
from hotset.pipeline.stages.tally import tally
from hotset.pipeline.stages.write import write
from hotset.schemas import layout
from hotset.schemas.errors import SettingsError
from hotset.schemas.manifest import Manifest
from hotset.schemas.storage import PathLike


def run_stages(build: Build, old: FinishedDataset, settings: DatasetSettings) -> Manifest:
    vocabulary = old.vocabulary
    samples = ShardSamples(old.location, old.manifest)
    size = sum(file.bytes for file in (*old.manifest.shards, *old.manifest.vocabulary))
    build.size_up(cells=0, scratch_bytes=0, dataset_bytes=size)

    build.claim()
    copy_vocabulary(build, vocabulary)
    if old.coverage.rejected_rows:
        copy_rejected(build, old.location)
    hot_set = choose(build, vocabulary, samples, policies.named(settings.selection), settings)
    rows = tally(build, vocabulary, hot_set)
    shards, tallies = write(build, samples, rows)

    curve = tuple(replace(point, bytes=point.rows * settings.row_bytes) for point in old.coverage.frequency_curve)
    coverage = coverage_of(build.dataset, samples, rows, tallies, settings, old.coverage, curve, old.coverage.loads)
    return publish(build, vocabulary, samples, shards, coverage, settings)


def rebudget(
    dataset: PathLike,
    out: PathLike,
    *,
    hot_budget: str | int | None = None,
    target_hot_share: float | None = None,
    embedding_dim: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: str | None = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Manifest:
    """Sort a dataset's samples into hot and cold again, for another budget. No id changes."""
    if hot_budget is None and target_hot_share is None:
        raise SettingsError("Give --hot-budget or --target-hot-share.")
    old = open_finished(dataset, out)
    settings = replace(
        old.settings,
        hot_budget=budget_text(hot_budget, target_hot_share),
        target_hot_share=target_hot_share,
        embedding_dim=old.settings.embedding_dim if embedding_dim is None else embedding_dim,
    )
    settings.check_budget(old.coverage.total_rows)
    options = Resources(workers=workers, memory=memory, scheduler=scheduler, scratch=scratch, progress=progress)
    with start_build(
        out,
        options,
        identity=identity_of("rebudget", old.manifest, settings),
        settings=settings,
        reads=[f"{old.location}/{layout.MANIFEST}"],
        overwrite=overwrite,
    ) as build:
        manifest = build.finished or run_stages(build, old, settings)
        announce_warnings(build, manifest, settings)
        return manifest
