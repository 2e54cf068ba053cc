"""Jobs: what one task parses, which is a piece of a large log, or several small logs that then share chunks."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hotset.pipeline.chunks.chunk import Chunk
from hotset.pipeline.chunks.encoding import save_chunk
from hotset.pipeline.inputs.containers import Stream
from hotset.pipeline.inputs.reading import Piece, read_piece
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.faults import FatalLine
from hotset.pipeline.parse.form import Reading
from hotset.pipeline.runtime import tasks
from hotset.pipeline.runtime.resources import Geometry
from hotset.pipeline.settings import fingerprint


@dataclass(frozen=True)
class Job:
    """Pieces that follow one another in the log. `folder` is that of their files in scratch."""

    folder: str
    pieces: tuple[Piece, ...]

    @property
    def place(self) -> str:
        """How the names of its chunks and receipts start."""
        pieces = [(piece.source.name, piece.source.member, piece.start, piece.stop) for piece in self.pieces]
        return f"{self.folder}/parse/{fingerprint(pieces)[:16]}"

    @property
    def bytes(self) -> int:
        return sum(piece.bytes for piece in self.pieces)


@dataclass(frozen=True)
class Parsing:
    """`save` writes a batch to a location. Without it, batches become the chunks of a log."""

    reading: Reading
    geometry: Geometry
    save: Callable[[LineBatch, str], Chunk] | None = None


class JobFailed(Exception):
    """Carries the job's place, the index of its piece at fault, that piece's lines in finished chunks, and the line."""


def parse_job(parsing: Parsing, job: Job) -> list[Chunk]:
    expected = sum(piece.estimated_lines for piece in job.pieces)
    return parse_pieces(parsing, job, lambda lines: lines / max(expected, 1))


def parse_pieces(
    parsing: Parsing, job: Job, share_done: Callable[[int], float], stream: Stream | None = None
) -> list[Chunk]:
    """A stream is one piece however long it is, so each chunk has a receipt of its own.

    `share_done` turns the lines so far into the task's progress. `stream` is the content of the only piece, if open.
    """
    place = job.place
    batch = LineBatch(parsing.reading, cells=parsing.geometry.chunk_cells, heap_bytes=parsing.geometry.chunk_text_bytes)
    chunks: list[Chunk] = []

    def next_name() -> str:
        last = chunks[-1].passages[-1] if chunks else None
        return f"{place}-{last.piece}-{last.cursor}" if last else f"{place}-0-0"

    def advance(*, reused: bool = False) -> None:
        tasks.advance(min(share_done(sum(chunk.numbered_lines for chunk in chunks)), 0.99), reused=reused)

    while chunk := tasks.load_receipt(f"{next_name()}.json", Chunk):
        chunks.append(chunk)
        batch.piece = chunk.passages[-1].piece
        batch.cursor = chunk.passages[-1].cursor
    advance(reused=True)
    try:
        for _ in itertools.chain(_read_pieces(job, batch, stream), [None]):
            batch.end_passage()
            if batch.passages:
                name = next_name()
                chunks.append((parsing.save or save_chunk)(batch, f"{name}.spill"))
                for passage in batch.passages:
                    job.pieces[passage.piece].source.file.check_unchanged()
                tasks.save_receipt(f"{name}.json", chunks[-1])
                batch.clear()
                advance()
    except FatalLine as bad:
        lines = sum(passage.lines for chunk in chunks for passage in chunk.passages if passage.piece == batch.piece)
        raise JobFailed(place, batch.piece, lines, bad) from None
    return chunks


def _read_pieces(job: Job, batch: LineBatch, stream: Stream | None) -> Iterator[None]:
    for piece in job.pieces[batch.piece :]:
        yield from read_piece(piece, batch, stream)
        batch.end_passage()
        batch.piece += 1
        batch.cursor = 0
