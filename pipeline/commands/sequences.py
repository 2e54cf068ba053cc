"""`hotset sequences`: a log of events to labelled samples with histories, which `hotset preprocess` takes."""

from fractions import Fraction

from hotset.pipeline.chunks.parsing import log_identities, parse
from hotset.pipeline.chunks.rejected import write_rejected
from hotset.pipeline.chunks.screen import screen, screen_finished
from hotset.pipeline.events.folder import SCHEMA, Sequences, sample_folder
from hotset.pipeline.events.histories import write_histories
from hotset.pipeline.events.negatives import Negatives, draw_negatives
from hotset.pipeline.events.settings import SequenceSettings
from hotset.pipeline.events.survey import survey
from hotset.pipeline.events.timelines import group
from hotset.pipeline.inputs import files, sidecars
from hotset.pipeline.inputs.files import InputFile
from hotset.pipeline.options import SequencesOptions, taking
from hotset.pipeline.parse.form import Reading
from hotset.pipeline.runtime.build import Build, start_build
from hotset.pipeline.runtime.progress import Progress
from hotset.pipeline.settings import DEFAULT_HOLDOUT, identity_of, parse_share
from hotset.schemas import storage
from hotset.schemas.errors import InputError, SettingsError
from hotset.schemas.logs import LogSchema
from hotset.schemas.writing import Comments, schema_text

_ABOUT = "Samples that `hotset sequences` made. The label is 1 where the target really came next after the history."


def run_stages(
    build: Build,
    inputs: list[InputFile],
    reading: Reading,
    settings: SequenceSettings,
    max_bad_share: Fraction | None,
) -> Sequences:
    log = parse(build, inputs, reading, training=False)
    screen(build, log, max_bad_share)
    users = group(build, log, settings)
    holdout, item_columns = survey(build, users)
    negatives = draw_negatives(build, users, holdout, item_columns)
    _screen_pairs(build, negatives, item_columns, settings)

    build.claim()
    write_rejected(build, log)
    sizes = write_histories(build, users, negatives)
    storage.write(f"{build.dataset}/{SCHEMA}", schema_text(settings.sample_schema, Comments(above=[_ABOUT])).encode())
    made = Sequences(
        samples={split: 2 * pairs for split, pairs in negatives.pairs.items()},
        files=sizes,
        inputs=log.inputs,
        fingerprint=build.identity,
        left_out=negatives.left_out,
        item_columns=tuple(item_columns),
    )
    return build.publish(made)


def _screen_pairs(build: Build, negatives: Negatives, item_columns: list[str], settings: SequenceSettings) -> None:
    if not negatives.pairs["train"]:
        found = negatives.left_out["train"]
        raise InputError(
            f"The events give {'no target' if not found else 'only targets of one item'} to train on. An event is a "
            f"target if its user has earlier ones, and the last are held out. Are --user {settings.user}, --item "
            f"{settings.item} and --time {settings.time} the right columns?"
        )
    if staying := [name for name in settings.candidates if name not in item_columns]:
        build.progress.note(
            f"A negative sample has another {', '.join(item_columns)}, and the same {', '.join(staying)}."
        )
    for split, count in negatives.left_out.items():
        if count:
            build.progress.warn(
                f"Warning: {count:,} of the {count + negatives.pairs[split]:,} targets of the {split} split are left "
                "out. Their item is more than half of the split, so there are too few others for their negatives."
            )
        elif not negatives.pairs[split] and settings.holdout != "0":
            build.progress.warn(f"Warning: the {split} split is empty, as there are too few targets, or times.")


@taking(SequencesOptions)
def sequences(options: SequencesOptions) -> Sequences:
    """Turn logs of events into samples with histories at `out`, and return what that folder then holds.

    The arguments are the options of `hotset sequences`. docs/sequences.md has the rules.
    """
    share = parse_share(DEFAULT_HOLDOUT if options.holdout is None else options.holdout)
    if share is None or not 0 <= share < 1:
        raise SettingsError(f"--holdout {options.holdout}: a share is at least 0 and below 1.")
    if options.holdout is not None and options.holdout_by == "user":
        raise SettingsError("--holdout-by user holds out each user's last two targets, and takes no --holdout.")
    settings = SequenceSettings(
        schema=LogSchema.load(options.schema, labelled=False),
        user=options.user,
        item=options.item,
        time=options.time,
        length=options.length,
        holdout=str(share),
        holdout_by=options.holdout_by,
        seed=options.seed,
    )
    skips = options.on_bad_row == "skip"
    reading = Reading(schema=settings.reading_schema, skip_bad_lines=skips, pad_short_rows=options.pad_short_rows)
    ceiling = options.bad_share_ceiling
    # As `test`, the files are only read: events that came as train.csv and valid.csv are split anew.
    found, passed_over = files.find_files(reading.schema, Progress(shown=options.progress).each, test=options.events)
    with start_build(
        options.out,
        options,
        identity=identity_of("sequences", settings, reading, [file.stamp for file in found]),
        log_identities=log_identities(found, reading),
        reads=[file.location for file in found],
        product=sample_folder(settings),
    ) as build:
        if passed_over:
            build.progress.note(sidecars.sentence(passed_over))
        if build.finished:
            screen_finished(build, ceiling)
            return Sequences.load(build.out)
        return run_stages(build, found, reading, settings, ceiling)
