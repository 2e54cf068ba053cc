"""Rejected: the lines that were set aside, with their causes, as report/rejected.jsonl."""

from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout, storage


def write_rejected(build: Build, log: ParsedLog) -> None:
    if chunks := [chunk for chunk in log.chunks if any(passage.faults for passage in chunk.passages)]:
        build.map("rejected", _write_lines, build.dataset, [chunks])


def _write_lines(dataset: str, chunks: list[Chunk]) -> bool:
    with storage.open_write(f"{dataset}/{layout.REJECTED}") as file:
        for chunk in chunks:
            file.write("".join(chunk.rejected()).encode())
    return True
