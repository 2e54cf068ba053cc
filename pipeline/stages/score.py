"""Score: the policy looks at each chunk's training samples, and notes a finding for each dictionary entry."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class _Scored:
    samples_by_level: NDArray[np.int64]
    free_samples: int


def score(build: Build, histograms: Histograms, policy: Policy, settings: DatasetSettings) -> Scores | None:
    """None if the policy goes by counts alone."""
    scoring = policy.scoring
    if scoring is None:
        return None
    log = histograms.exchange.log
    spills = build.spills("score")
    context = (histograms, spills, scoring, settings)
    sizes = [log.chunks[index].samples for index in log.training_chunks]
    scored = build.map(spills.step, _score_chunk, context, log.training_chunks, weights=sizes, unit="samples")
    return Scores(
        histograms=histograms,
        spills=spills,
        merge=scoring.merge,
        start=scoring.start,
        stored=scoring.stored,
        fixed=tuple(scoring.of_table(rows, settings) if scoring.of_table else None for rows in histograms.table_rows),
        factors=scoring.factors(histograms.lookups) if scoring.factors else None,
        samples_by_level=np.sum([each.samples_by_level for each in scored], axis=0),
        free_samples=sum(each.free_samples for each in scored) if scoring.spreads_loads else None,
    )


def _score_chunk(context: tuple[Histograms, Spills, Scoring, DatasetSettings], index: int) -> _Scored:
    histograms, spills, scoring, settings = context
    log = histograms.exchange.log
    chunk = log.chunks[index]
    counts = histograms.exchange.replies(histograms.spills, index, missing=np.int64(0))
    excerpt = Excerpt.of(log, chunk, "train")
    with Spill(chunk.location) as spill:
        lookups = [excerpt.lookups(spill, band) for band in range(len(log.bands))]
    found = scoring.of_chunk(TrainingChunk(excerpt.row_numbers, lookups, counts), settings)
    arrays = {f"found{band}": own[1:] for band, own in enumerate(found.scores)}
    spills.write(index, arrays | {f"loads{band}": own[1:] for band, own in enumerate(found.loads)})
    return _Scored(samples_by_level(len(excerpt), lookups, counts), found.free_samples)
