"""Parse: input files to chunks, with every line numbered and given its split. Text is read this once only."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from hotset.pipeline.data.chunks import Chunk, ParsedLog, save_chunk
from hotset.pipeline.logs import parquet, sidecars, slow, sources, text
from hotset.pipeline.logs.batch import FatalLine, LineBatch
from hotset.pipeline.logs.files import InputFile
from hotset.pipeline.logs.sources import Piece, Source
from hotset.pipeline.runtime import tasks
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.resources import Geometry
from hotset.pipeline.settings import DatasetSettings, fingerprint
from hotset.schemas import layout
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema
from hotset.schemas.manifest import Input, Split

# Measured on logs with Kaggle's skew; see docs/scale.md.
SCRATCH_BYTES_PER_CELL = 3.2
DATASET_BYTES_PER_CELL = 1.4

_LINES_TRIED = 256


@dataclass(frozen=True)
class _Parsing:
    settings: DatasetSettings
    geometry: Geometry


class _PieceFailed(Exception):
    """Carries the piece's place in scratch, the lines in its finished chunks, and the FatalLine."""


def log_identities(files: Sequence[InputFile], settings: DatasetSettings) -> list[str]:
    """What the parsing of each file depends on."""
    return [fingerprint(file, settings.schema, settings.on_bad_row, settings.pad_short_rows) for file in files]


def parse(
    build: Build,
    files: Sequence[InputFile],
    settings: DatasetSettings,
    select: Callable[[list[Source], LogSchema], list[Source]],
) -> ParsedLog:
    schema = settings.schema
    sizes = [file.bytes for file in files]
    folders = dict(zip(files, build.log_folders, strict=True))
    receipts = [f"{folder}/sources.json" for folder in build.log_folders]
    opened = build.map("open", sources.open_sources, schema, files, weights=sizes, receipts=receipts)
    found = [source for contents in opened for source in contents.sources]
    if passed_over := [name for contents in opened for name in contents.passed_over]:
        build.progress.note(sidecars.sentence(passed_over))
    chosen = select(found, schema)
    sources.refuse_twins(chosen)
    _announce(build, found, chosen)
    cells = sum(source.estimated_lines for source in chosen) * len(schema.columns)
    build.size_up(
        cells=cells,
        scratch_bytes=int(cells * SCRATCH_BYTES_PER_CELL),
        dataset_bytes=int(cells * DATASET_BYTES_PER_CELL),
    )

    most_bytes = build.geometry.piece_bytes
    most_lines = build.geometry.chunk_cells // len(schema.columns)
    pieces = [
        piece for source in chosen for piece in sources.cut(source, piece_bytes=most_bytes, piece_lines=most_lines)
    ]
    places = [f"{folders[p.source.file]}/parse/{p.source.member}-{p.start}-{p.stop}" for p in pieces]
    _foretell_slowness(build, settings, pieces)
    try:
        parsed = _parse_pieces(build, _Parsing(settings, build.geometry), pieces, places)
    finally:
        for file in files:
            file.check_unchanged()

    by_source: dict[Source, list[Chunk]] = {source: [] for source in chosen}
    for piece, piece_chunks in zip(pieces, parsed, strict=True):
        by_source[piece.source] += piece_chunks
    chunks, inputs = _number_lines(by_source)
    _announce_slowness(build, chunks)
    splits = _split(chunks, dict(zip(chosen, inputs, strict=True)), Fraction(settings.holdout))
    return ParsedLog(schema, any(source.labelled(schema) for source in chosen), chunks, splits, inputs)


def _announce(build: Build, found: list[Source], chosen: list[Source]) -> None:
    kept = set(chosen)
    for (description, used), group in itertools.groupby(found, lambda source: (source.description, source in kept)):
        first, *rest = group
        more = f" and {len(rest):,} more, up to {rest[-1].name}" if rest else ""
        build.progress.note(f"{'Reading' if used else 'Passing over'} {first.name}{more}: {description}.")


def _foretell_slowness(build: Build, settings: DatasetSettings, pieces: list[Piece]) -> None:
    """Try the first lines of a long input, so that nobody waits hours to learn why it took hours."""
    # A later member of an archive is reached only through all that comes before it.
    if sum(piece.bytes for piece in pieces) <= build.geometry.piece_bytes or pieces[0].source.member:
        return
    if cause := build.map("try", _try_first_lines, settings, pieces[:1])[0]:
        build.progress.note(f"{pieces[0].source.name} will be slow to parse. Its first lines have {cause}.")


def _try_first_lines(settings: DatasetSettings, piece: Piece) -> str:
    """Why many of them go to the plain parser, if they do."""
    cells = _LINES_TRIED * len(settings.schema.columns)
    batch = LineBatch(settings.schema, cells=cells, heap_bytes=text.BLOCK_BYTES, skip_bad_lines=True)
    with contextlib.suppress(FatalLine):  # the parse proper reports it, with its place
        next(_read(piece, batch, settings), None)
    return batch.slow.cause if slow.is_felt(batch.slow.count, batch.lines) else ""


def _announce_slowness(build: Build, chunks: Sequence[Chunk]) -> None:
    slow_lines = sum(chunk.slow_lines for chunk in chunks)
    lines = sum(chunk.lines for chunk in chunks)
    if slow.is_felt(slow_lines, lines):
        worst = max(chunks, key=lambda chunk: chunk.slow_lines)
        build.progress.note(
            f"{slow_lines:,} of {lines:,} lines went to the slow parser, which takes about a hundred times as long. "
            f"Those in {worst.source} have {worst.slow_cause}."
        )


def _parse_pieces(build: Build, parsing: _Parsing, pieces: list[Piece], places: list[str]) -> list[list[Chunk]]:
    """On a bad line, the pieces before it are finished: they number it, and may hold an earlier one."""
    todo = list(zip(pieces, places, strict=True))
    receipts = [f"{place}.json" for place in places]
    failure: tuple[str, int, FatalLine] | None = None
    while True:
        sizes = [piece.bytes for piece, _ in todo]
        unit = "" if failure else "bytes"
        try:
            parsed = build.map("parse", _parse_piece, parsing, todo, weights=sizes, unit=unit, receipts=receipts)
            break
        except _PieceFailed as error:
            failure = error.args
            todo = todo[: places.index(failure[0])]
    if failure is None:
        return parsed
    _, lines, bad = failure
    source = pieces[len(todo)].source
    for piece, chunks in zip(pieces, parsed, strict=False):
        lines += sum(chunk.lines for chunk in chunks if piece.source == source)
    line = (source.form.lines if source.form else 0) + lines + bad.line
    way_out = " To set such rows aside instead, add --on-bad-row skip." if bad.skippable else ""
    raise InputError(f"{source.name}, {_place(source, line, bad.column)}: {bad.cause}.{way_out}")


def _place(source: Source, line: int, column: str | None) -> str:
    return sources.place(line, column, is_parquet=source.is_parquet)


def _read(piece: Piece, batch: LineBatch, settings: DatasetSettings) -> Iterator[None]:
    source = piece.source
    assert source.form
    if source.is_parquet:
        return parquet.read_parquet(source.name, source.form, range(piece.start, piece.stop or 0), batch)
    return text.read_text(piece, batch, pad_short_rows=settings.pad_short_rows)


def _parse_piece(parsing: _Parsing, task: tuple[Piece, str]) -> list[Chunk]:
    """A stream is one piece however long it is, so each of its chunks has a receipt of its own."""
    piece, place = task
    source = piece.source
    settings = parsing.settings
    batch = LineBatch(
        settings.schema,
        cells=parsing.geometry.chunk_cells,
        heap_bytes=parsing.geometry.chunk_text_bytes,
        skip_bad_lines=settings.on_bad_row == "skip",
    )
    chunks: list[Chunk] = []

    def advance(*, reused: bool = False) -> None:
        expected = source.estimated_lines * piece.bytes / max(source.bytes, 1)
        tasks.advance(min(sum(chunk.numbered_lines for chunk in chunks) / max(expected, 1), 0.99), reused=reused)

    while chunk := tasks.load_receipt(f"{place}-{batch.cursor}.json", Chunk):
        chunks.append(chunk)
        batch.cursor = chunk.cursor
    advance(reused=True)
    try:
        for _ in itertools.chain(_read(piece, batch, settings), [None]):
            if batch.lines:
                name = f"{place}-{chunks[-1].cursor if chunks else 0}"
                chunks.append(save_chunk(batch, f"{name}.spill", labelled=source.labelled(settings.schema)))
                source.file.check_unchanged()
                tasks.save_receipt(f"{name}.json", chunks[-1])
                batch.clear()
                advance()
    except FatalLine as bad:
        raise _PieceFailed(place, sum(chunk.lines for chunk in chunks), bad) from None
    return chunks


def _number_lines(by_source: dict[Source, list[Chunk]]) -> tuple[tuple[Chunk, ...], tuple[Input, ...]]:
    numbered = []
    inputs = []
    row = 0
    for source, chunks in by_source.items():
        first_row = row
        line = source.form.lines if source.form else 0
        for chunk in chunks:
            numbered.append(replace(chunk, source=source.name, first_line=line, first_row=row))
            row += chunk.numbered_lines
            line += chunk.lines
        lines = row - first_row
        samples = sum(chunk.samples for chunk in chunks)
        if lines and not samples:
            first = next(bad for chunk in numbered[-len(chunks) :] for bad in chunk.rejected())
            place = _place(source, first.line, first.column)
            raise InputError(f"{source.name}: every row is bad. The first is {place}: {first.cause}.")
        # Spark writes empty parts, but any other empty file is more likely a download that failed.
        if not lines and (source.file.named or not source.name.rsplit("/", 1)[-1].startswith("part-")):
            raise InputError(f"{source.name} is empty: it has no rows.")
        inputs.append(
            Input(
                path=source.name,
                bytes=source.bytes,
                first_row=first_row,
                rows=lines,
                rejected=lines - samples,
                form=source.description,
            )
        )
    return tuple(chunk for chunk in numbered if chunk.numbered_lines), tuple(inputs)


def _split(chunks: Sequence[Chunk], inputs: dict[Source, Input], holdout: Fraction) -> dict[str, Split]:
    lines = dict.fromkeys(("train", "holdout", "validation", "test"), 0)
    for source, counted in inputs.items():
        lines[source.file.part] += counted.rows
    for source in inputs:
        if not lines[source.file.part]:
            raise InputError(f"{source.name} is empty, as is all of the {source.file.part} input.")
    tail = math.floor(lines["train"] * holdout + Fraction(1, 2))
    held = tail + lines["holdout"]
    sizes = [lines["train"] - tail, held // 2 + lines["validation"], held - held // 2 + lines["test"]]
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    splits = {
        name: Split(first, end, sum(chunk.samples_between(first, end) for chunk in chunks))
        for name, (first, end) in zip(layout.SPLITS, bounds, strict=True)
    }
    if lines["train"] and not splits["train"].samples:
        raise InputError(f"--holdout {holdout} leaves none of the {lines['train']:,} rows to train on.")
    return splits
