"""What the start of a text tells: its encoding and line ends, whether it is JSON, and else how its lines are cut.

What a schema declares is taken from it. Without a schema, as for a draft, the quoting is found here too.
"""

import codecs
import collections
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hotset.pipeline.inputs import containers
from hotset.pipeline.parse.form import DRAFT_ONE, MAX_LINE_BYTES, Dialect
from hotset.pipeline.parse.names import slots_by_name
from hotset.pipeline.parse.wanted import Wanted
from hotset.schemas.logs import LogSchema

HEAD_BYTES = 2 * MAX_LINE_BYTES
TITLE_LINES = 20
DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
"""Those that a run takes without being told."""

_RARE_IN_FIELDS = ("\x01", "\t", "::")
_LINES_TRIED = 200
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_BLANK = ' \t,;|"\x01\x1a\r\n\ufeff'
_STAND_IN = "\udfff"
"""For a delimiter of several characters, which `csv` does not take. No decoded text holds it."""


class BadForm(Exception):
    """The rest of a sentence that starts with the file's name."""


@dataclass(frozen=True)
class Record:
    """It ends after so many `lines` of the text. If its quotes are not `sound`, it was cut at every delimiter."""

    cells: list[str]
    lines: int
    sound: bool


@dataclass(frozen=True, kw_only=True)
class Head:
    """`lines` are whole, and keep a carriage return. Bytes that are not UTF-8 are lone surrogates.

    JSON Lines has no `dialect`.
    """

    lines: list[str]
    encoding: str
    bare_returns: bool
    line_bytes: int
    dialect: Dialect | None

    def records(self, most: int) -> list[Record]:
        assert self.dialect
        return list(itertools.islice(_records(self.lines, self.dialect), most))


def read_head(start: bytes, wanted: Wanted | None) -> Head | None:
    """Of a text of which `start` is the first HEAD_BYTES, or None if it is empty."""
    schema = wanted.schema if wanted else None
    encoding = _encoding_of(start, schema)
    content = start if encoding == "utf-8" else b"".join(containers.as_utf8([start], encoding))
    text = content.decode(errors="surrogateescape")
    bare_returns = "\r" in text and "\n" not in text
    lines = text.split("\r" if bare_returns else "\n")
    if re.match(r"\ufeff?\s*\[\s*\{\s*[\"']", text):
        raise BadForm("is JSON, but not JSON Lines: it is one JSON array. Save it with one object on each line")
    _refuse_what_is_no_text(lines[0], schema)
    is_whole = len(start) < HEAD_BYTES
    lines = lines if is_whole else lines[:-1]
    blank = _BLANK + (schema.delimiter or "" if schema else "")
    filled = list(itertools.islice((line for line in lines if line.strip(blank)), _LINES_TRIED))
    if not filled and is_whole:
        return None
    if not filled:
        raise BadForm(f"has no row in its first {HEAD_BYTES:,} bytes")
    return Head(
        lines=lines,
        encoding=encoding,
        bare_returns=bare_returns,
        line_bytes=max(len(content) // len(lines), 1),
        dialect=None if _is_json_lines(filled) else _find_dialect(lines, filled, wanted),
    )


def usual_width(records: list[Record]) -> int:
    widths = collections.Counter(len(record.cells) for record in records if record.sound)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _encoding_of(start: bytes, schema: LogSchema | None) -> str:
    marked = next((name for bom, name in _BOMS.items() if start.startswith(bom)), None)
    if schema is None or schema.encoding is None:
        return marked or "utf-8"
    declared = codecs.lookup(schema.encoding).name.removesuffix("-sig")
    if marked and not declared.startswith((marked, "utf-32")):
        raise BadForm(f"starts with the byte order mark of {marked.upper()}, and the schema says {schema.encoding}")
    return declared


def _refuse_what_is_no_text(first_line: str, schema: LogSchema | None) -> None:
    """Hive puts control characters between fields and within lists, so a schema that names any is trusted."""
    marks = [schema.delimiter, *(column.separator for column in schema.columns)] if schema else []
    uses_controls = any(mark and not mark.isprintable() and mark != "\t" for mark in marks)
    if re.search("\0" if uses_controls else "[\0\x04-\x08\x0e-\x19]", first_line[:4096]):
        raise BadForm(
            "is a binary file of an unknown kind, not a log, or is UTF-16 without a byte order mark. For such text, "
            "set `encoding` in the schema"
        )
    if len(first_line) >= MAX_LINE_BYTES:
        raise BadForm(f"line 1 is longer than the limit of {MAX_LINE_BYTES:,} bytes: it is not a log")


def _is_json_lines(filled: list[str]) -> bool:
    """Other JSON is refused, since its commas would pass for CSV's. The very first line may be damaged."""
    lines = [line.strip(" \t\r\ufeff") for line in filled[:TITLE_LINES]]
    if any(re.match(r'\{\s*"', line) and line.endswith("}") and "\t" not in line for line in lines):
        return True
    is_json = lines[0] in ("{", "[") or bool(re.match(r"\{\s*'[^\t]*\},?$", lines[0]))
    with contextlib.suppress(ValueError, RecursionError):
        is_json = is_json or (lines[0][0] in "[{" and len(json.loads(lines[0].removesuffix(","))) > 1)
    if is_json:
        raise BadForm("is JSON, but not JSON Lines: each line must be one object, with its keys in double quotes")
    return False


def _find_dialect(lines: list[str], filled: list[str], wanted: Wanted | None) -> Dialect:
    text = "\n".join(filled)
    marks = [mark for mark in (*DELIMITERS, "\x01", "::") if mark in text]
    if wanted is None:
        marks = marks or [" " if " " in text else ","]
        quotings = [Dialect(delimiter="")]
        if '"' in text or any('"' in line for line in lines):
            # A stray quote also seems to open a field of several lines, so a reading without those wins a tie.
            escapes = [None, "\\"] if any('\\"' in line for line in lines) else [None]
            quotings = [Dialect(delimiter="", escape=escape) for escape in escapes]
            quotings += [Dialect(delimiter="", quoted=False), *(replace(each, multiline=True) for each in quotings)]
    else:
        schema = wanted.schema
        marks = [schema.delimiter] if schema.delimiter else [*marks, *[m for m in DELIMITERS if m not in marks][:1]]
        quotings = [Dialect(delimiter="", quoted=schema.quoted, escape=schema.escape, multiline=schema.multiline)]
    options = [replace(each, delimiter=mark, padded=_is_padded(filled, mark)) for mark in marks for each in quotings]
    dialect = max(options, key=lambda option: _fit(lines, option, wanted))
    if wanted and not wanted.schema.delimiter and dialect.delimiter not in DELIMITERS:
        what = "Ctrl-A between its fields, as Hive writes" if dialect.delimiter == "\x01" else ":: between its fields"
        raise BadForm(f"has {what}. Put `delimiter = {json.dumps(dialect.delimiter)}` in a --schema{DRAFT_ONE}")
    return dialect


def _is_padded(lines: list[str], delimiter: str) -> bool:
    """Whether most lines have a space after each delimiter."""
    if delimiter.endswith(" ") or not any(f"{delimiter} " in line for line in lines):
        return False
    cut = [re.sub('"[^"]*"', '""', line).rstrip("\r").split(delimiter)[1:] for line in lines]
    padded = [all(cell[0] == " " for cell in cells if cell) for cells in cut if any(cells)]
    return 2 * sum(padded) > len(padded)


def _fit(lines: list[str], dialect: Dialect, wanted: Wanted | None) -> tuple[float, ...]:
    """The more, the likelier. The schema's names and width come first, and then how even the lines are."""
    records = list(itertools.islice(_records(lines, dialect), TITLE_LINES * 2 if wanted else _LINES_TRIED * 25))
    width = usual_width(records)
    evenness = sum(record.sound and len(record.cells) == width for record in records) / max(len(records), 1)
    if wanted is None:
        return width > 1, evenness, dialect.delimiter in _RARE_IN_FIELDS, width
    named = [sum(slot >= 0 for slot in slots_by_name(each.cells, wanted.schema)) for each in records[:TITLE_LINES]]
    expected = len(wanted.slots) + len(wanted.in_folders)
    filled = sum(min(len(each.cells), expected) - (len(each.cells) > expected + 1) for each in records)
    is_separator = any(column.separator == dialect.delimiter for column in wanted.columns)
    return max((count for count in named if count > 1), default=0), filled, not is_separator, evenness


def _records(lines: list[str], dialect: Dialect) -> Iterator[Record]:
    """Those that are not blank. This only serves to find a form: the parser proper reads every line again."""
    mark = dialect.delimiter if len(dialect.delimiter) == 1 else _STAND_IN

    def for_csv(line: str) -> str:
        if dialect.escape:  # `csv` would also take it out before other characters
            escape = re.escape(dialect.escape)
            line = re.sub(f'{escape}(["{escape}])', lambda pair: '""' if pair[1] == '"' else pair[1], line)
        return line.removeprefix("\ufeff").removesuffix("\r").replace(dialect.delimiter, mark) + "\n"

    done = 0
    while done < len(lines):
        line = lines[done].removeprefix("\ufeff").removesuffix("\r")
        cells, used, sound = line.split(dialect.delimiter), 1, True
        if dialect.quoted and '"' in line:
            following = (for_csv(lines[index]) for index in range(done, len(lines) if dialect.multiline else done + 1))
            reader = csv.reader(following, delimiter=mark, strict=True, skipinitialspace=dialect.padded)
            try:
                cells, used = [cell.replace(mark, dialect.delimiter) for cell in next(reader)], reader.line_num
            except csv.Error:
                sound = False
        elif dialect.padded:
            cells[1:] = [cell.lstrip(" ") for cell in cells[1:]]
        done += used
        if any(cell.strip(_BLANK) for cell in cells):
            yield Record(cells, done, sound)
