"""Remap: every chunk entry learns its id, from a fresh ranking or from a finished dataset's vocabulary."""

from dataclasses import replace

import numpy as np

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.partitions import Exchange, Partition, plan_partitions
from hotset.pipeline.data.samples import REMAP, ChunkSamples
from hotset.pipeline.logs.parquet import text_keys
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.pipeline.stages.count import along_links
from hotset.pipeline.stages.rank import Ranking
from hotset.pipeline.stages.vocabulary import Vocabulary, reserved_rows
from hotset.schemas import layout
from hotset.schemas.manifest import VocabularyPart


def remap(build: Build, ranking: Ranking) -> ChunkSamples:
    exchange = ranking.histograms.exchange
    build.map(REMAP, _reply_with_ids, ranking, exchange.partitions, weights=exchange.weights, unit="entries")
    build.discard(ranking.histograms.stage, "route")
    return ChunkSamples(exchange)


def _reply_with_ids(ranking: Ranking, partition: Partition) -> bool:
    with ranking.histograms.open(partition) as spill:
        links, bounds = spill.read("links"), spill.read("bounds")
    ids = along_links(ranking.ids_of(partition), links, layout.UNSEEN_ID)
    ranking.histograms.exchange.reply(REMAP, partition, ids, bounds)
    return True


def remap_frozen(build: Build, log: ParsedLog, vocabulary: Vocabulary) -> ChunkSamples:
    """The vocabulary is cut into hash buckets as chunks are, so that a partition can hold its share of both."""
    sizes = [part.rows for part in vocabulary.parts]
    context = (Exchange(log, (), build.scratch), vocabulary)
    known = build.map("index", _index_part, context, list(enumerate(vocabulary.parts)), weights=sizes, unit="rows")
    exchange = Exchange(log, plan_partitions([*log.chunks, *known], build.geometry.partition_entries), build.scratch)
    build.map(REMAP, _look_up, (exchange, known), exchange.partitions, weights=exchange.weights, unit="entries")
    return ChunkSamples(exchange)


def _index_part(context: tuple[Exchange, Vocabulary], task: tuple[int, VocabularyPart]) -> Chunk:
    (exchange, vocabulary), (index, part) = context, task
    table, reserved = vocabulary.tables.index(part.table), reserved_rows(part)
    column = exchange.log.schema.tables[table]
    known = texts = vocabulary.read(part, "value")[0][reserved:]
    if column.type != "string":
        known = np.empty(len(texts), np.uint64)
        if column.type == "hex":
            text_keys(texts, column, known, np.empty(0, np.uint8), 0)
        else:
            known = values.integer_keys(texts)
    order, starts = values.by_bucket(known)
    ids = (order + part.first_id + reserved).astype(np.int32)
    location = exchange.location("index", index)
    write_spill(location, {f"values{table}": known.take(order), f"starts{table}": starts, "ids": ids})
    only = np.arange(len(vocabulary.tables)) == table
    return replace(
        exchange.log.chunks[0],
        location=location,
        entries=tuple((only * len(known)).tolist()),
        text_bytes=tuple((only * values.text_bytes(known)).tolist()),
    )


def _look_up(context: tuple[Exchange, list[Chunk]], partition: Partition) -> bool:
    exchange, known = context
    parts = [part for part in known if part.entries[partition.table]]
    entries, ids = [], [np.empty(0, np.int32)]
    for chunk in (*parts, *exchange.log.chunks):
        with Spill(chunk.location) as spill:
            span = partition.span(spill)
            entries.append(spill.read(f"values{partition.table}", *span))
            if "ids" in spill:
                ids.append(spill.read("ids", *span))
    # The known values are distinct and come first, so their codes are 1, 2, 3 and so on.
    codes, known_ids = values.factorize(values.concatenate(entries))[1], np.concatenate(ids)
    links = np.minimum(codes[len(known_ids) :] - 1, len(known_ids)).astype(np.int32)
    bounds = np.cumsum([0, *map(len, entries[len(parts) :])])
    exchange.reply(REMAP, partition, along_links(known_ids, links, layout.UNSEEN_ID), bounds)
    return True
