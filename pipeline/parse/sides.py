"""A side table, ready to be joined: Parquet parts that are each sorted by key, and cover a range of hash buckets.

A look-up goes through the parts one by one, so a table need not fit in memory. Those that do fit are read only once.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.schemas import layout, shards
from hotset.schemas.errors import DatasetError
from hotset.schemas.logs import LogColumn, LogSchema
from hotset.schemas.manifest import JoinPart


@dataclass(frozen=True)
class SideTable:
    """The paths of its `parts` lie in `folder`. Their first column is the key. The first `resident` stay in memory."""

    folder: str
    parts: tuple[JoinPart, ...]
    resident: int = 0
    _frames: dict[int, pl.DataFrame] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_frames": {}}

    @property
    def row_bytes(self) -> int:
        return sum(part.memory for part in self.parts) // sum(part.rows for part in self.parts)

    def frame(self, number: int) -> pl.DataFrame:
        if number in self._frames:
            return self._frames[number]
        with shards.open_parquet(self.folder, self.parts[number]) as file:
            frame = pl.DataFrame(file.read(use_threads=False)).rechunk()
        if number < self.resident:
            self._frames[number] = frame
        return frame

    def look_up(self, raw: values.Values, key: LogColumn) -> tuple[pl.DataFrame, NDArray[np.bool_]]:
        """A left join: a row for each of the `raw` values of the column `key`, and whether the table has that."""
        distinct, codes = values.factorize(raw)
        order, starts = values.by_bucket(distinct)
        wanted = pl.Series(values.as_column(distinct.take(order), key))
        found: list[pl.DataFrame] = []
        row_of_code = np.full(len(distinct) + 1, -1)
        rows = 0
        for number, part in enumerate(self.parts):
            own = slice(int(starts[part.first_bucket]), int(starts[part.end_bucket]))
            if own.start < own.stop or (not found and number == len(self.parts) - 1):
                frame = self.frame(number)
                keys = frame.to_series()
                places = keys.search_sorted(wanted[own]).clip(upper_bound=len(keys) - 1)
                is_there = keys.gather(places) == wanted[own]
                found.append(frame.gather(places.filter(is_there)))
                row_of_code[order[own][is_there.to_numpy()] + 1] = np.arange(rows, rows + len(found[-1]))
                rows += len(found[-1])
        indices = row_of_code.take(codes)
        is_matched = indices >= 0
        return pl.concat(found, rechunk=True).gather(pl.Series(values.with_nulls(indices, is_matched))), is_matched


def sides_of(schema: LogSchema, folder: str, parts: Sequence[JoinPart]) -> tuple[SideTable, ...]:
    """For each of a schema's joins. Without one of its parts, some keys would quietly have no match."""
    sides = []
    for join in schema.joins:
        own = tuple(part for part in parts if part.join == join.name)
        bounds = [0, *(bound for part in own for bound in (part.first_bucket, part.end_bucket)), values.BUCKETS]
        if bounds[::2] != bounds[1::2] or not all(part.rows for part in own):
            raise DatasetError(f"{folder}/{layout.MANIFEST} is damaged: it lacks a part of the join {join.name}.")
        sides.append(SideTable(folder, own))
    return tuple(sides)


def within(sides: Sequence[SideTable], room: float) -> tuple[SideTable, ...]:
    """With as many resident parts as fit in so many bytes."""
    fitted = []
    for side in sides:
        taken = [size for size in itertools.accumulate(part.memory for part in side.parts) if size <= room]
        room -= max(taken, default=0)
        fitted.append(replace(side, resident=len(taken)))
    return tuple(fitted)
