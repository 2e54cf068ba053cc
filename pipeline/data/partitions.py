"""Partitions: a range of one table's hash buckets, small enough for one task, and how they talk to chunks.

A partition gathers its entries from every chunk, and *links* each to one of its distinct values. Whatever it
then learns about a value (a count, an id), it sends back along the links as a *reply* for every entry.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.runtime.spill import Spill, Spills

UNLINKED = -1
"""The link of an entry whose value was left out."""


@dataclass(frozen=True)
class Partition:
    index: int
    table: int
    first_bucket: int
    end_bucket: int
    entries: int

    def span(self, spill: Spill) -> tuple[int, int]:
        """Which of a chunk's entries for the table are this partition's."""
        starts = spill.read(f"starts{self.table}", self.first_bucket, self.end_bucket + 1)
        return int(starts[0]), int(starts[-1])


def plan_partitions(chunks: Sequence[Chunk], most_entries: int) -> tuple[Partition, ...]:
    entries = np.sum([chunk.entries for chunk in chunks], axis=0).tolist()
    text_bytes = np.sum([chunk.text_bytes for chunk in chunks], axis=0).tolist()
    partitions: list[Partition] = []
    for table, (size, text) in enumerate(zip(entries, text_bytes, strict=True)):
        count = min(values.weight(size, text) // most_entries + 1, values.BUCKETS)
        for first, end in itertools.pairwise(values.BUCKETS * n // count for n in range(count + 1)):
            partitions.append(Partition(len(partitions), table, first, end, size // count))
    return tuple(partitions)


def along_links(answers: values.Values, links: NDArray[np.int32], unlinked: int) -> values.Values:
    """An answer for each entry, given one for each value."""
    return np.append(answers, answers.dtype.type(unlinked)).take(links)


@dataclass(frozen=True)
class Exchange:
    """A log's chunks, and the partitions that they talk to."""

    log: ParsedLog
    partitions: tuple[Partition, ...]

    @property
    def weights(self) -> list[int]:
        return [partition.entries for partition in self.partitions]

    def replies(self, spills: Spills, chunk: int, missing: values.Values) -> list[values.Values]:
        """For each table, what the partitions answered for each of a chunk's codes. `missing` is for code 0.

        In a partition's spill, `reply[bounds[n] : bounds[n + 1]]` is for chunk n.
        """
        parts = [[np.array([missing])] for _ in self.log.schema.tables]
        for partition in self.partitions:
            with spills.open(partition.index) as spill:
                parts[partition.table].append(spill.read("reply", *spill.read("bounds", chunk, chunk + 2)))
        return [np.concatenate(answers, dtype=missing.dtype) for answers in parts]
