"""The rows' loads, spread again from the training shards by the policy that first did."""

import itertools
import threading
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks.lookups import Lookups
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.shards.blocks import Block, lookups_in
from hotset.pipeline.shards.samples import Window, windows
from hotset.pipeline.tools.verify.audit import Audit
from hotset.pipeline.vocab.loads import Loads
from hotset.pipeline.vocab.policies import Scoring, TrainingChunk
from hotset.pipeline.vocab.score import tally_loads
from hotset.pipeline.vocab.stored import reserved_rows
from hotset.schemas.manifest import VocabularyPart

_adding = threading.Lock()


def recompute_loads(audit: Audit, scoring: Scoring, settings: DatasetSettings) -> Loads:
    """Once the counts have been checked: the loads take the place of `audit.recounted`."""
    for table in audit.recounted:
        table[:] = 0
    todo = windows(audit.samples, "train")
    sizes = [window.lines for window in todo]
    spread = partial(_spread_window, audit, scoring, settings)
    free = audit.runner.map("loads", spread, todo, weights=sizes, unit="samples")
    return Loads.of(audit.runner.map("bound", partial(_tally_part, audit), audit.vocabulary.parts), sum(free))


def _spread_window(audit: Audit, scoring: Scoring, settings: DatasetSettings, window: Window) -> int:
    """Returns its free samples."""
    free_samples = 0
    for block in audit.samples.blocks(window):
        columns = _in_order_of_scoring(audit, block, settings)
        bands, counts = audit.as_entries(columns)
        found = scoring.of_chunk(TrainingChunk(block.row_numbers, bands, counts), settings)
        free_samples += found.free_samples
        with _adding:
            for own, loads in zip(columns, found.loads, strict=True):
                np.add.at(audit.recounted[own.table], own.codes, loads)
    return free_samples


def _in_order_of_scoring(audit: Audit, block: Block, settings: DatasetSettings) -> list[Lookups]:
    """Table by table, and within one as in the schema. Costs are sums of floats, so the order shows in the last bit."""
    places = {column.name: place for place, column in enumerate(settings.schema.columns)}
    names = [column.name for column in audit.manifest.columns if column.table]
    arrays = itertools.chain(block.ids, block.others)
    columns = {
        (table, places.get(name, 0), name): lookups_in(array, table)
        for table, name, array in zip(block.tables, names, arrays, strict=False)
    }
    return [columns[key] for key in sorted(columns)]


def _tally_part(audit: Audit, part: VocabularyPart) -> NDArray[np.int64]:
    loads = audit.recounted[audit.vocabulary.table_of(part)]
    return tally_loads(loads[part.first_id + reserved_rows(part) : part.first_id + part.rows])
