"""`hotset rebudget` and `hotset apply`: new datasets in the id space of a finished one."""

import shutil
from dataclasses import replace
from fractions import Fraction

from hotset.pipeline.data.samples import ShardSamples
from hotset.pipeline.logs import files, sidecars, sources
from hotset.pipeline.logs.files import InputFile, Paths
from hotset.pipeline.report.coverage import Coverage
from hotset.pipeline.report.figures import Figures
from hotset.pipeline.report.strangers import missing_warning, unseen_warning
from hotset.pipeline.runtime.build import Build, start_build
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.settings import DatasetSettings, bad_share_ceiling, budget_text, fingerprint
from hotset.pipeline.stages.choose import HotSet, choose_hot_set
from hotset.pipeline.stages.parse import log_identities, parse, save_rejected
from hotset.pipeline.stages.publish import publish
from hotset.pipeline.stages.remap import remap_frozen
from hotset.pipeline.stages.screen import screen, screen_finished
from hotset.pipeline.stages.vocabulary import Vocabulary, copy_files
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, SettingsError
from hotset.schemas.manifest import Manifest
from hotset.schemas.storage import PathLike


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
    dataset, manifest, report, settings = _open(dataset, out)
    settings = replace(
        settings,
        hot_budget=budget_text(hot_budget, target_hot_share),
        target_hot_share=target_hot_share,
        embedding_dim=settings.embedding_dim if embedding_dim is None else embedding_dim,
    )
    settings.check_budget(report.total_rows)
    options = Resources(workers=workers, memory=memory, scheduler=scheduler, scratch=scratch, progress=progress)
    identity, reads = fingerprint("rebudget", manifest, settings), [f"{dataset}/{layout.MANIFEST}"]
    with start_build(out, options, identity=identity, reads=reads, overwrite=overwrite) as build:
        if build.finished:
            return build.finished
        size = sum(file.bytes for file in (*manifest.shards, *manifest.vocabulary))
        build.size_up(cells=0, scratch_bytes=0, dataset_bytes=size)
        build.claim()
        copy_files(build, dataset, manifest.vocabulary)
        if report.rejected_rows:
            rejected = storage.open_read(f"{dataset}/{layout.REJECTED}")
            with rejected, storage.open_write(f"{build.dataset}/{layout.REJECTED}") as copy:
                shutil.copyfileobj(rejected, copy)
        vocabulary, samples = Vocabulary.of(manifest, dataset), ShardSamples(dataset, manifest)
        figures = Figures(build, vocabulary, samples, choose_hot_set(build, vocabulary, samples, settings), settings)
        curve = tuple(replace(point, bytes=point.rows * settings.row_bytes) for point in report.frequency_curve)
        return publish(build, figures, frequency_curve=curve, clipped=report.clipped_values)


def apply(
    dataset: PathLike,
    inputs: Paths,
    out: PathLike,
    *,
    on_bad_row: str = "error",
    max_bad_share: float | str | None = None,
    pad_short_rows: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: str | None = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Manifest:
    """Encode new logs, labelled or not, with a dataset's vocabulary and hot set. Their rows go to `out`/test."""
    dataset, manifest, report, settings = _open(dataset, out)
    settings = replace(settings, holdout="0", on_bad_row=on_bad_row, pad_short_rows=pad_short_rows)
    ceiling = bad_share_ceiling(max_bad_share, on_bad_row)
    options = Resources(workers=workers, memory=memory, scheduler=scheduler, scratch=scratch, progress=progress)
    found, passed_over = files.find_files(settings.schema, test=inputs)
    with start_build(
        out,
        options,
        identity=fingerprint("apply", manifest, settings, [file.stamp for file in found]),
        log_identities=log_identities(found, settings),
        reads=[f"{dataset}/{layout.MANIFEST}", *(file.location for file in found)],
        overwrite=overwrite,
    ) as build:
        if passed_over:
            build.progress.note(sidecars.sentence(passed_over))
        if build.finished:
            screen_finished(build.finished.inputs, build.out, ceiling)
        vocabulary = Vocabulary.of(manifest, dataset)
        applied = build.finished or _encode(build, found, vocabulary, HotSet.of(report), settings, ceiling)
        coverage = Coverage.load(build.out)
        for warning in filter(None, [unseen_warning(coverage), missing_warning(coverage, report)]):
            build.progress.warn(f"Warning: {warning}")
        return applied


def _encode(
    build: Build,
    inputs: list[InputFile],
    vocabulary: Vocabulary,
    hot_set: HotSet,
    settings: DatasetSettings,
    max_bad_share: Fraction | None,
) -> Manifest:
    log = parse(build, inputs, settings, sources.select_for_scoring)
    screen(build, log, max_bad_share)
    build.claim()
    copy_files(build, vocabulary.dataset, vocabulary.parts)
    save_rejected(build, log)
    figures = Figures(build, vocabulary, remap_frozen(build, log, vocabulary), hot_set, settings)
    return publish(build, figures, frequency_curve=(), clipped=log.clipped)


def _open(dataset: PathLike, out: PathLike) -> tuple[str, Manifest, Coverage, DatasetSettings]:
    location = storage.locate(dataset)
    manifest, report = Manifest.load(location), Coverage.load(location)
    if f"{storage.resolve(out)}/".startswith(f"{storage.resolve(location)}/"):
        raise SettingsError(f"--out {out} is the dataset being read, or inside it. Choose another folder.")
    if report.chosen.rows != sum(table.hot_rows for table in manifest.tables):
        raise DatasetError(f"{location} is damaged: its report and manifest disagree. Run `hotset verify` on it.")
    return location, manifest, report, DatasetSettings.of(manifest, location)
