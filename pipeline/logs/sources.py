"""Sources: the logs within the input files, each with its form, cut into pieces that parse in parallel."""

import contextlib
import itertools
import posixpath
import re
from dataclasses import dataclass

from hotset.pipeline.logs import containers, files, head, parquet, sidecars
from hotset.pipeline.logs.files import InputFile
from hotset.pipeline.logs.form import BadForm, Form
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema

_COMPRESSION_RATIO = 3
"""About what gzip achieves on click logs. It serves the estimates of disk and time only."""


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
        )

    @property
    def estimated_lines(self) -> int:
        if self.is_parquet or not self.form:
            return sum(self.row_groups)
        packed = set(self.containers) - {"tar"}
        return self.bytes * (_COMPRESSION_RATIO if packed else 1) // self.form.line_bytes

    def labelled(self, schema: LogSchema) -> bool:
        return self.form is not None and schema.slots("label")[0] in self.form.slots


@dataclass(frozen=True)
class Piece:
    """The lines that start in a range of bytes, a range of row groups, or all of a stream (with no `stop`)."""

    source: Source
    start: int
    stop: int | None
    bytes: int


@dataclass(frozen=True)
class Contents:
    """A file's logs, and the members of an archive that are none."""

    sources: list[Source]
    passed_over: list[str]


def open_sources(schema: LogSchema, file: InputFile) -> Contents:
    """Look into a file. An archive is read to its end, so that damage shows before any work is done."""
    found: list[tuple[str, int, list[str], Form | None]] = []
    passed_over = []
    name = file.location
    try:
        with containers.blaming(name), contextlib.closing(containers.members(name)) as members:  # type: ignore[type-var]
            for index, member, raw, outer in members:
                name = f"{file.location}::{member}" if member else file.location
                relative = member.lstrip("./") if "../" in member else member.removeprefix("./")
                if sidecars.is_sidecar(relative):
                    passed_over.append(name)
                    continue
                stream, inner = containers.decompressed(raw)
                if sidecars.is_doubtful(relative) and not sidecars.holds_log(relative, stream, schema):
                    passed_over.append(name)
                    continue
                kind = containers.container_of(stream)
                if kind == "parquet" and not outer + inner:
                    layout, row_groups = parquet.detect(name, schema)
                    whole = Source(
                        file=file,
                        name=name,
                        member=0,
                        containers=(kind,),
                        form=layout,
                        bytes=file.bytes,
                        row_groups=row_groups,
                    )
                    return Contents([whole], [])
                if kind:
                    raise BadForm(f"is {kind} within {(outer + inner)[-1]}, which cannot be streamed. Unpack it")
                found.append((name, index, outer + inner, head.detect_text(stream.read(head.HEAD_BYTES), schema)))
    except BadForm as error:
        raise InputError(f"{name} {error}.") from None
    if not found:
        raise InputError(f"The archive {file.location} holds no log files. {sidecars.sentence(passed_over)}".strip())
    logs = [
        Source(
            file=file, name=name, member=index, containers=tuple(layers), form=layout, bytes=file.bytes // len(found)
        )
        for name, index, layers, layout in sorted(found, key=lambda entry: files.natural_order(entry[0]))
    ]
    return Contents(logs, passed_over)


def select_for_training(sources: list[Source], schema: LogSchema) -> list[Source]:
    """The sources without Kaggle's unlabelled test.txt, where that merely lies beside the rest."""
    kept = []
    for source in sources:
        if source.form is None or source.labelled(schema):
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


def select_for_scoring(sources: list[Source], schema: LogSchema) -> list[Source]:
    """All labelled or all unlabelled: of an archive with both, such as Kaggle's, the unlabelled ones."""
    unlabelled = [source for source in sources if source.form and not source.labelled(schema)]
    mixed = {source.file for source in unlabelled}
    kept = [source for source in sources if not (source.labelled(schema) and source.file in mixed)]
    if unlabelled and (other := next((source for source in kept if source.labelled(schema)), None)):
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
        return [Piece(source, source.form.start, None, source.bytes)]
    size = max(source.bytes - source.form.start, 0)
    count = -(-size // piece_bytes)
    bounds = [source.form.start + size * n // count for n in range(count + 1)] if count else []
    return [Piece(source, start, stop, stop - start) for start, stop in itertools.pairwise(bounds)]
