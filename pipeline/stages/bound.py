"""Bound: each partition adds up the loads that the chunks put on its values, from which the best possible follows."""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.loads import Loads
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.data.scores import Scores
from hotset.pipeline.measure.loads import add_up_loads, tally_loads
from hotset.pipeline.runtime.build import Build


def bound(build: Build, scores: Scores | None) -> Loads | None:
    """None unless the policy spreads loads."""
    if scores is None or scores.free_samples is None:
        return None
    exchange = scores.histograms.exchange
    tallies = build.map("bound", _tally_partition, scores, exchange.partitions, weights=exchange.weights)
    return add_up_loads(tallies, scores.free_samples)


def _tally_partition(scores: Scores, partition: Partition) -> NDArray[np.int64]:
    return tally_loads(scores.loads_of(partition))
