"""Remap: every chunk entry learns its id, from a fresh ranking or from a finished dataset's vocabulary."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks.chunk import ParsedLog
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spills
from hotset.pipeline.vocab.extend import Known
from hotset.pipeline.vocab.partitions import Exchange, Gathering, Partition, Replies, along_links, plan_partitions
from hotset.pipeline.vocab.rank import Ranking
from hotset.schemas import layout


@dataclass(frozen=True)
class Ids:
    """The id of each entry of a log's chunks."""

    exchange: Exchange
    replies: Spills[Replies]

    def of(self, chunks: range) -> dict[int, list[NDArray[np.int32]]]:
        """For each of these chunks and each band, the id of each code."""
        return dict(zip(chunks, self.exchange.replies(self.replies, chunks, np.int32(layout.MISSING_ID)), strict=True))


def remap(build: Build, ranking: Ranking) -> Ids:
    exchange = ranking.histograms.exchange
    ids = Ids(exchange, build.spills("remap", Replies))
    reply = partial(_reply_by_ranking, ranking, ids)
    build.map(ids.replies.stage, reply, exchange.partitions, weights=exchange.weights, unit="entries")
    return ids


def _reply_by_ranking(ranking: Ranking, ids: Ids, partition: Partition) -> None:
    with ranking.histograms.open(partition) as histogram:
        answers = along_links(ranking.ids_of(partition), histogram.links[:], layout.UNSEEN_ID)
        ids.replies.write(partition.index, Replies(answers, histogram.bounds[:]))


def remap_frozen(build: Build, log: ParsedLog, known: Known) -> Ids:
    exchange = Exchange(log, plan_partitions(log.bands, log.chunks, known.parts, build.geometry.partition_entries))
    ids = Ids(exchange, build.spills("remap", Replies))
    reply = partial(_reply_by_vocabulary, known, ids)
    build.map(ids.replies.stage, reply, exchange.partitions, weights=exchange.weights, unit="entries")
    build.discard(known.spills)
    return ids


def _reply_by_vocabulary(known: Known, ids: Ids, partition: Partition) -> None:
    chunks = ids.exchange.log.chunks
    gathering = Gathering(partition)
    known_ids, _ = gathering.add_known(known.parts)
    for chunk in chunks:
        with chunk.open() as arrays:
            gathering.add(arrays.entries[partition.band])
    answers = along_links(known_ids, gathering.link()[2][len(known_ids) :], layout.UNSEEN_ID)
    ids.replies.write(partition.index, Replies(answers, gathering.bounds(len(chunks))))
