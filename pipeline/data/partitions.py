"""Partitions: a range of one band's hash buckets, small enough for one task, and how they talk to chunks.

A partition gathers its entries from every chunk, and *links* each to one of its distinct values. Whatever it
then learns about a value (a count, an id), it sends back along the links as a *reply* for every entry.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime.spill import Spill, Spills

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

    def span(self, spill: Spill) -> tuple[int, int]:
        """Which of a chunk's entries for the band are this partition's."""
        starts = spill.read(f"starts{self.band}", self.first_bucket, self.end_bucket + 1, widen=False)
        return int(starts[0]), int(starts[-1])


@dataclass(frozen=True)
class KnownPart:
    """A part of a finished vocabulary, in a spill like a chunk's."""

    location: str
    band: int
    entries: int
    text_bytes: int


@dataclass(frozen=True)
class Known:
    """The values of a finished vocabulary, for partitions to gather."""

    id_space: str
    spills: Spills
    parts: tuple[KnownPart, ...]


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
class Exchange:
    """A log's chunks, and the partitions that they talk to."""

    log: ParsedLog
    partitions: tuple[Partition, ...]

    @property
    def weights(self) -> list[int]:
        return [partition.entries for partition in self.partitions]

    def replies(self, spills: Spills, chunk: int, missing: values.Values) -> list[values.Values]:
        """For each band, what the partitions answered for each of a chunk's codes. `missing` is for code 0.

        In a partition's spill, `reply[bounds[n] : bounds[n + 1]]` is for chunk n.
        """
        parts = [[np.array([missing])] for _ in self.log.bands]
        for partition in self.partitions:
            with spills.open(partition.index) as spill:
                start, stop = spill.read("bounds", chunk, chunk + 2, widen=False).tolist()
                parts[partition.band].append(spill.read("reply", start, stop, widen=False))
        return [np.concatenate(answers, dtype=missing.dtype, casting="unsafe") for answers in parts]
