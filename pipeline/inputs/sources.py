"""Sources: the logs within the input files, each with its form."""

import contextlib
import posixpath
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from hotset.pipeline.inputs import containers, dialect, forms, sidecars
from hotset.pipeline.inputs.containers import Stream
from hotset.pipeline.inputs.dialect import BadForm
from hotset.pipeline.inputs.files import InputFile, Values, folder_values, natural_order
from hotset.pipeline.parse.form import Form
from hotset.pipeline.parse.wanted import Wanted
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema

_COMPRESSION_RATIO = 3
"""About what gzip achieves on click logs. It serves the estimates of disk and time only."""
_ENTRY_BYTES = 8


@dataclass(frozen=True)
class Opened:
    """A log, with its `content` from the start for as long as the walk waits. `start` is the first of a text's."""

    name: str
    member: int
    containers: tuple[str, ...]
    values: Values
    content: Stream
    start: bytes

    @property
    def is_parquet(self) -> bool:
        return "parquet" in self.containers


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
    bytes: int
    row_groups: tuple[int, ...] = ()

    @property
    def labelled(self) -> bool:
        return self.form is not None and self.form.labelled

    @property
    def description(self) -> str:
        return ", ".join([*self.containers, *(self.form.notes if self.form else ["empty"])])

    @property
    def is_parquet(self) -> bool:
        return "parquet" in self.containers

    @property
    def in_tar(self) -> bool:
        return "tar" in self.containers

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


@dataclass(frozen=True)
class Contents:
    """A file's logs, and the members of an archive that are none."""

    sources: list[Source]
    passed_over: list[str]


def walk(file: InputFile, schema: LogSchema | None) -> Generator[Opened | str, None, None]:
    """A file's logs, and the names of its other members, in the order in which it holds them."""
    with containers.blaming(file.location), contextlib.closing(containers.members(file.location)) as members:
        for index, member, raw, outer in members:
            name = f"{file.location}::{member}" if member else file.location
            *folders, last = [part for part in member.split("/") if part not in (".", "..")] or [""]
            parts = [*((folder, True) for folder in folders), (last, False)]
            if any(sidecars.is_sidecar(part, is_folder=is_folder) for part, is_folder in parts):
                yield name
                continue
            for part, is_folder in parts:
                sidecars.refuse_unfinished(name, part, is_folder=is_folder)
            stream, inner = containers.decompressed(raw)
            is_log, stream = sidecars.may_be_log(last, stream, schema) if sidecars.is_doubtful(last) else (True, stream)
            if not is_log:
                yield name
                continue
            layers = (*outer, *inner)
            values = (*file.values, *folder_values(member))
            kind = containers.container_of(stream)
            if kind and (layers or kind != "parquet"):
                raise InputError(f"{name} is {kind} within {layers[-1]}, which cannot be streamed. Unpack it.")
            start = b"" if kind else stream.read(dialect.HEAD_BYTES)
            yield Opened(name, index, (kind,) if kind else layers, values, containers.rejoined(start, stream), start)


def source_of(file: InputFile, log: Opened, schema: LogSchema) -> Source:
    wanted = Wanted(schema, log.values)
    form = None
    row_groups: tuple[int, ...] = ()
    with naming(log):
        if log.is_parquet:
            form, row_groups = forms.parquet_form(log.name, wanted)
        elif head := dialect.read_head(log.start, wanted):
            form = forms.text_form(head, wanted)
    return Source(
        file=file,
        name=log.name,
        member=log.member,
        containers=log.containers,
        form=form,
        bytes=file.bytes,
        row_groups=row_groups,
    )


@contextlib.contextmanager
def naming(log: Opened) -> Generator[None, None, None]:
    try:
        with containers.blaming(log.name):
            yield
    except BadForm as error:
        raise InputError(f"{log.name} {error}.") from None


def open_files(schema: LogSchema, bundle: Sequence[InputFile]) -> list[Contents]:
    """Look into each file. Of a tar archive this gives only the first log, since the others lie behind it."""
    opened = []
    for file in bundle:
        found: list[Source | str] = []
        with contextlib.closing(walk(file, schema)) as members:
            for member in members:
                found.append(member if isinstance(member, str) else source_of(file, member, schema))
                if isinstance(member, Opened) and "tar" in member.containers:
                    break
        opened.append(contents_of(file, found))
    return opened


def contents_of(file: InputFile, found: Sequence[Source | str]) -> Contents:
    """`found` has a file's logs, and the names of its other members."""
    logs = sorted((each for each in found if isinstance(each, Source)), key=lambda log: natural_order(log.name))
    passed_over = [each for each in found if isinstance(each, str)]
    if not logs:
        raise InputError(f"The archive {file.location} holds no log files. {sidecars.sentence(passed_over)}".strip())
    return Contents([replace(log, bytes=file.bytes // len(logs)) for log in logs], passed_over)


def base_name(name: str) -> str:
    """Of a file, or of an archive's member."""
    return posixpath.basename(name.split("::")[-1])


def place(line: int, column: str | None, *, is_parquet: bool) -> str:
    return f"{'row' if is_parquet else 'line'} {line}" + (f", column {column}" if column else "")
