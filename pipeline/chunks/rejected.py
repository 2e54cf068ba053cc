"""The lines that were set aside, with their causes: in their chunk, and then as report/rejected.jsonl."""

import json
import shutil
from functools import partial

import numpy as np
import pyarrow as pa

from hotset.pipeline.chunks.chunk import Chunk, ParsedLog, RejectedLines
from hotset.pipeline.parse.batch import Rejected
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout, storage

_in_json = json.encoder.encode_basestring_ascii


def rejected_lines(found: list[Rejected]) -> RejectedLines:
    firsts = np.cumsum([0, *(len(each.causes) for each in found)])
    causes = [
        f'"column": {_in_json(cause.column) if cause.column else "null"}, "cause": {_in_json(cause.cause)}'
        for each in found
        for cause in each.causes
    ]
    return RejectedLines(
        lines=np.concatenate([each.lines for each in found]),
        rows=np.concatenate([each.rows for each in found]),
        texts=pa.concat_arrays([each.texts for each in found]),
        cause_indices=np.concatenate([each.cause_indices + first for each, first in zip(found, firsts, strict=False)]),
        causes=pa.array(causes, pa.large_string()),
    )


def write_rejected(build: Build, log: ParsedLog) -> None:
    if chunks := [chunk for chunk in log.chunks if any(passage.faults for passage in chunk.passages)]:
        build.map("rejected", partial(_write_lines, build.dataset), [chunks])


def copy_rejected(build: Build, dataset: str) -> None:
    with (
        storage.open_read(f"{dataset}/{layout.REJECTED}") as rejected,
        storage.open_write(f"{build.dataset}/{layout.REJECTED}") as copy,
    ):
        shutil.copyfileobj(rejected, copy)


def _write_lines(dataset: str, chunks: list[Chunk]) -> None:
    with storage.open_write(f"{dataset}/{layout.REJECTED}") as file:
        for chunk in chunks:
            file.write("".join(_as_json(chunk)).encode())


def _as_json(chunk: Chunk) -> list[str]:
    """For each bad line: its `file`, its `line` in that, its `row`, `column`, `cause` and `text`."""
    with chunk.open() as arrays:
        assert arrays.rejected
        lines = arrays.rejected.lines[:]
        rows = arrays.rejected.rows[:] + chunk.first_row
        texts = arrays.rejected.texts[:].view(pa.large_binary()).to_pylist()
        indices = arrays.rejected.cause_indices[:]
        causes = arrays.rejected.causes[:].to_pylist()
    owners = np.searchsorted([passage.first_row for passage in chunk.passages], rows, side="right") - 1
    lines = lines + np.array([passage.first_line for passage in chunk.passages])[owners]
    files = [json.dumps(passage.source) for passage in chunk.passages]
    texts = (text.decode(errors="surrogateescape").rstrip("\r\n") for text in texts)
    return [
        f'{{"file": {files[owner]}, "line": {line}, "row": {row}, {causes[index]}, "text": {_in_json(text)}}}\n'
        for owner, line, row, index, text in zip(
            owners.tolist(), lines.tolist(), rows.tolist(), indices.tolist(), texts, strict=True
        )
    ]
