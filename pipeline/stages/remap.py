"""Remap: every chunk entry learns its id, from a fresh ranking or from a finished dataset's vocabulary."""

from hotset.pipeline.data.chunks import ParsedLog
from hotset.pipeline.data.entries import Entries
from hotset.pipeline.data.partitions import Exchange, Known, Partition, along_links, plan_partitions
from hotset.pipeline.data.ranking import Ranking
from hotset.pipeline.data.samples import ChunkSamples
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas import layout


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


def remap_frozen(build: Build, log: ParsedLog, known: Known) -> ChunkSamples:
    exchange = Exchange(log, plan_partitions(log.bands, log.chunks, known.parts, build.geometry.partition_entries))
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


def _look_up(context: tuple[Exchange, Known, Spills], partition: Partition) -> bool:
    exchange, known, replies = context
    entries = Entries(partition)
    (known_ids,) = entries.add_known(known.parts, "ids")
    for chunk in exchange.log.chunks:
        with Spill(chunk.location) as spill:
            entries.add(spill)
    ids = along_links(known_ids, entries.link()[2][len(known_ids) :], layout.UNSEEN_ID)
    replies.write(partition.index, {"reply": ids, "bounds": entries.bounds(len(exchange.log.chunks))})
    return True
