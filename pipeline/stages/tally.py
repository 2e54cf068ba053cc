"""Tally: where the hot set ends in each table, and what the report needs to know of the vocabulary's rows."""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.hot_set import HotSet
from hotset.pipeline.data.vocabulary import Vocabulary
from hotset.pipeline.measure.rows import PartTally, RowTally, add_up, tally_part
from hotset.pipeline.runtime.runner import Runner
from hotset.schemas.manifest import VocabularyPart


def tally(runner: Runner, vocabulary: Vocabulary, hot_set: HotSet) -> RowTally:
    weights = [part.rows for part in vocabulary.parts]
    parts = runner.map("tally", _tally_part, (vocabulary, hot_set.sizes), vocabulary.parts, weights=weights)
    return add_up(vocabulary, hot_set, parts)


def _tally_part(context: tuple[Vocabulary, NDArray[np.int64]], part: VocabularyPart) -> PartTally:
    vocabulary, sizes = context
    return tally_part(vocabulary, part, sizes)
