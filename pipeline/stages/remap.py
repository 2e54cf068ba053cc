"""Remap: every chunk entry learns its id, from a fresh ranking or from a finished dataset's vocabulary."""

from dataclasses import replace

import numpy as np

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.partitions import Exchange, Partition, along_links, plan_partitions
from hotset.pipeline.data.ranking import Ranking
from hotset.pipeline.data.samples import ChunkSamples
from hotset.pipeline.data.vocabulary import Vocabulary, reserved_rows
from hotset.pipeline.logs.arrays import text_keys
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas import layout
from hotset.schemas.logs import LogColumn
from hotset.schemas.manifest import VocabularyPart


def remap(build: Build, ranking: Ranking) -> ChunkSamples:
    exchange = ranking.histograms.exchange
    replies = build.spills("remap")
    build.map(
        replies.step, _reply_with_ids, (ranking, replies), exchange.partitions, weights=exchange.weights, unit="entries"
    )
    return ChunkSamples(exchange, replies)


def _reply_with_ids(context: tuple[Ranking, Spills], partition: Partition) -> bool:
    ranking, replies = context
    with ranking.histograms.open(partition) as spill:
        links = spill.read("links")
        bounds = spill.read("bounds")
    ids = along_links(ranking.ids_of(partition), links, layout.UNSEEN_ID)
    replies.write(partition.index, {"reply": ids, "bounds": bounds})
    return True


def remap_frozen(build: Build, log: ParsedLog, vocabulary: Vocabulary) -> ChunkSamples:
    """The vocabulary is cut into hash buckets as chunks are, so that a partition can hold its share of both."""
    sizes = [part.rows for part in vocabulary.parts]
    indexed = build.spills("index")
    context = (log, log.schema.tables, vocabulary, indexed)
    known = build.map(indexed.step, _index_part, context, list(enumerate(vocabulary.parts)), weights=sizes, unit="rows")
    exchange = Exchange(log, plan_partitions(log, build.geometry.partition_entries, known))
    replies = build.spills("remap")
    build.map(
        replies.step,
        _look_up,
        (exchange, known, replies),
        exchange.partitions,
        weights=exchange.weights,
        unit="entries",
    )
    return ChunkSamples(exchange, replies)


def _index_part(
    context: tuple[ParsedLog, list[LogColumn], Vocabulary, Spills], task: tuple[int, VocabularyPart]
) -> Chunk:
    log, columns, vocabulary, indexed = context
    index, part = task
    table = vocabulary.table_of(part)
    band = next(band for band, tables in enumerate(log.bands) if table in tables)
    reserved = reserved_rows(part)
    column = columns[table]
    known = texts = vocabulary.read(part, "value")[0][reserved:]
    if column.type != "string":
        known = np.empty(len(texts), np.uint64)
        if column.type == "hex":
            text_keys(texts, column, known, np.empty(0, np.uint8), 0)
        else:
            known = values.integer_keys(texts)
    order, starts = values.by_bucket(known)
    ids = (order + part.first_id + reserved).astype(np.int32)
    own = {"values": known.take(order), "columns": np.full(len(ids), log.bands[band].index(table), np.uint8)}
    indexed.write(index, {f"{name}{band}": array for name, array in (own | {"starts": starts}).items()} | {"ids": ids})
    only = np.arange(len(log.bands)) == band
    return replace(
        log.chunks[0],
        passages=(),
        lookups=(),
        clipped=(),
        location=indexed.location(index),
        entries=tuple((only * len(known)).tolist()),
        text_bytes=tuple((only * values.text_bytes(known)).tolist()),
    )


def _look_up(context: tuple[Exchange, list[Chunk], Spills], partition: Partition) -> bool:
    exchange, known, replies = context
    parts = [part for part in known if part.entries[partition.band]]
    entries = []
    columns = []
    ids = [np.empty(0, np.int32)]
    for chunk in (*parts, *exchange.log.chunks):
        with Spill(chunk.location) as spill:
            span = partition.span(spill)
            entries.append(spill.read(f"values{partition.band}", *span))
            columns.append(spill.read(f"columns{partition.band}", *span))
            if "ids" in spill:
                ids.append(spill.read("ids", *span))
    # The known values are distinct and come first, so their codes are 1, 2, 3 and so on.
    codes = values.factorize_in_columns(values.concatenate(entries), np.concatenate(columns))[2]
    known_ids = np.concatenate(ids)
    links = codes[len(known_ids) :].view(np.int32) - 1
    bounds = np.cumsum([0, *map(len, entries[len(parts) :])])
    replies.write(partition.index, {"reply": along_links(known_ids, links, layout.UNSEEN_ID), "bounds": bounds})
    return True
