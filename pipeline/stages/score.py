"""Score: the policy looks at each chunk's training samples, and notes a finding for each dictionary entry."""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.chunks import read_codes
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
        samples_by_level=np.sum(levels, axis=0),
    )


def _score_chunk(context: tuple[Histograms, Spills, Scoring, DatasetSettings], index: int) -> NDArray[np.int64]:
    histograms, spills, scoring, settings = context
    log = histograms.exchange.log
    chunk = log.chunks[index]
    counts = histograms.exchange.replies(histograms.spills, index, missing=np.int64(0))
    with Spill(chunk.location) as spill:
        _, samples, row_numbers = chunk.select(spill, 0, log.train_end)
        codes = [read_codes(spill, f"codes{band}", tables, 0, samples) for band, tables in enumerate(log.bands)]
    found = scoring.of_chunk(TrainingChunk(row_numbers, codes, counts), settings)
    spills.write(index, {f"found{band}": own[1:] for band, own in enumerate(found)})
    return samples_by_level(codes, counts)
