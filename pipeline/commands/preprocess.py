"""`hotset preprocess`: raw logs to a dataset."""

from fractions import Fraction

from hotset.pipeline import policies
from hotset.pipeline.commands.finished import (
    FinishedDataset,
    announce_warnings,
    check_same_schema,
    open_finished,
    reading_of,
)
from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.scores import UnusedLast
from hotset.pipeline.inputs import files, sidecars
from hotset.pipeline.inputs.files import InputFile, Paths
from hotset.pipeline.parse.form import Reading
from hotset.pipeline.policies import Policy
from hotset.pipeline.report.figures import coverage_of, frequency_curve_of
from hotset.pipeline.runtime.build import Build, start_build
from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.settings import (
    DEFAULT_HOLDOUT,
    READING_VERSION,
    DatasetSettings,
    bad_share_ceiling,
    budget_text,
    identity_of,
    parse_share,
)
from hotset.pipeline.stages.bound import bound
from hotset.pipeline.stages.choose import choose
from hotset.pipeline.stages.count import count
from hotset.pipeline.stages.gauge import gauge
from hotset.pipeline.stages.holdout import hold_out
from hotset.pipeline.stages.index import index
from hotset.pipeline.stages.limit import limit
from hotset.pipeline.stages.parse import log_identities, parse
from hotset.pipeline.stages.publish import publish
from hotset.pipeline.stages.rank import rank
from hotset.pipeline.stages.rejected import write_rejected
from hotset.pipeline.stages.remap import remap
from hotset.pipeline.stages.score import score
from hotset.pipeline.stages.screen import screen, screen_finished
from hotset.pipeline.stages.tally import tally
from hotset.pipeline.stages.vocabulary import write_vocabulary
from hotset.pipeline.stages.write import write
from hotset.schemas import layout
from hotset.schemas.errors import SettingsError
from hotset.schemas.logs import LogSchema
from hotset.schemas.manifest import Manifest
from hotset.schemas.storage import PathLike


def run_stages(
    build: Build,
    inputs: list[InputFile],
    reading: Reading,
    old: FinishedDataset | None,
    policy: Policy,
    settings: DatasetSettings,
    max_bad_share: Fraction | None,
) -> Manifest:
    tail = Fraction(0 if settings.is_scattered else settings.holdout)
    log = parse(build, inputs, reading, training=True, holdout=tail, earlier_inputs=old.manifest.inputs if old else ())
    screen(build, log, max_bad_share)
    log = gauge(build, log)
    log = hold_out(build, log, settings)
    known = index(build, old.vocabulary, settings.schema) if old else None
    histograms = count(build, log, settings.min_count, known)
    histograms = _limit_tables(build, histograms, settings.max_table_rows)
    settings.check_budget(sum(histograms.table_rows))
    scores = score(build, histograms, policy, settings)
    loads = bound(build, scores)
    ranking = rank(build, histograms, scores)
    samples = remap(build, ranking)
    build.discard(histograms.spills, ranking.routed)

    build.claim()
    write_rejected(build, log)
    vocabulary = write_vocabulary(build, ranking)
    build.discard(ranking.ranges)
    hot_set = choose(build, vocabulary, samples, policy, settings)
    rows = tally(build, vocabulary, hot_set)
    shards, tallies = write(build, samples, rows)

    curve = frequency_curve_of(rows, scores.samples_by_level, settings) if scores else ()
    coverage = coverage_of(build.dataset, samples, rows, tallies, settings, log, frequency_curve=curve, loads=loads)
    return publish(build, vocabulary, samples, shards, coverage, settings)


def _limit_tables(build: Build, histograms: Histograms, max_rows: int | None) -> Histograms:
    """Keep each table's most frequent values, whatever the policy."""
    if max_rows is None or max(histograms.table_rows) <= max_rows:
        return histograms
    by_count = rank(build, histograms, UnusedLast(histograms) if histograms.parent_id_space else None, prefix="limit-")
    limited = limit(build, by_count, max_rows)
    build.discard(histograms.spills, by_count.routed, by_count.ranges)
    return limited


def preprocess(
    inputs: Paths,
    out: PathLike,
    *,
    schema: PathLike | None = None,
    extends: PathLike | None = None,
    hot_budget: str | int | None = None,
    target_hot_share: float | None = None,
    embedding_dim: int = 16,
    selection: str = policies.DEFAULT,
    holdout: float | Fraction | Paths | None = None,
    holdout_by: str = "tail",
    validation: Paths | None = None,
    test: Paths | None = None,
    min_count: int = 1,
    max_table_rows: int | None = None,
    on_bad_row: str = "error",
    max_bad_share: float | str | None = None,
    pad_short_rows: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: str | None = None,
    scratch: PathLike | None = None,
    progress: bool = False,
) -> Manifest:
    """Turn raw logs into a dataset of hot and cold shards at `out`, and return its manifest.

    The arguments are the options of `hotset preprocess`, which docs/commands.md lists. A failure that the
    caller can fix is a `HotsetError`.
    """
    own_files = validation is not None or test is not None
    share, held_out = _holdout(holdout, own_files=own_files)
    if holdout_by != "tail" and (own_files or held_out is not None):
        raise SettingsError("--holdout-by picks a share of the input to hold out. Give it, or held-out files.")
    old = None if extends is None else open_finished(extends, out)
    log_schema = (
        old.settings.schema if old and schema is None else LogSchema.load("criteo" if schema is None else schema)
    )
    if old:
        check_same_schema(log_schema, old)
    settings = DatasetSettings(
        schema=log_schema,
        hot_budget=budget_text(hot_budget, target_hot_share),
        target_hot_share=target_hot_share,
        embedding_dim=embedding_dim,
        selection=selection,
        holdout=str(share),
        holdout_by=holdout_by,
        min_count=min_count,
        max_table_rows=max_table_rows,
        on_bad_row=on_bad_row,
        pad_short_rows=pad_short_rows,
        seed=seed,
        reading_version=READING_VERSION,
    )
    reading = reading_of(settings, old)
    policy = policies.named(selection)
    ceiling = bad_share_ceiling(max_bad_share, on_bad_row)
    options = Resources(workers=workers, memory=memory, scheduler=scheduler, scratch=scratch, progress=progress)
    found, passed_over = files.find_files(
        settings.schema, Progress(shown=progress).each, train=inputs, holdout=held_out, validation=validation, test=test
    )
    facts = ["preprocess", settings, [(file.part, file.stamp) for file in found]]
    reads = [file.location for file in found]
    if old:
        facts.append(old.manifest.id_space)
        reads.append(f"{old.location}/{layout.MANIFEST}")
    with start_build(
        out,
        options,
        identity=identity_of(*facts),
        settings=settings,
        log_identities=log_identities(found, reading),
        reads=reads,
        overwrite=overwrite,
    ) as build:
        if passed_over:
            build.progress.note(sidecars.sentence(passed_over))
        if build.finished:
            screen_finished(build, ceiling)
        manifest = build.finished or run_stages(build, found, reading, old, policy, settings, ceiling)
        announce_warnings(build, manifest, settings)
        return manifest


def _holdout(holdout: float | Fraction | Paths | None, *, own_files: bool) -> tuple[Fraction, Paths | None]:
    """The share of the input to hold out, and the files to."""
    if holdout is None:
        return Fraction(0 if own_files else DEFAULT_HOLDOUT), None
    share = parse_share(holdout) if isinstance(holdout, str | float | int | Fraction) else None
    if own_files and share != 0:
        raise SettingsError("--holdout makes the validation and test splits. Give it, or --validation and --test.")
    if share is None and not isinstance(holdout, float | int | Fraction):
        return Fraction(0), holdout
    if share is None or not 0 <= share < 1:
        raise SettingsError(f"--holdout {holdout}: a share is at least 0 and below 1. For a file, write ./{holdout}.")
    return share, None
