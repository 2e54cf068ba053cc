"""Score: the policy looks at each chunk's training samples, and notes a finding for each dictionary entry."""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.excerpts import Excerpt
from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.scores import Scores
from hotset.pipeline.measure.levels import samples_by_level
from hotset.pipeline.policies import Policy, Scoring, TrainingChunk
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.pipeline.settings import DatasetSettings


def score(build: Build, histograms: Histograms, policy: Policy, settings: DatasetSettings) -> Scores | None:
    """None if the policy goes by counts alone."""
    scoring = policy.scoring
    if scoring is None:
        return None
    log = histograms.exchange.log
    spills = build.spills("score")
    context = (histograms, spills, scoring, settings)
    sizes = [log.chunks[index].samples for index in log.training_chunks]
    levels = build.map(spills.step, _score_chunk, context, log.training_chunks, weights=sizes, unit="samples")
    return Scores(
        histograms=histograms,
        spills=spills,
        merge=scoring.merge,
        start=scoring.start,
        stored=scoring.stored,
        fixed=tuple(scoring.of_table(rows, settings) if scoring.of_table else None for rows in histograms.table_rows),
        factors=scoring.factors(histograms.lookups) if scoring.factors else None,
        samples_by_level=np.sum(levels, axis=0),
    )


def _score_chunk(context: tuple[Histograms, Spills, Scoring, DatasetSettings], index: int) -> NDArray[np.int64]:
    histograms, spills, scoring, settings = context
    log = histograms.exchange.log
    chunk = log.chunks[index]
    counts = histograms.exchange.replies(histograms.spills, index, missing=np.int64(0))
    excerpt = Excerpt.of(log, chunk, "train")
    with Spill(chunk.location) as spill:
        lookups = [excerpt.lookups(spill, band) for band in range(len(log.bands))]
    found = scoring.of_chunk(TrainingChunk(excerpt.row_numbers, lookups, counts), settings)
    spills.write(index, {f"found{band}": own[1:] for band, own in enumerate(found)})
    return samples_by_level(len(excerpt), lookups, counts)
