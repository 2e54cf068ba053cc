"""Match: two vocabularies meet in partitions, which count what became of each table's values and hot rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.bands import table_bands
from hotset.pipeline.report.comparison import TableChange
from hotset.pipeline.runtime import resources
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.vocab.extend import Known
from hotset.pipeline.vocab.partitions import Gathering, Partition, plan_partitions, sum_by_table
from hotset.schemas.logs import LogSchema


@dataclass(frozen=True)
class Side:
    """A vocabulary that was indexed with its counts, and each table's hot rows."""

    known: Known
    hot_rows: NDArray[np.int64]


def match(runner: Runner, schema: LogSchema, now: Side, before: Side) -> list[TableChange]:
    parts = (*now.known.parts, *before.known.parts)
    partitions = plan_partitions(table_bands(schema), (), parts, resources.GEOMETRY.partition_entries)
    sizes = [partition.entries for partition in partitions]
    found = runner.map("match", partial(_match, (now, before)), partitions, weights=sizes, unit="rows")
    totals = sum_by_table(partitions, found).tolist()
    return [TableChange(table.name, *own) for table, own in zip(schema.tables, totals, strict=True)]


def _match(sides: Sequence[Side], partition: Partition) -> NDArray[np.int64]:
    """Returns [tables, the numbers of a `TableChange`]."""
    gathering = Gathering(partition)
    rows = [gathering.add_known(side.known.parts) for side in sides]
    distinct, columns, links = gathering.link()
    has_row, is_used, is_hot = np.zeros((3, len(sides), len(distinct)), np.bool_)
    for number, (side, (ids, counts)) in enumerate(zip(sides, rows, strict=True)):
        own = links[: len(ids)]
        links = links[len(ids) :]
        has_row[number, own] = True
        is_used[number, own] = counts > 0
        is_hot[number, own] = ids < side.hot_rows[partition.tables.start :].take(columns[own])
    changes = (~has_row[1], is_used[1] & ~is_used[0], ~has_row[0], is_hot[0] & ~is_hot[1], is_hot[1] & ~is_hot[0])
    return np.array([values.count_by(columns[changed], len(partition.tables)) for changed in changes]).T
