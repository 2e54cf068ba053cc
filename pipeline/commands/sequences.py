"""`hotset sequences`: a log of events to labelled samples with histories, which `hotset preprocess` takes."""

from fractions import Fraction

from hotset.pipeline import policies
from hotset.pipeline.data.events import SequenceSettings
from hotset.pipeline.data.sample_folder import SCHEMA, Sequences, sample_folder
from hotset.pipeline.logs import files, sidecars
from hotset.pipeline.logs.files import InputFile, Paths
from hotset.pipeline.runtime.build import Build, start_build
from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.runtime.resources import Resources
from hotset.pipeline.settings import DEFAULT_BUDGET, DatasetSettings, bad_share_ceiling, fingerprint
from hotset.pipeline.stages.group import group
from hotset.pipeline.stages.histories import write_histories
from hotset.pipeline.stages.parse import log_identities, parse
from hotset.pipeline.stages.rejected import write_rejected
from hotset.pipeline.stages.screen import screen, screen_finished
from hotset.pipeline.stages.shuffle import shuffle
from hotset.schemas import storage
from hotset.schemas.errors import SettingsError
from hotset.schemas.logs import LogSchema
from hotset.schemas.writing import Comments, schema_text

_ABOUT = "Samples that `hotset sequences` made. The label is 1 where the target really came next after the history."


def run_stages(
    build: Build,
    inputs: list[InputFile],
    reading: DatasetSettings,
    settings: SequenceSettings,
    max_bad_share: Fraction | None,
) -> Sequences:
    log = parse(build, inputs, reading, training=False)
    screen(build, log, max_bad_share)
    users = group(build, log, settings)
    twins = shuffle(build, users)

    build.claim()
    write_rejected(build, log)
    sizes = write_histories(build, users, twins)
    storage.write(f"{build.dataset}/{SCHEMA}", schema_text(settings.sample_schema, Comments(above=[_ABOUT])).encode())

    samples = {split: 2 * count if twins.decks[split] else 0 for split, count in twins.true_samples.items()}
    return build.publish(Sequences(samples=samples, files=sizes, inputs=log.inputs, fingerprint=build.identity))


def sequences(
    events: Paths,
    out: storage.PathLike,
    *,
    schema: storage.PathLike = "taobao",
    user: str = "user",
    item: str = "item",
    time: str = "time",
    length: int = 20,
    seed: int = 0,
    on_bad_row: str = "error",
    max_bad_share: float | str | None = None,
    pad_short_rows: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: str | None = None,
    scratch: storage.PathLike | None = None,
    progress: bool = False,
) -> Sequences:
    """Turn logs of events into samples with histories at `out`, and return what that folder then holds.

    The arguments are the options of `hotset sequences`. docs/sequences.md has the rules.
    """
    settings = SequenceSettings(
        schema=LogSchema.load(schema, labelled=False), user=user, item=item, time=time, length=length, seed=seed
    )
    reading = _reading_settings(settings.reading_schema, on_bad_row, pad_short_rows)
    ceiling = bad_share_ceiling(max_bad_share, on_bad_row)
    options = Resources(workers=workers, memory=memory, scheduler=scheduler, scratch=scratch, progress=progress)
    # As `test`, the files are only read: events that came as train.csv and valid.csv are split anew, by user.
    found, passed_over = files.find_files(reading.schema, Progress(shown=progress).each, test=events)
    found = _outside(found, out)
    with start_build(
        out,
        options,
        identity=fingerprint("sequences", settings, on_bad_row, pad_short_rows, [file.stamp for file in found]),
        log_identities=log_identities(found, reading),
        reads=[file.location for file in found],
        overwrite=overwrite,
        product=sample_folder(settings),
    ) as build:
        if passed_over:
            build.progress.note(sidecars.sentence(passed_over))
        if build.finished:
            screen_finished(build, found, reading.schema, ceiling)
            return Sequences.load(build.out)
        return run_stages(build, found, reading, settings, ceiling)


def _outside(found: list[InputFile], out: storage.PathLike) -> list[InputFile]:
    """`out` may lie in the folder of events, where a second run must not take its samples for events."""
    inside = f"{storage.resolve(out)}/"
    kept = [file for file in found if file.named or not storage.resolve(file.location).startswith(inside)]
    if not kept:
        raise SettingsError(f"--out {out} holds the events. Choose another folder.")
    return kept


def _reading_settings(schema: LogSchema, on_bad_row: str, pad_short_rows: bool) -> DatasetSettings:
    """Parsing takes a dataset's settings, and looks at none of the others."""
    return DatasetSettings(
        schema=schema,
        on_bad_row=on_bad_row,
        pad_short_rows=pad_short_rows,
        holdout="0",
        hot_budget=DEFAULT_BUDGET,
        target_hot_share=None,
        embedding_dim=1,
        selection=policies.DEFAULT,
        min_count=1,
        max_table_rows=None,
        seed=0,
    )
