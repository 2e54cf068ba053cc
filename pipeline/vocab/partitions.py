"""Partitions: a range of one band's hash buckets, small enough for one task, and how they talk to chunks.

A partition gathers its entries from every chunk, and *links* each to one of its distinct values. Whatever it
then learns about a value (a count, an id), it sends back along the links as a *reply* for every entry.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.chunk import Chunk, Entries, ParsedLog
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime.spill import Array, Spills, open_spill
from hotset.pipeline.vocab.extend import KnownPart

UNLINKED = -1
"""The link of an entry whose value was left out."""


@dataclass(frozen=True)
class Partition:
    index: int
    band: int
    tables: range
    first_bucket: int
    end_bucket: int
    entries: int


def plan_partitions(
    bands: Sequence[range], chunks: Sequence[Chunk], known: Sequence[KnownPart], most_entries: int
) -> tuple[Partition, ...]:
    sizes = np.zeros((2, len(bands)), np.int64)
    for chunk in chunks:
        sizes += chunk.entries, chunk.text_bytes
    for part in known:
        sizes[:, part.band] += part.entries, part.text_bytes
    partitions: list[Partition] = []
    for band, (tables, (size, text)) in enumerate(zip(bands, sizes.T.tolist(), strict=True)):
        count = min(values.weight(size, text) // most_entries + 1, values.BUCKETS)
        for first, end in itertools.pairwise(values.BUCKETS * n // count for n in range(count + 1)):
            partitions.append(Partition(len(partitions), band, tables, first, end, size // count))
    return tuple(partitions)


def sum_by_table(partitions: Sequence[Partition], amounts: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """[tables, ...]: the sums of each partition's amounts, which are [its tables, ...]."""
    totals = np.zeros((partitions[-1].tables.stop, *amounts[0].shape[1:]), np.int64)
    for partition, own in zip(partitions, amounts, strict=True):
        totals[partition.tables.start : partition.tables.stop] += own
    return totals


@dataclass
class Gathering:
    """A partition's share of the entries of finished vocabularies and of chunks, added one spill after another."""

    partition: Partition
    raw: list[values.Values] = field(default_factory=list)
    columns: list[NDArray[np.uint8]] = field(default_factory=list)

    def add(self, entries: Entries) -> slice:
        """Returns which of them are the partition's."""
        starts = entries.starts[self.partition.first_bucket : self.partition.end_bucket + 1]
        own = slice(int(starts[0]), int(starts[-1]))
        self.raw.append(entries.values[own])
        self.columns.append(entries.columns[own])
        return own

    def add_known(self, known: Sequence[KnownPart]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Returns the ids and the counts of the values that were added."""
        ids = [np.empty(0, np.int32)]
        counts = [np.empty(0, np.int64)]
        for part in known:
            if part.band == self.partition.band:
                with part.open() as entries:
                    own = self.add(entries)
                    ids.append(entries.ids[own])
                    counts.append(entries.counts[own])
        return np.concatenate(ids), np.concatenate(counts)

    def bounds(self, spills: int) -> NDArray[np.int64]:
        """Between the entries of the last so many spills."""
        return np.cumsum([0, *map(len, self.raw[len(self.raw) - spills :])])

    def link(self) -> tuple[values.Values, NDArray[np.uint8], NDArray[np.int32]]:
        """The distinct values and their columns, and each entry's index among them.

        They are in order of appearance, so the known values of one vocabulary, if added first, keep their places.
        """
        distinct, columns, codes = values.factorize_in_columns(
            values.concatenate(self.raw), np.concatenate(self.columns)
        )
        return distinct, columns, codes.view(np.int32) - 1


def along_links(answers: values.Values, links: NDArray[np.int32], unlinked: int) -> values.Values:
    """An answer for each entry, given one for each value. A link to none of those gets `unlinked`."""
    replies = np.empty(len(links), answers.dtype)
    _follow_links(answers, links, unlinked, replies)
    return replies


@kernel
def _follow_links(answers: NDArray[Any], links: NDArray[np.int32], unlinked: int, replies: NDArray[Any]) -> None:
    for entry, link in enumerate(links):
        replies[entry] = answers[np.uint32(link)] if 0 <= link < len(answers) else unlinked


@dataclass(frozen=True)
class Replies:
    """A partition's answer for each entry. Those from `bounds[n]` to `bounds[n + 1]` are for chunk n."""

    answers: Array
    bounds: Array


@dataclass(frozen=True)
class Exchange:
    """A log's chunks, and the partitions that they talk to."""

    log: ParsedLog
    partitions: tuple[Partition, ...]

    @property
    def weights(self) -> list[int]:
        return [partition.entries for partition in self.partitions]

    def replies(self, spills: Spills[Any], chunks: range, missing: values.Values) -> list[list[values.Values]]:
        """For each chunk and band, what the partitions' `Replies` say of each code. `missing` is for code 0."""
        first = np.array([missing])
        parts = [[[first] for _ in self.log.bands] for _ in chunks]
        for partition in self.partitions:
            with open_spill(spills.location(partition.index), Replies) as replies:
                bounds = replies.bounds[chunks.start : chunks.stop + 1].tolist()
                answers = replies.answers[bounds[0] : bounds[-1]]
            for own, (start, stop) in zip(parts, itertools.pairwise(bounds), strict=True):
                own[partition.band].append(answers[start - bounds[0] : stop - bounds[0]])
        return [[np.concatenate(answers) for answers in own] for own in parts]
