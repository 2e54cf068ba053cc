"""The good lines that the tuned parser leaves to the plain one: how many, and why."""

import collections
from collections.abc import Callable

import numpy as np

from hotset.pipeline.logs import kernels, plain
from hotset.pipeline.logs.form import Form
from hotset.schemas.logs import LogColumn, LogSchema

_NOT_UTF8 = "bytes that are not UTF-8, in or near them"


def is_felt(slow_lines: int, lines: int) -> bool:
    """A slow line costs as much as a hundred others. A few, such as a last one without its newline, are no matter."""
    return slow_lines > max(lines // 100, 10)


class SlowLines:
    def __init__(self) -> None:
        self.count = 0
        self._causes: list[str] = []

    def add(self, find_cause: Callable[[], str]) -> None:
        """Finding a cause is slower still, so only the 1st, 2nd, 4th, 8th and so on are asked for theirs."""
        self.count += 1
        if self.count.bit_count() == 1:
            self._causes.append(find_cause())

    @property
    def cause(self) -> str:
        """The commonest one, with an example after a colon where there is one."""
        kinds = collections.Counter(cause.partition(":")[0] for cause in self._causes)
        return max(self._causes, key=lambda cause: kinds[cause.partition(":")[0]], default="")


def line_cause(line: str, form: Form, schema: LogSchema, *, is_sample: bool) -> str:
    if not is_sample:
        return "blank lines, or repeats of the header"
    content = line.removesuffix("\n").removesuffix("\r")
    cells = plain.split_line(content, form.delimiter, schema)
    if len(cells) < len(form.slots):
        return "short lines, which --pad-short-rows fills up"
    for slot, cell in zip(form.slots, cells, strict=True):
        if slot >= 0 and _is_doubted(cell, schema.columns[slot]):
            return field_cause(cell, schema.columns[slot])
    if schema.escape and schema.escape in content:
        return "the escape as a plain character"
    if schema.quoted and any('"' in cell and cell.replace('"', '""') in content for cell in cells):
        return "doubled quotes within a quoted field"
    return _NOT_UTF8 if content != line else "no newline at the end"


def field_cause(cell: str, column: LogColumn) -> str:
    if column.type == "string":
        return _NOT_UTF8
    if cell != cell.strip():
        what = "spaces around a field"
    elif column.role == "label":
        what = "labels other than a plain 0 or 1"
    else:
        what = "decimal commas" if "," in cell else "numbers in an unusual spelling"
    return f"{what}: {cell[:40]!r} in the column {column.name}"


def _is_doubted(cell: str, column: LogColumn) -> bool:
    content = cell.encode(errors="surrogateescape")
    text = np.frombuffer(bytearray(content + bytes(kernels.PADDING)), np.uint8)
    key = np.empty(1, np.uint64)
    kernels.parse_fields(text, np.array([0]), np.array([len(content)]), kernels.kind_of(column), key, text.copy(), 0)
    return bool(key[0] == kernels.DOUBT)
