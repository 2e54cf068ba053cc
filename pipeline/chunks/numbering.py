"""From the chunks of each job to one log, in which every line has its number in the `row` column, and its split."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from hotset.pipeline.chunks.chunk import Chunk, ParsedLog
from hotset.pipeline.chunks.jobs import Job
from hotset.pipeline.inputs.sources import Source, place
from hotset.schemas import layout
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema
from hotset.schemas.manifest import Input, Split


def join_chunks(
    sources: Sequence[Source], parsed: Sequence[tuple[Job, list[Chunk]]], schema: LogSchema, holdout: Fraction
) -> ParsedLog:
    """`parsed` is in the order of `sources`, of which the empty ones have no piece. `holdout` is the tail's share."""
    lines = {source: source.form.lines if source.form else 0 for source in sources}
    numbered = dict.fromkeys(sources, 0)
    samples = dict.fromkeys(sources, 0)
    filtered = dict.fromkeys(sources, 0)
    chunks = []
    row = 0
    for job, own in parsed:
        for chunk in own:
            passages = []
            for passage in chunk.passages:
                source = job.pieces[passage.piece].source
                passages.append(replace(passage, source=source.name, first_line=lines[source], first_row=row))
                lines[source] += passage.lines
                numbered[source] += passage.numbered_lines
                samples[source] += passage.samples
                filtered[source] += passage.filtered
                row += passage.numbered_lines
            if chunk.numbered_lines:
                chunks.append(replace(chunk, passages=tuple(passages), first_row=passages[0].first_row))

    inputs = []
    for source, first_row in zip(sources, itertools.accumulate(numbered.values(), initial=0), strict=False):
        if not samples[source] and not filtered[source]:
            _refuse_without_samples(source, chunks, numbered[source])
        inputs.append(
            Input(
                path=source.name,
                bytes=source.bytes,
                first_row=first_row,
                rows=numbered[source],
                rejected=numbered[source] - samples[source] - filtered[source],
                form=source.description,
                filtered=filtered[source],
            )
        )
    if any(filtered.values()) and not any(samples.values()):
        raise InputError(f"The schema's `where` leaves none of the {row:,} rows: {schema.where}")
    splits = _split(chunks, numbered, holdout)
    if not splits["train"].samples and any(source.file.part == "train" for source in sources):
        _refuse_without_training(splits["train"].end_row, inputs, schema, holdout)
    return ParsedLog(schema, any(source.labelled for source in sources), tuple(chunks), splits, tuple(inputs))


def _refuse_without_samples(source: Source, chunks: Sequence[Chunk], lines: int) -> None:
    if lines:
        passage = next(
            each for chunk in chunks for each in chunk.passages if each.source == source.name and each.faults
        )
        first = passage.faults[0]
        where = place(passage.first_line + first.line, first.column, is_parquet=source.is_parquet)
        raise InputError(f"{source.name}: every row is bad. The first is {where}: {first.cause}.")
    # Spark writes empty parts, but any other empty file is more likely a download that failed.
    if source.file.named or not source.name.rsplit("/", 1)[-1].startswith("part-"):
        raise InputError(f"{source.name} is empty: it has no rows.")


def _split(chunks: Sequence[Chunk], numbered: dict[Source, int], holdout: Fraction) -> dict[str, Split]:
    lines = dict.fromkeys(("train", "holdout", "validation", "test"), 0)
    for source, count in numbered.items():
        lines[source.file.part] += count
    for source in numbered:
        if not lines[source.file.part]:
            raise InputError(f"{source.name} is empty, as is all of the {source.file.part} input.")
    tail = math.floor(lines["train"] * holdout + Fraction(1, 2))
    held = tail + lines["holdout"]
    sizes = [lines["train"] - tail, held // 2 + lines["validation"], held - held // 2 + lines["test"]]
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return {
        name: Split(first, end, sum(chunk.samples_between(first, end) for chunk in chunks))
        for name, (first, end) in zip(layout.SPLITS, bounds, strict=True)
    }


def _refuse_without_training(train_end: int, inputs: Sequence[Input], schema: LogSchema, holdout: Fraction) -> None:
    if any(source.filtered and source.first_row < train_end for source in inputs):
        raise InputError(f"The schema's `where` leaves none of the training split's {train_end:,} rows: {schema.where}")
    lines = sum(source.rows for source in inputs)
    raise InputError(f"--holdout {holdout} leaves none of the {lines:,} rows to train on.")
