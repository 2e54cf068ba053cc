"""`hotset apply`: new logs to a dataset with the ids and the hot set of a finished one."""

from dataclasses import replace
from fractions import Fraction

from hotset.pipeline.commands.finished import FinishedDataset, announce_warnings, open_finished, reading_of
from hotset.pipeline.inputs import files, sidecars
from hotset.pipeline.inputs.files import InputFile, Paths
from hotset.pipeline.parse.form import Reading
from hotset.pipeline.report.coverage import hot_set_of
from hotset.pipeline.report.figures import coverage_of
from hotset.pipeline.runtime.build import Build, start_build
from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.settings import DatasetSettings, bad_share_ceiling, check_choice, identity_of
from hotset.pipeline.stages.copy import copy_vocabulary
from hotset.pipeline.stages.gauge import gauge
from hotset.pipeline.stages.index import index
from hotset.pipeline.stages.parse import log_identities, parse
from hotset.pipeline.stages.publish import publish
from hotset.pipeline.stages.rejected import write_rejected
from hotset.pipeline.stages.remap import remap_frozen
from hotset.pipeline.stages.screen import screen, screen_finished
from hotset.pipeline.stages.tally import tally
from hotset.pipeline.stages.write import write
from hotset.schemas import layout
from hotset.schemas.manifest import Manifest
from hotset.schemas.storage import PathLike


def run_stages(
    build: Build,
    old: FinishedDataset,
    inputs: list[InputFile],
    reading: Reading,
    settings: DatasetSettings,
    max_bad_share: Fraction | None,
) -> Manifest:
    vocabulary = old.vocabulary
    log = parse(build, inputs, reading, training=inputs[0].part != "test", earlier_inputs=old.manifest.inputs)
    screen(build, log, max_bad_share)
    log = gauge(build, log)

    build.claim()
    copy_vocabulary(build, vocabulary)
    write_rejected(build, log)
    known = index(build, vocabulary, settings.schema)
    samples = remap_frozen(build, log, known)
    build.discard(known.spills)
    rows = tally(build, vocabulary, hot_set_of(old.coverage))
    shards, tallies = write(build, samples, rows)

    coverage = coverage_of(build.dataset, samples, rows, tallies, settings, log, frequency_curve=(), loads=None)
    return publish(build, vocabulary, samples, shards, coverage, settings, old.coverage)


def apply(
    dataset: PathLike,
    inputs: Paths,
    out: PathLike,
    *,
    split: str = "test",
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
    """Encode new logs with a dataset's vocabulary and hot set. They become the `split` of `out`.

    Only logs for the test split may lack labels.
    """
    check_choice("--split", split, layout.SPLITS)
    old = open_finished(dataset, out)
    settings = replace(
        old.settings,
        holdout="0",
        holdout_by="tail",
        frozen=split == "train",
        on_bad_row=on_bad_row,
        pad_short_rows=pad_short_rows,
    )
    reading = reading_of(settings, old)
    ceiling = bad_share_ceiling(max_bad_share, on_bad_row)
    options = Resources(workers=workers, memory=memory, scheduler=scheduler, scratch=scratch, progress=progress)
    found, passed_over = files.find_files(settings.schema, Progress(shown=progress).each, **{split: inputs})
    with start_build(
        out,
        options,
        identity=identity_of("apply", split, old.manifest, settings, [file.stamp for file in found]),
        settings=settings,
        log_identities=log_identities(found, reading),
        reads=[f"{old.location}/{layout.MANIFEST}", *(file.location for file in found)],
        overwrite=overwrite,
    ) as build:
        if passed_over:
            build.progress.note(sidecars.sentence(passed_over))
        if build.finished:
            screen_finished(build, ceiling)
        manifest = build.finished or run_stages(build, old, found, reading, settings, ceiling)
        announce_warnings(build, manifest, settings, old.coverage)
        return manifest
