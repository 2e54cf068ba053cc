"""Lines to fields by PyArrow, for what the tuned parser does not do: escapes, doubled quotes, long delimiters.

PyArrow's reader forgives a stray quote, and takes the escape out wherever it stands. So it gets only the lines that a
regular expression has found *ordinary*, on which it and the plain parser agree.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from hotset.pipeline.logs import plain
from hotset.pipeline.logs.arrays import flags
from hotset.pipeline.logs.form import Form
from hotset.pipeline.values import text_buffers
from hotset.schemas.logs import LogSchema

_BOM = "\ufeff".encode()


def lines_between(block: bytes, bounds: NDArray[np.int64]) -> pa.Array:
    """Without a copy. Each has its newline."""
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(block)])


class Splitter:
    """Its lines end in a newline, with no carriage return before it."""

    def __init__(self, form: Form, schema: LogSchema) -> None:
        self._delimiter = form.delimiter
        self._fields = len(form.slots)
        self._schema = schema
        self._is_csv = len(form.delimiter.encode()) == 1

    def are_ordinary(self, lines: pa.Array) -> NDArray[np.bool_]:
        sizes = np.diff(text_buffers(lines)[0])
        plausible = (sizes > 1) & (sizes < plain.MAX_LINE_BYTES // 2) & ~flags(pc.starts_with(lines, _BOM))
        if self._is_csv:
            return plausible & flags(pc.match_substring_regex(lines, self._pattern()))
        marks = r'["\r]' if self._schema.quoted else r"\r"
        has_all_fields = flags(pc.equal(pc.count_substring(lines, self._delimiter), self._fields - 1))
        return plausible & has_all_fields & ~flags(pc.match_substring_regex(lines, marks))

    def split(self, lines: pa.Array) -> list[pa.Array]:
        """Ordinary lines, at least one, to a binary array for each field."""
        if not self._is_csv:
            cells = pc.split_pattern(pc.binary_slice(lines, 0, -1), self._delimiter)
            return [pc.list_element(cells, field) for field in range(self._fields)]
        text = text_buffers(lines)[1]
        names = [str(field) for field in range(self._fields)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char=self._schema.quoted and '"',
                escape_char=self._schema.escape or False,
                newlines_in_values=self._schema.multiline,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _pattern(self) -> str:
        delimiter = rf"\x{ord(self._delimiter):02x}"
        escape = rf"\x{ord(self._schema.escape):02x}" if self._schema.escape else ""
        field = rf"[^{delimiter}\r\n]*"
        if self._schema.quoted:
            line_ends = r"\r" if self._schema.multiline else r"\r\n"
            within = rf'[^"{escape}{line_ends}]|""' + (f'|{escape}["{escape}]' if escape else "")
            field = rf'(?:"(?:{within})*"|[^"{delimiter}{escape}\r\n][^{delimiter}{escape}\r\n]*|)'
        return f"^{delimiter.join([field] * self._fields)}\\n$"
