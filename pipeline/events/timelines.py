"""Timelines: each user's events in order. A hash of the user sends events to partitions of whole users."""

import collections
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.chunk import ParsedLog
from hotset.pipeline.chunks.excerpts import raw_table
from hotset.pipeline.events.settings import SequenceSettings
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.frames import Frame, as_values, cut_evenly, gather_frame, group_bytes, size_of
from hotset.pipeline.runtime.spill import Spills
from hotset.schemas import layout

PARTITION_BYTES = 16 << 20
"""Of events. It shapes the files, so it is no part of the geometry."""

# What the tasks of a partition take: to sort its events and number its samples, and to write a row group.
_BYTES_PER_EVENT_BYTE = 8
_ROW_GROUP_BYTES = 128 << 20


@dataclass(frozen=True)
class Timelines:
    """A partition's events, by user, time and line. `times` are integers that sort as theirs do.

    Each event has so many of its user's `before` its time, and these end at `history_ends`. With any, it is a
    target. So many come `after` it.
    """

    events: pl.DataFrame
    times: NDArray[np.int64]
    before: NDArray[np.int64]
    history_ends: NDArray[np.int64]
    after: NDArray[np.int64]


@dataclass(frozen=True)
class Users:
    """All events, as spilled by `chunks` tasks. A partition is a range of the hash buckets of their users.

    The partitions depend on the events alone, since each becomes a file of each split.
    """

    settings: SequenceSettings
    spills: Spills[Frame]
    chunks: int
    partitions: list[range]
    partition_events: list[int]

    def timelines(self, partition: int) -> Timelines:
        user, time = self.settings.user, self.settings.time
        locations = map(self.spills.location, range(self.chunks))
        events = gather_frame(locations, self.partitions[partition], self.settings.event_types)
        events = events.sort(user, time, layout.ROW)
        times = as_values(events[time])
        times = values.sortable_bits(times) if times.dtype == np.float64 else times
        counts = events[user].rle().struct.field("len").cast(pl.Int64).to_numpy()
        places = np.arange(events.height)
        user_starts = np.repeat(np.cumsum(counts) - counts, counts)
        is_new_time = (places == user_starts) | (times != np.roll(times, 1))
        history_ends = np.maximum.accumulate(np.where(is_new_time, places, 0))
        after = user_starts + np.repeat(counts, counts) - places - 1
        return Timelines(events, times, history_ends - user_starts, history_ends, after)


@dataclass(frozen=True)
class _Grouped:
    """A chunk's `events` and their `bytes` by bucket, and the user who has the most of them."""

    events: NDArray[np.int64]
    bytes: NDArray[np.int64]
    busiest_user: str
    busiest_events: int


def group(build: Build, log: ParsedLog, settings: SequenceSettings) -> Users:
    spills = build.spills("group", Frame)
    weights = [chunk.samples for chunk in log.chunks]
    group_chunk = partial(_group_chunk, log, settings, spills)
    grouped = build.map("group", group_chunk, range(len(log.chunks)), weights=weights, unit="events")
    sizes = np.sum([each.bytes for each in grouped], axis=0)
    partitions = cut_evenly(sizes, PARTITION_BYTES)
    events = size_of(partitions, np.sum([each.events for each in grouped], axis=0))
    task_bytes = _ROW_GROUP_BYTES + _BYTES_PER_EVENT_BYTE * max(size_of(partitions, sizes))
    build.make_room(task_bytes, _why_so_large(grouped, max(events), settings))
    return Users(settings, spills, len(log.chunks), partitions, events)


def _group_chunk(log: ParsedLog, settings: SequenceSettings, spills: Spills[Frame], index: int) -> _Grouped:
    types = settings.event_types
    events = pl.DataFrame(raw_table(log, log.chunks[index])).select(types.names()).cast(types)
    users = as_values(events[settings.user])
    order, starts = values.by_bucket(users.view(np.uint64) if isinstance(users, np.ndarray) else users)
    events = events[order]
    spills.write(index, Frame.of(events, starts))
    counts = events[settings.user].alias("user").value_counts().top_k(1, by=["count", "user"])
    user, count = counts.row(0) if counts.height else ("", 0)
    return _Grouped(np.diff(starts), group_bytes(events, starts), str(user), count)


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
