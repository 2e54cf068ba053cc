"""Negatives: each true sample gets the item of another sample of its split, and never its own.

A sample's *key* is a seeded hash of its line. The key sends it to a *deck*, which is thus a random part of the whole
split. A deck is sorted by key, and each sample takes the item of the next. One that draws its own item swaps with
another. So each item is a negative as often as it is true, and says nothing of the label.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.events.holdout import NO_SPLIT, Holdout
from hotset.pipeline.events.timelines import Users
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.frames import Frame, cut_evenly, gather_frame, group_bytes, random_keys, size_of
from hotset.pipeline.runtime.spill import Spills
from hotset.schemas import layout

DECK_BYTES = 16 << 20
"""It shapes the result, so it is no part of the geometry."""

# No column of a schema can have a slash in its name.
_KEY = "/key"
_PARTITION = "/partition"


@dataclass(frozen=True)
class Negatives:
    """By split: the `decks` that spilled its false items by partition, its `pairs`, and the targets `left_out`."""

    spills: Spills[Frame]
    types: pl.Schema
    decks: dict[str, list[int]]
    pairs: dict[str, int]
    left_out: dict[str, int]

    def of(self, split: str, partition: int) -> pl.DataFrame:
        """The item's columns, and in `row` the place of the true target in the partition's timelines."""
        locations = map(self.spills.location, self.decks[split])
        return gather_frame(locations, range(partition, partition + 1), self.types).sort(layout.ROW)


@dataclass(frozen=True)
class _Shuffle:
    users: Users
    holdout: Holdout
    types: pl.Schema
    drawn: Spills[Frame]
    dealt: Spills[Frame]


@dataclass(frozen=True)
class _Drawn:
    """A partition's `samples` and their items' `bytes`, by split and then by the bucket of their keys."""

    samples: NDArray[np.int64]
    bytes: NDArray[np.int64]


def draw_negatives(build: Build, users: Users, holdout: Holdout, item_columns: list[str]) -> Negatives:
    types = pl.Schema({name: users.settings.event_types[name] for name in (layout.ROW, *item_columns)})
    shuffle = _Shuffle(users, holdout, types, build.spills("order", Frame), build.spills("shuffle", Frame))
    partitions = range(len(users.partitions))
    drawn = build.map("order", partial(_draw, shuffle), partitions, weights=users.partition_events, unit="events")
    samples = np.sum([each.samples for each in drawn], axis=0)
    sizes = np.sum([each.bytes for each in drawn], axis=0)

    decks: list[range] = []
    decks_of_split = {}
    for index, split in enumerate(layout.SPLITS):
        first = index * values.BUCKETS
        own = sizes[first : first + values.BUCKETS]
        buckets = cut_evenly(own, DECK_BYTES) if own.any() else []
        decks_of_split[split] = list(range(len(decks), len(decks) + len(buckets)))
        decks += [range(first + deck.start, first + deck.stop) for deck in buckets]

    targets = size_of(decks, samples)
    dealt = build.map("shuffle", partial(_deal, shuffle, decks), range(len(decks)), weights=targets, unit="samples")
    build.discard(shuffle.drawn)
    pairs = {split: sum(dealt[deck] for deck in own) for split, own in decks_of_split.items()}
    left_out = {split: sum(targets[deck] for deck in own) - pairs[split] for split, own in decks_of_split.items()}
    return Negatives(shuffle.dealt, types, decks_of_split, pairs, left_out)


def _draw(shuffle: _Shuffle, partition: int) -> _Drawn:
    timelines = shuffle.users.timelines(partition)
    splits = shuffle.holdout.splits(timelines)
    places = np.flatnonzero(splits != NO_SPLIT)
    keys = random_keys(timelines.events[layout.ROW].to_numpy()[places], "negatives", shuffle.users.settings.seed)
    groups = splits[places] * values.BUCKETS + (keys % values.BUCKETS).astype(np.int64)
    order, starts = values.group_by(groups, NO_SPLIT * values.BUCKETS)
    items = timelines.events.select(shuffle.types.names()).drop(layout.ROW)[places[order]]
    addresses = {_KEY: keys[order], _PARTITION: np.full(len(places), partition), layout.ROW: places[order]}
    drawn = pl.DataFrame(addresses).hstack(items)
    shuffle.drawn.write(partition, Frame.of(drawn, starts))
    return _Drawn(np.diff(starts), group_bytes(drawn, starts))


def _deal(shuffle: _Shuffle, decks: list[range], index: int) -> int:
    """Returns how many of the deck's samples get a negative."""
    partitions = len(shuffle.users.partitions)
    types = pl.Schema({_KEY: pl.UInt64(), _PARTITION: pl.Int64()} | shuffle.types)
    deck = gather_frame(map(shuffle.drawn.location, range(partitions)), decks[index], types).sort(_KEY)
    items = deck[shuffle.users.settings.item].rank("dense").fill_null(0).cast(pl.Int64).to_numpy()

    # An item that is more than half of a deck has too few others to be paired with.
    counts = np.bincount(items)
    surplus = np.flatnonzero(items == counts.argmax())[: max(2 * counts.max() - len(items), 0)]
    kept = np.delete(np.arange(len(items)), surplus)
    givers = np.roll(np.arange(len(kept)), -1)
    partners = random_keys(deck[_KEY].to_numpy()[kept].view(np.int64), "swaps", 0).argsort()
    _swap_own_items(items[kept], givers, partners)

    dealt = deck.select(layout.ROW)[kept].hstack(deck.drop(_KEY, _PARTITION, layout.ROW)[kept[givers]])
    order, starts = values.group_by(deck[_PARTITION].to_numpy()[kept], partitions)
    shuffle.dealt.write(index, Frame.of(dealt[order], starts))
    return dealt.height


@kernel
def _swap_own_items(items: NDArray[np.int64], givers: NDArray[np.intp], partners: NDArray[np.intp]) -> None:
    """No item may be more than half of all. Then a sample that drew its own has a partner with neither of the two."""
    turn = 0
    for sample, item in enumerate(items):
        while items[givers[sample]] == item:
            partner = partners[turn]
            turn = (turn + 1) % len(partners)
            if items[partner] != item and items[givers[partner]] != item:
                givers[sample], givers[partner] = givers[partner], givers[sample]
