"""Shuffle: each true sample gets, for its false twin, the target of another sample of its split.

A sample's *key* is a seeded hash of its line. The key sends it to a *deck*, which is thus a random part of the whole
split. A deck is sorted by key, and each sample takes the target of the next, the last that of the first. So every
target is used once, and none for its own sample.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.events import NO_SPLIT, Twins, Users, twin_types
from hotset.pipeline.data.frames import cut_evenly, gather_frame, random_keys, row_bytes, size_of, spill_frame
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spills
from hotset.schemas import layout
from hotset.schemas.errors import InputError

DECK_BYTES = 16 << 20
"""It shapes the result, so it is no part of the geometry."""

# No column of a schema can have a slash in its name.
_KEY = "/key"
_PARTITION = "/partition"


@dataclass(frozen=True)
class _Drawn:
    """A partition's `samples` and their targets' `bytes`, by split and then by the bucket of their keys."""

    samples: NDArray[np.int64]
    bytes: NDArray[np.int64]


def shuffle(build: Build, users: Users) -> Twins:
    drawn_spills = build.spills("order")
    partitions = range(len(users.partitions))
    drawn = build.map("order", _draw, (users, drawn_spills), partitions, weights=users.partition_events, unit="events")
    samples = np.sum([each.samples for each in drawn], axis=0)
    sizes = np.sum([each.bytes for each in drawn], axis=0)

    decks: list[range] = []
    decks_of_split = {}
    true_samples = {}
    for index, split in enumerate(layout.SPLITS):
        first = index * values.BUCKETS
        own = slice(first, first + values.BUCKETS)
        true_samples[split] = int(samples[own].sum())
        buckets = cut_evenly(sizes[own], DECK_BYTES) if true_samples[split] > 1 else []
        decks_of_split[split] = list(range(len(decks), len(decks) + len(buckets)))
        decks += [range(first + deck.start, first + deck.stop) for deck in buckets]
    _screen(build, true_samples, users)

    spills = build.spills("shuffle")
    context = (users, drawn_spills, spills)
    build.map("shuffle", _deal, context, list(enumerate(decks)), weights=size_of(decks, samples), unit="samples")
    build.discard(drawn_spills)
    return Twins(spills, decks_of_split, true_samples)


def _draw(context: tuple[Users, Spills], partition: int) -> _Drawn:
    users, spills = context
    timelines = users.timelines(partition)
    places = np.flatnonzero(timelines.splits != NO_SPLIT)
    keys = random_keys(timelines.events[layout.ROW].to_numpy()[places], "twins", users.settings.seed)
    groups = timelines.splits[places] * values.BUCKETS + (keys % values.BUCKETS).astype(np.int64)
    order, starts = values.group_by(groups, NO_SPLIT * values.BUCKETS)
    targets = timelines.events.select(users.settings.target)[places[order]]
    addresses = {_KEY: keys[order], _PARTITION: np.full(len(places), partition), layout.ROW: places[order]}
    drawn = pl.DataFrame(addresses).hstack(targets)
    spill_frame(spills, partition, drawn, starts)
    running_bytes = np.concatenate([[0], np.cumsum(row_bytes(drawn))])
    return _Drawn(np.diff(starts), np.diff(running_bytes[starts]))


def _deal(context: tuple[Users, Spills, Spills], task: tuple[int, range]) -> int:
    users, drawn_spills, spills = context
    index, buckets = task
    types = pl.Schema({_KEY: pl.UInt64(), _PARTITION: pl.Int64()} | twin_types(users.settings))
    deck = gather_frame(drawn_spills, range(len(users.partitions)), buckets, types).sort(_KEY)
    targets = deck.select(users.settings.target)
    dealt = deck.select(layout.ROW).hstack(pl.concat([targets[1:], targets[:1]]))
    order, starts = values.group_by(deck[_PARTITION].to_numpy(), len(users.partitions))
    spill_frame(spills, index, dealt[order], starts)
    return deck.height


def _screen(build: Build, true_samples: dict[str, int], users: Users) -> None:
    if true_samples["train"] < 2:
        raise InputError(
            f"The {sum(users.partition_events):,} events give {'only one' if true_samples['train'] else 'no'} target "
            "to train on. A user's first event is no target and the last two are held out, so it takes users with "
            f"four or more. Is --user {users.settings.user} the right column?"
        )
    for split, count in true_samples.items():
        if count == 1:
            build.progress.warn(
                f"Warning: the {split} split is left empty. It has one target, and no other for its false twin."
            )
