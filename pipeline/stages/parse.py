"""Parse: input files to chunks, with every line numbered and given its split. Text is read this once only.

Files are first looked into, and then parsed in pieces. A tar archive can only be looked into by reading all of it, so
its logs are parsed on the way.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.jobs import Job, JobFailed, Parsing, parse_job, parse_pieces, read_piece
from hotset.pipeline.data.numbering import join_chunks
from hotset.pipeline.logs import sidecars, slow, sources, text
from hotset.pipeline.logs.batch import FatalLine, LineBatch
from hotset.pipeline.logs.files import InputFile
from hotset.pipeline.logs.sources import Contents, Piece, Source
from hotset.pipeline.runtime import resources
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.settings import DatasetSettings, fingerprint
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema

T = TypeVar("T")

# Measured on logs with Kaggle's skew; see docs/scale.md.
SCRATCH_BYTES_PER_CELL = 3.2
DATASET_BYTES_PER_CELL = 1.4

_LINES_TRIED = 256
_MOST_IN_A_BUNDLE = 500


@dataclass(frozen=True)
class _Archive:
    """All that a tar archive holds, and the chunks of the jobs that were done on the way, by their places."""

    contents: Contents
    parsed: dict[str, list[Chunk]]


def log_identities(files: Sequence[InputFile], settings: DatasetSettings) -> list[str]:
    """What the parsing of each bundle of files depends on."""
    common = fingerprint(settings.schema, settings.on_bad_row, settings.pad_short_rows)
    return [fingerprint(bundle, common) for bundle in _bundles(files, lambda file: file.bytes)]


def parse(build: Build, files: Sequence[InputFile], settings: DatasetSettings, *, training: bool) -> ParsedLog:
    """For `training` the logs must have labels. For scoring, those without are preferred."""
    bundles = list(_bundles(files, lambda file: file.bytes))
    folders = {file: folder for bundle, folder in zip(bundles, build.log_folders, strict=True) for file in bundle}
    sizes = [sum(file.bytes for file in bundle) for bundle in bundles]
    receipts = [f"{folder}/sources.json" for folder in build.log_folders]
    opened = build.map("open", sources.open_files, settings.schema, bundles, weights=sizes, receipts=receipts)
    contents = dict(zip(files, itertools.chain.from_iterable(opened), strict=True))
    entries = sum(column.max_length or 0 for column in settings.schema.columns)
    cells = sum(
        log.estimated_cells(len(settings.schema.columns), entries) for own in contents.values() for log in own.sources
    )
    build.size_up(
        cells=cells,
        scratch_bytes=int(cells * SCRATCH_BYTES_PER_CELL),
        dataset_bytes=int(cells * DATASET_BYTES_PER_CELL),
    )
    parsing = Parsing(settings, build.geometry)
    try:
        firsts = [own.sources[0] for own in contents.values() if own.sources[0].in_tar]
        archives = _read_archives(build, parsing, firsts, folders, training)
        contents |= {first.file: archive.contents for first, archive in zip(firsts, archives, strict=True)}
        chosen = _choose(build, contents.values(), training)
        _warn_of_unmet_keys(build, chosen, settings.schema)
        jobs = list(_plan(parsing, chosen, folders))
        if not archives:
            _foretell_slowness(build, settings, [piece for job in jobs for piece in job.pieces])
        parsed = _parse_jobs(build, parsing, jobs, {k: v for archive in archives for k, v in archive.parsed.items()})
    finally:
        for file in files:
            file.check_unchanged()
    log = join_chunks(chosen, parsed, settings)
    _announce_slowness(build, log)
    return log


def _bundles(things: Iterable[T], bytes_of: Callable[[T], int]) -> Iterator[tuple[T, ...]]:
    """Neighbours that are too small to be worth a task each go together. Any other is alone."""
    room = resources.GEOMETRY.piece_bytes // 2
    for is_small, run in itertools.groupby(things, lambda thing: 8 * bytes_of(thing) < room):
        bundle: list[T] = []
        filled = 0
        for thing in run:
            if bundle and (not is_small or filled >= room or len(bundle) == _MOST_IN_A_BUNDLE):
                yield tuple(bundle)
                bundle = []
                filled = 0
            bundle.append(thing)
            filled += bytes_of(thing)
        yield tuple(bundle)


def _read_archives(
    build: Build, parsing: Parsing, firsts: list[Source], folders: dict[InputFile, str], training: bool
) -> list[_Archive]:
    """`firsts` has the first log of each."""
    if not firsts:
        return []
    build.progress.note(f"Reading the archive {firsts[0].file.location}{_and_more(len(firsts) - 1)}.")
    _foretell_slowness(build, parsing.settings, [sources.whole(first) for first in firsts if first.form])
    todo = [(first, folders[first.file], training or first.labelled) for first in firsts]
    receipts = [f"{folder}/parse/{fingerprint(first.name, labelled)[:16]}.json" for first, folder, labelled in todo]
    sizes = [first.bytes for first in firsts]
    return build.map("parse", _read_archive, parsing, todo, weights=sizes, unit="bytes", receipts=receipts)


def _read_archive(parsing: Parsing, task: tuple[Source, str, bool]) -> _Archive:
    """Only logs that are `labelled`, or are not, are parsed here. If others are chosen, they get a second pass."""
    first, folder, labelled = task
    found = []
    parsed: dict[str, list[Chunk]] = {}

    def share_done(lines: int) -> float:
        earlier = sum(chunk.numbered_lines for chunks in parsed.values() for chunk in chunks)
        return (earlier + lines) / max(first.estimated_lines, 1)

    failed = False
    with contextlib.closing(sources.walk(parsing.settings.schema, first.file)) as members:
        for member in members:
            found.append(member.source or member.name)
            if member.source and member.source.form and member.source.labelled == labelled and not failed:
                job = Job(folder, (sources.whole(member.source),))
                try:
                    parsed[job.place] = parse_pieces(parsing, job, share_done, member.content)
                except JobFailed:  # whether this is the first bad line of the whole log is not known yet
                    failed = True
    return _Archive(sources.contents_of(first.file, found), parsed)


def _choose(build: Build, contents: Collection[Contents], training: bool) -> list[Source]:
    found = [source for own in contents for source in own.sources]
    if passed_over := [name for own in contents for name in own.passed_over]:
        build.progress.note(sidecars.sentence(passed_over))
    chosen = sources.select_for_training(found) if training else sources.select_for_scoring(found)
    sources.refuse_twins(chosen)
    kept = set(chosen)
    for (description, used), group in itertools.groupby(found, lambda source: (source.description, source in kept)):
        first, *rest = group
        more = f"{_and_more(len(rest))}, up to {rest[-1].name}" if rest else ""
        build.progress.note(f"{'Reading' if used else 'Passing over'} {first.name}{more}: {description}.")
    return chosen


def _warn_of_unmet_keys(build: Build, chosen: list[Source], schema: LogSchema) -> None:
    """In JSON Lines, a misspelt name would otherwise be a column of missing values."""
    unmet = [set(source.form.unmet) for source in chosen if source.form]
    if names := [schema.columns[slot].name for slot in sorted(set.intersection(*unmet) if unmet else ())]:
        build.progress.warn(
            f"Warning: the first lines of the input have no key {', '.join(names)}. Unless it comes later, every "
            "value is missing. If the log spells it otherwise, list that in the column's `aliases`."
        )


def _and_more(count: int) -> str:
    return f" and {count:,} more" if count else ""


def _plan(parsing: Parsing, chosen: list[Source], folders: dict[InputFile, str]) -> Iterator[Job]:
    most_bytes = parsing.geometry.piece_bytes
    most_lines = parsing.geometry.chunk_cells // len(parsing.settings.schema.columns)
    for (folder, in_tar), logs in itertools.groupby(chosen, lambda log: (folders[log.file], log.in_tar)):
        pieces = [piece for log in logs for piece in sources.cut(log, piece_bytes=most_bytes, piece_lines=most_lines)]
        for bundle in zip(pieces) if in_tar else _bundles(pieces, lambda piece: piece.source.bytes):
            yield Job(folder, bundle)


def _parse_jobs(
    build: Build, parsing: Parsing, jobs: list[Job], done: dict[str, list[Chunk]]
) -> list[tuple[Job, list[Chunk]]]:
    """On a bad line, the jobs before it are finished: they number it, and may hold an earlier one."""
    places = [job.place for job in jobs]
    todo = [job for job, place in zip(jobs, places, strict=True) if place not in done]
    failure: tuple[str, int, int, FatalLine] | None = None
    while todo:
        sizes = [job.bytes for job in todo]
        own = [job.place for job in todo]
        receipts = [f"{place}.json" for place in own]
        unit = "" if failure else "bytes"
        try:
            parsed = build.map("parse", parse_job, parsing, todo, weights=sizes, unit=unit, receipts=receipts)
            done = done | dict(zip(own, parsed, strict=True))
            break
        except JobFailed as error:
            failure = error.args
            todo = todo[: own.index(failure[0])]
    if failure is None:
        return [(job, done[place]) for job, place in zip(jobs, places, strict=True)]

    place, piece, lines, bad = failure
    source = jobs[places.index(place)].pieces[piece].source
    for job, earlier in zip(jobs, places[: places.index(place)], strict=False):
        passages = [passage for chunk in done[earlier] for passage in chunk.passages]
        lines += sum(passage.lines for passage in passages if job.pieces[passage.piece].source == source)
    line = (source.form.lines if source.form else 0) + lines + bad.line
    way_out = " To set such rows aside instead, add --on-bad-row skip." if bad.skippable else ""
    where = sources.place(line, bad.column, is_parquet=source.is_parquet)
    raise InputError(f"{source.name}, {where}: {bad.cause}.{way_out}")


def _foretell_slowness(build: Build, settings: DatasetSettings, pieces: list[Piece]) -> None:
    """Try the first lines of a long input, so that nobody waits hours to learn why it took hours."""
    if sum(piece.bytes for piece in pieces) <= build.geometry.piece_bytes:
        return
    first = pieces[0]
    if cause := build.map("try", _try_first_lines, settings, [first])[0]:
        build.progress.note(f"{first.source.name} will be slow to parse. Its first lines have {cause}.")


def _try_first_lines(settings: DatasetSettings, piece: Piece) -> str:
    """Why many of them go to the plain parser, if they do."""
    cells = _LINES_TRIED * len(settings.schema.columns)
    batch = LineBatch(settings.schema, cells=cells, heap_bytes=text.BLOCK_BYTES, skip_bad_lines=True)
    with contextlib.suppress(FatalLine):  # the parse proper reports it, with its place
        next(read_piece(piece, batch, settings), None)
    return batch.slow.cause if slow.is_felt(batch.slow.count, batch.lines) else ""


def _announce_slowness(build: Build, log: ParsedLog) -> None:
    passages = log.passages
    slow_lines = sum(passage.slow_lines for passage in passages)
    lines = sum(passage.lines for passage in passages)
    if slow.is_felt(slow_lines, lines):
        worst = max(passages, key=lambda passage: passage.slow_lines)
        build.progress.note(
            f"{slow_lines:,} of {lines:,} lines went to the slow parser, which takes about a hundred times as long. "
            f"Those in {worst.source} have {worst.slow_cause}."
        )
