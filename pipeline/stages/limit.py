"""Limit: each table keeps its first values of a ranking, and the rest share the unseen id."""

from dataclasses import replace

from hotset.pipeline.data.histograms import OF_ENTRIES, Counted, Histograms, save_histogram
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.data.ranking import Ranking
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spills


def limit(build: Build, ranking: Ranking, max_rows: int) -> Histograms:
    """`max_rows` includes the reserved ones."""
    exchange = ranking.histograms.exchange
    spills = build.spills("limit")
    counted = build.map(spills.step, _limit, (ranking, spills, max_rows), exchange.partitions, weights=exchange.weights)
    return replace(ranking.histograms, spills=spills, counted=tuple(counted))


def _limit(context: tuple[Ranking, Spills, int], partition: Partition) -> Counted:
    ranking, spills, max_rows = context
    kept = ranking.ids_of(partition) < max_rows
    with ranking.histograms.open(partition) as spill:
        arrays = {name: spill.read(name) for name in (*ranking.histograms.of_values, *OF_ENTRIES)}
    return save_histogram(spills, partition, arrays, kept, ranking.histograms.counted[partition.index].rare_accesses)
