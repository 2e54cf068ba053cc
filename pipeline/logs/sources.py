"""Sources: the logs within the input files, each with its form, cut into pieces that parse in parallel."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from hotset.pipeline.logs import containers, files, head, parquet, sidecars
from hotset.pipeline.logs.files import InputFile, natural_order
from hotset.pipeline.logs.form import BadForm, Form
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema

_COMPRESSION_RATIO = 3
"""About what gzip achieves on click logs. It serves the estimates of disk and time only."""
_ENTRY_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file, or the member of an archive at index `member`. An empty one has no form.

    `row_groups` has the lines in each row group of a Parquet file. `bytes` is its share of the file.
    """

    file: InputFile
    name: str
    member: int
    containers: tuple[str, ...]
    form: Form | None
    labelled: bool
    bytes: int
    row_groups: tuple[int, ...] = ()

    @property
    def description(self) -> str:
        return ", ".join([*self.containers, *(self.form.notes if self.form else ["empty"])])

    @property
    def is_parquet(self) -> bool:
        return "parquet" in self.containers

    @property
    def seekable(self) -> bool:
        return (
            not self.containers
            and self.form is not None
            and self.form.encoding == "utf-8"
            and not self.form.bare_returns
            and not self.form.multiline
        )

    @property
    def estimated_lines(self) -> int:
        if self.is_parquet or not self.form:
            return sum(self.row_groups)
        packed = set(self.containers) - {"tar"}
        return self.bytes * (_COMPRESSION_RATIO if packed else 1) // self.form.line_bytes

    def estimated_cells(self, columns: int, most_entries: int) -> int:
        """Lists are seldom full, so a line is taken to have no more entries than its bytes make likely."""
        lines = self.estimated_lines
        text_bytes = (
            self.bytes * _COMPRESSION_RATIO if self.is_parquet or not self.form else lines * self.form.line_bytes
        )
        return lines * columns + min(lines * most_entries, text_bytes // _ENTRY_BYTES)

    @property
    def in_tar(self) -> bool:
        return "tar" in self.containers


@dataclass(frozen=True)
class Piece:
    """The lines that start in a range of bytes, a range of row groups, or all of a stream (with no `stop`)."""

    source: Source
    start: int
    stop: int | None
    bytes: int

    @property
    def estimated_lines(self) -> int:
        return self.source.estimated_lines * self.bytes // max(self.source.bytes, 1)


@dataclass(frozen=True)
class Contents:
    """A file's logs, and the members of an archive that are none."""

    sources: list[Source]
    passed_over: list[str]


@dataclass(frozen=True)
class Member:
    """What a walk is at: no log, or one with its `content` from the start, for as long as the walk waits."""

    name: str
    source: Source | None = None
    content: containers.Stream | None = None


def open_files(schema: LogSchema, bundle: Sequence[InputFile]) -> list[Contents]:
    """Look into each file. Of a tar archive this gives only the first log, since the others lie behind it."""
    opened = []
    neighbour = None
    for file in bundle:
        found: list[Source | str] = []
        with contextlib.closing(walk(schema, file, neighbour)) as members:
            for member in members:
                found.append(member.source or member.name)
                if member.source and member.source.in_tar:
                    break
        opened.append(contents_of(file, found))
        neighbour = opened[-1].sources[-1].form or neighbour
    return opened


def walk(schema: LogSchema, file: InputFile, neighbour: Form | None = None) -> Generator[Member, None, None]:
    """A file's members, in the order in which it holds them. `neighbour` is the form of the file before it."""
    name = file.location
    try:
        with containers.blaming(name), contextlib.closing(containers.members(name)) as members:
            for index, member, raw, outer in members:
                name = f"{file.location}::{member}" if member else file.location
                relative = member.lstrip("./") if "../" in member else member.removeprefix("./")
                if sidecars.is_sidecar(relative):
                    yield Member(name)
                    continue
                stream, inner = containers.decompressed(raw)
                if sidecars.is_doubtful(relative) and not sidecars.holds_log(relative, stream, schema):
                    yield Member(name)
                    continue
                layers = (*outer, *inner)
                kind = containers.container_of(stream)
                form: Form | None
                if kind == "parquet" and not layers:
                    layers = (kind,)
                    form, row_groups = parquet.detect(name, schema)
                elif kind:
                    raise BadForm(f"is {kind} within {layers[-1]}, which cannot be streamed. Unpack it")
                else:
                    start = stream.read(head.HEAD_BYTES)
                    stream = containers.rejoined(start, stream)
                    form = head.detect_text(start, Wanted(schema, name), neighbour)
                    row_groups = ()
                source = Source(
                    file=file,
                    name=name,
                    member=index,
                    containers=layers,
                    form=form,
                    labelled=form is not None and form.labelled,
                    bytes=file.bytes,
                    row_groups=row_groups,
                )
                yield Member(name, source, stream)
    except BadForm as error:
        raise InputError(f"{name} {error}.") from None


def contents_of(file: InputFile, found: Sequence[Source | str]) -> Contents:
    """`found` has a file's logs, and the names of its other members."""
    logs = sorted((each for each in found if isinstance(each, Source)), key=lambda log: natural_order(log.name))
    passed_over = [each for each in found if isinstance(each, str)]
    if not logs:
        raise InputError(f"The archive {file.location} holds no log files. {sidecars.sentence(passed_over)}".strip())
    return Contents([replace(log, bytes=file.bytes // len(logs)) for log in logs], passed_over)


def select_for_training(sources: list[Source]) -> list[Source]:
    """The sources without Kaggle's unlabelled test.txt, where that merely lies beside the rest."""
    kept = []
    for source in sources:
        if source.form is None or source.labelled:
            kept.append(source)
        elif _chosen(source) or files.split_named(posixpath.basename(source.name.split("::")[-1])) != "test":
            raise _no_labels(source)
    if not any(source.form for source in kept) and len(kept) < len(sources):
        raise _no_labels(next(source for source in sources if source not in kept))
    found = [source for source in kept if source.file.part == "train" and not _chosen(source)]
    archived = any(source.name != source.file.location for source in found)
    names = [source.name.replace("::", "/") for source in found]
    files.refuse_ready_splits(names, need=("validation", "test"), how="Unpack it first. " if archived else "")
    return kept


def select_for_scoring(sources: list[Source]) -> list[Source]:
    """All labelled or all unlabelled: of an archive with both, such as Kaggle's, the unlabelled ones."""
    unlabelled = [source for source in sources if source.form and not source.labelled]
    mixed = {source.file for source in unlabelled}
    kept = [source for source in sources if not (source.labelled and source.file in mixed)]
    if unlabelled and (other := next((source for source in kept if source.labelled), None)):
        raise InputError(f"{other.name} has labels and {unlabelled[0].name} has none. Apply them separately.")
    return kept


def refuse_twins(sources: list[Source]) -> None:
    """A log that was unpacked beside its archive would be read twice."""
    seen: dict[object, Source] = {}
    for source in sources:
        name = re.sub(r"\.(gz|zst|bz2|xz)$", "", posixpath.basename(source.name.split("::")[-1]))
        twin = seen.setdefault((posixpath.dirname(source.file.location), name, source.form), source)
        if twin.containers != source.containers and not (_chosen(twin) and _chosen(source)):
            raise InputError(f"{twin.name} and {source.name} look like the same log, packed and unpacked. Name one.")


def _chosen(source: Source) -> bool:
    return source.file.named and source.name == source.file.location


def _no_labels(source: Source) -> InputError:
    return InputError(
        f"{source.name} has no labels ({source.description}), so it cannot be trained or tested on. To encode "
        "it for scoring, use `hotset apply DATASET INPUT --out NEW`."
    )


def place(line: int, column: str | None, *, is_parquet: bool) -> str:
    return f"{'row' if is_parquet else 'line'} {line}" + (f", column {column}" if column else "")


def whole(stream: Source) -> Piece:
    assert stream.form
    return Piece(stream, stream.form.start, None, stream.bytes)


def cut(source: Source, *, piece_bytes: int, piece_lines: int) -> list[Piece]:
    if source.form is None:
        return []
    if source.is_parquet:
        pieces = []
        start = 0
        lines = 0
        for stop, group_lines in enumerate(source.row_groups, 1):
            lines += group_lines
            if 2 * lines >= piece_lines or stop == len(source.row_groups):
                pieces.append(Piece(source, start, stop, source.bytes * lines // max(source.estimated_lines, 1)))
                start = stop
                lines = 0
        return pieces
    if not source.seekable:
        return [whole(source)]
    size = max(source.bytes - source.form.start, 0)
    count = -(-size // piece_bytes)
    bounds = [source.form.start + size * n // count for n in range(count + 1)] if count else []
    return [Piece(source, start, stop, stop - start) for start, stop in itertools.pairwise(bounds)]
