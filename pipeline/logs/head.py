"""What the first lines of a text tell: its encoding, its line ends and its delimiter, where the schema does not."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace

from hotset.pipeline.logs import containers, headers, jsonl, plain
from hotset.pipeline.logs.default_schema import refuse_strangers
from hotset.pipeline.logs.form import (
    DRAFT_ONE,
    BadForm,
    Form,
    SplitLines,
    check_width,
    match_columns,
    slots_by_name,
)
from hotset.pipeline.logs.lines import end_of_record
from hotset.pipeline.logs.rules import rules_of
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas.logs import LogSchema

HEAD_BYTES = 2 * plain.MAX_LINE_BYTES
_HEAD_LINES = 40
DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def detect_text(head: bytes, wanted: Wanted, neighbour: Form | None = None) -> Form | None:
    """The form of a text that starts with `head`, or None if it is empty. `neighbour` is that of the file before."""
    schema = wanted.schema
    encoding = _encoding_of(head, schema)
    whole = len(head) < HEAD_BYTES
    text = head if encoding == "utf-8" else b"".join(containers.as_utf8([head], encoding))
    has_returns = b"\r" in text
    bare_returns = has_returns and b"\n" not in text
    lines = (text.replace(b"\r", b"\n") if bare_returns else text).split(b"\n")
    _refuse_what_is_no_text(lines[0], schema)
    filled = _filled(lines[: None if whole else -1], schema)
    if not filled and whole and not text.strip(_blank_marks(schema).encode() + b"\r\n" + codecs.BOM_UTF8):
        return None
    if not filled:
        raise BadForm(f"has no row in its first {HEAD_BYTES:,} bytes")

    delimiter = schema.delimiter or _find_delimiter(list(filled.values()), wanted)
    record = next(filter(jsonl.is_json, list(filled.values())[:3]), None)  # the very first may be damaged
    if record and (delimiter == "," or len(_cells(record, delimiter, schema)) == 1):
        form = jsonl.detect(lines[: None if whole else -1], wanted)
    else:
        form = _detect_delimited(lines[: None if whole else -1], delimiter, wanted, neighbour)
    line_ends = {"CRLF": has_returns and b"\r\n" in text, "CR line ends": bare_returns}
    kind, *notes = form.notes
    return replace(
        form,
        notes=(*([] if encoding == "utf-8" else [encoding.upper()]), kind, *filter(line_ends.get, line_ends), *notes),
        encoding=encoding,
        bare_returns=bare_returns,
        start=form.start or len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8),
        line_bytes=max(len(text) // len(lines), 1),
    )


def _encoding_of(head: bytes, schema: LogSchema) -> str:
    marked = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    if schema.encoding is None:
        return marked or "utf-8"
    declared = codecs.lookup(schema.encoding).name.removesuffix("-sig")
    if marked and not declared.startswith((marked, "utf-32")):
        raise BadForm(f"starts with the byte order mark of {marked.upper()}, and the schema says {schema.encoding}")
    return declared


def _refuse_what_is_no_text(first_line: bytes, schema: LogSchema) -> None:
    """Hive puts control characters between fields and within lists, so a schema that names any is trusted."""
    marks = [schema.delimiter, *(column.separator for column in schema.columns)]
    uses_controls = any(mark and not mark.isprintable() and mark != "\t" for mark in marks)
    if b"\0" in first_line[:4096] or (not uses_controls and re.search(rb"[\x04-\x08\x0e-\x19]", first_line[:4096])):
        raise BadForm("is a binary file of an unknown kind, or UTF-16 without a byte order mark: not a log")
    if re.search(rb"[\x01-\x03]", first_line[:4096]) and not uses_controls:
        raise BadForm(
            "is a binary file, not a log, or has Ctrl-A between its fields, as Hive writes: put "
            f'`delimiter = "\\u0001"` in a --schema{DRAFT_ONE}'
        )
    if len(first_line) >= plain.MAX_LINE_BYTES:
        raise BadForm(f"line 1 is longer than the limit of {plain.MAX_LINE_BYTES:,} bytes: it is not a log")


def _detect_delimited(lines: list[bytes], delimiter: str, wanted: Wanted, neighbour: Form | None) -> Form:
    schema = wanted.schema
    records = (
        list(itertools.islice(_records(lines, delimiter, schema), 20 * _HEAD_LINES)) if schema.multiline else lines
    )
    filled = _filled(records, schema)
    split_lines = [_cells(line, delimiter, schema) for line in filled.values()]
    check_width(width := max(map(len, split_lines)))
    if schema.delimiter and width == 1 < len(wanted.slots) - len(wanted.label_inputs):
        raise BadForm(f"has no {delimiter!r} in its first lines, and that is the schema's `delimiter`")
    above = headers.find(split_lines, wanted)
    header = split_lines[above] if above >= 0 else []
    below = split_lines[above + 1 :]
    refuse_strangers(header, below, schema)
    _check_lists(header, below, delimiter, wanted)
    form = match_columns(header, below, wanted, neighbour)
    headers.refuse_doubtful(header, form.slots, schema)

    padded = _has_padded_strings(below, form, schema)
    if padded and not schema.delimiter and any(schema.columns[n].type == "string" for n in rules_of(schema).inputs):
        raise BadForm(
            "has a space after each delimiter, which the rules would see in its strings. Put "
            f"`delimiter = {json.dumps(delimiter + ' ')}` in the schema, or {json.dumps(delimiter)} to keep the spaces"
        )
    skipped = records[: list(filled)[above] + 1] if header else []
    traits = {
        DELIMITERS.get(delimiter, f"the delimiter {delimiter!r}"): True,
        "a title": above > 0,
        "a space after each delimiter, which stays in the strings": padded,
    }
    return replace(
        form,
        notes=(*(name for name, present in traits.items() if present), *form.notes),
        delimiter=delimiter,
        header=tuple(header),
        multiline=schema.multiline,
        start=sum(len(record) + 1 for record in skipped),
        lines=sum(record.count(b"\n") + 1 for record in skipped),
    )


def _records(lines: list[bytes], delimiter: str, schema: LogSchema) -> Iterator[bytes]:
    """Lines, joined where a quote holds a line break."""
    text = b"\n".join(lines) + b"\n"
    start = 0
    while start < len(text):
        after_mark = len(codecs.BOM_UTF8) if not start and text.startswith(codecs.BOM_UTF8) else start
        end = end_of_record(text, after_mark, len(text), delimiter, schema, is_last=True)
        if start and end - start > plain.MAX_LINE_BYTES:  # the parse proper reports it, with its line
            return
        yield text[start : end - 1]
        start = end


def _check_lists(header: list[str], below: SplitLines, delimiter: str, wanted: Wanted) -> None:
    spills_over = any(len(fields) > (len(header) or len(wanted.slots)) for fields in below)
    in_quotes = any(delimiter in cell for fields in below for cell in fields)
    for column in wanted.columns:
        if column.is_list and not column.separator:
            raise BadForm(f"is text, so the list {column.name} needs a `separator` in the schema")
        if column.separator == delimiter and (not wanted.schema.quoted or (spills_over and not in_quotes)):
            raise BadForm(
                f"has the delimiter {delimiter!r}, which is also the separator of the list {column.name}, and no "
                "quotes to tell the two apart. Save it with quotes, or with another separator"
            )


def _blank_marks(schema: LogSchema) -> str:
    return ' \t,;|"\x1a' + (schema.delimiter or "")


def _filled(lines: list[bytes], schema: LogSchema) -> dict[int, str]:
    """The first lines that are not blank, by their index."""
    numbered = enumerate(line.decode(errors="replace").strip("\r\ufeff") for line in lines)
    marks = _blank_marks(schema)
    return dict(itertools.islice(((number, line) for number, line in numbered if line.strip(marks)), _HEAD_LINES))


def _cells(line: str, delimiter: str, schema: LogSchema) -> list[str]:
    try:
        return plain.split_line(line, delimiter, schema)
    except plain.BadLine:
        return line.split(delimiter)


def _find_delimiter(lines: list[str], wanted: Wanted) -> str:
    """A list's separator comes last, as it may outnumber the delimiter."""
    text = "".join(lines)
    marks = [mark for mark in DELIMITERS if mark in text]
    if len(marks) == 1 and any(len(_cells(line, marks[0], wanted.schema)) == len(wanted.slots) for line in lines):
        return marks[0]
    separators = {column.separator for column in wanted.columns}
    return max(sorted(DELIMITERS, key=separators.__contains__), key=lambda mark: _fit_of_delimiter(lines, mark, wanted))


def _fit_of_delimiter(lines: list[str], delimiter: str, wanted: Wanted) -> tuple[int, int]:
    split_lines = [_cells(line, delimiter, wanted.schema) for line in lines]
    titles = split_lines[: headers.TITLE_LINES]
    named = max(sum(slot >= 0 for slot in slots_by_name(fields, wanted.schema)) for fields in titles)
    expected = len(wanted.slots) + len(wanted.in_folders)
    filled = sum(min(len(fields), expected) - (len(fields) > expected + 1) for fields in split_lines)
    return named if named > 1 else 0, filled


def _has_padded_strings(split_lines: SplitLines, form: Form, schema: LogSchema) -> bool:
    if not any(slot >= 0 and schema.columns[slot].type == "string" for slot in form.slots[1:]):
        return False
    later = [cell for fields in split_lines for cell in fields[1:] if cell]
    return bool(later) and all(cell.startswith(" ") for cell in later)
