"""Group: each chunk's events are spilled by a hash of their user, and cut into partitions that hold whole users."""

import collections
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import ParsedLog
from hotset.pipeline.data.events import SequenceSettings, Users
from hotset.pipeline.data.excerpts import raw_table
from hotset.pipeline.data.frames import as_values, cut_evenly, row_bytes, size_of, spill_frame
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spills

PARTITION_BYTES = 16 << 20
"""Of events. It shapes the files, so it is no part of the geometry."""

# What the tasks of a partition take: to sort its events and number its samples, and to write a row group.
_BYTES_PER_EVENT_BYTE = 8
_ROW_GROUP_BYTES = 128 << 20


@dataclass(frozen=True)
class _Grouped:
    """A chunk's `events` and their `bytes` by bucket, and the user who has the most of them."""

    events: NDArray[np.int64]
    bytes: NDArray[np.int64]
    busiest_user: str
    busiest_events: int


def group(build: Build, log: ParsedLog, settings: SequenceSettings) -> Users:
    spills = build.spills("group")
    weights = [chunk.samples for chunk in log.chunks]
    context = (log, settings, spills)
    grouped = build.map("group", _group_chunk, context, range(len(log.chunks)), weights=weights, unit="events")
    sizes = np.sum([each.bytes for each in grouped], axis=0)
    partitions = cut_evenly(sizes, PARTITION_BYTES)
    events = size_of(partitions, np.sum([each.events for each in grouped], axis=0))
    task_bytes = _ROW_GROUP_BYTES + _BYTES_PER_EVENT_BYTE * max(size_of(partitions, sizes))
    build.make_room(task_bytes, _why_so_large(grouped, max(events), settings))
    return Users(settings, spills, len(log.chunks), partitions, events)


def _group_chunk(context: tuple[ParsedLog, SequenceSettings, Spills], index: int) -> _Grouped:
    log, settings, spills = context
    types = settings.event_types
    events = pl.DataFrame(raw_table(log, log.chunks[index])).select(types.names()).cast(types)
    users = as_values(events[settings.user])
    order, starts = values.by_bucket(users.view(np.uint64) if isinstance(users, np.ndarray) else users)
    events = events[order]
    spill_frame(spills, index, events, starts)
    running_bytes = np.concatenate([[0], np.cumsum(row_bytes(events))])
    counts = events[settings.user].alias("user").value_counts().top_k(1, by=["count", "user"])
    user, count = counts.row(0) if counts.height else ("", 0)
    return _Grouped(np.diff(starts), np.diff(running_bytes[starts]), str(user), count)


def _why_so_large(grouped: list[_Grouped], most_events: int, settings: SequenceSettings) -> str:
    counts = collections.Counter[str]()
    for each in grouped:
        counts[each.busiest_user] += each.busiest_events
    user, count = counts.most_common(1)[0]
    if 2 * count < most_events:
        return f"The largest partition of users has {most_events:,} events, which are sorted together."
    return (
        f"A user's events are sorted together, and the {settings.user} {user[:40]!r} has at least {count:,}. If that "
        "is a robot, or stands for unknown users, leave it out with `where` in the schema."
    )
