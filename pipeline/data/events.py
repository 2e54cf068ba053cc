"""Events: what each column of a log of events becomes in its samples, and the partitions that hold whole users.

A user's events go by time, and ties by their order in the log. Each but the first is the target of a sample: the last
in `test`, the one before in `validation`, and the rest in `train`.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hotset.pipeline.data.frames import gather_frame
from hotset.pipeline.runtime.spill import Spills
from hotset.pipeline.settings import check_at_least
from hotset.schemas import layout
from hotset.schemas.errors import SettingsError
from hotset.schemas.logs import MAX_LENGTH, LogColumn, LogSchema

NO_SPLIT = len(layout.SPLITS)
"""The split of a user's first event, which is no target."""

_TYPES = {"integer": pl.Int64(), "float": pl.Float64(), "timestamp": pl.Datetime("us", "UTC")}


@dataclass(frozen=True, kw_only=True)
class SequenceSettings:
    """`user`, `item` and `time` name columns of `schema`, which is that of the events."""

    schema: LogSchema
    user: str
    item: str
    time: str
    length: int
    seed: int

    def __post_init__(self) -> None:
        check_at_least("--length", self.length, 1)
        check_at_least("--seed", self.seed, 0)
        if self.length > MAX_LENGTH:
            raise SettingsError(f"--length is {self.length:,}, and the limit is {MAX_LENGTH:,}.")
        for column in self.schema.columns:
            _refuse_uncarried(column)
        self._expect("user", ("categorical", "keep"), ("integer", "hex", "string"))
        self._expect("item", ("categorical",), ("integer", "hex", "string"))
        self._expect("time", ("keep",), ("timestamp", "integer", "float"))
        if len({self.user, self.item, self.time}) < 3:
            raise SettingsError("--user, --item and --time must name three different columns.")
        self._check_histories()

    @functools.cached_property
    def columns(self) -> list[LogColumn]:
        return [column for column in self.schema.columns if column.role != "ignore"]

    @functools.cached_property
    def target(self) -> list[str]:
        """The columns that travel with the item, so that a false twin has another sample's values in them."""
        return [c.name for c in self.columns if c.role in ("categorical", "dense") and c.name != self.user]

    @functools.cached_property
    def histories(self) -> dict[str, LogColumn]:
        """The list of each categorical column that travels with the item, by that column's name."""
        return {
            c.name: replace(_as_written(c), name=f"{c.name}_history", table=c.table_name, max_length=self.length)
            for c in self.schema.categorical
            if c.name != self.user
        }

    @property
    def reading_schema(self) -> LogSchema:
        """The events' schema as it is parsed. Dense columns are kept, so that they stay raw until `preprocess`."""
        columns = [replace(c, role="keep", transform=None) if c.role == "dense" else c for c in self.schema.columns]
        needed = (self.user, self.time)
        return replace(self.schema, columns=tuple(replace(c, required=c.required or c.name in needed) for c in columns))

    @property
    def sample_schema(self) -> LogSchema:
        features = [_as_written(column) for column in self.columns if column.role != "keep"]
        kept = [_as_written(column) for column in self.columns if column.role == "keep"]
        return LogSchema((LogColumn(layout.LABEL, "label"), *features, *self.histories.values(), *kept))

    @property
    def event_types(self) -> pl.Schema:
        return pl.Schema(
            {layout.ROW: pl.Int64()} | {c.name: _TYPES.get(str(c.type), pl.String()) for c in self.columns}
        )

    def _expect(self, option: str, roles: tuple[str, ...], types: tuple[str, ...]) -> None:
        name = getattr(self, option)
        column = next((column for column in self.schema.columns if column.name == name), None)
        if column is None:
            known = ", ".join(column.name for column in self.schema.columns)
            raise SettingsError(f"--{option} is {name!r}, which is no column of the schema. It has {known}.")
        if column.role not in roles or column.type not in types:
            raise SettingsError(
                f"--{option} {name} needs a column with the role {' or '.join(map(repr, roles))} and the type "
                f"{' or '.join(map(repr, types))}. The schema gives it the role {column.role!r}"
                + (f" and the type {column.type!r}." if column.type else ".")
            )

    def _check_histories(self) -> None:
        taken = {column.name.lower() for column in self.columns}
        try:
            for name, history in self.histories.items():
                if history.name.lower() in taken:
                    raise SettingsError(
                        f"The history of {name} is written as {history.name}, and the schema has a column of that "
                        "name. Rename that column, and list its old name in `aliases`."
                    )
            _ = self.sample_schema, self.reading_schema
        except ValueError as error:
            raise SettingsError(f"With --length {self.length:,}, no schema can hold the samples: {error}.") from error


def _refuse_uncarried(column: LogColumn) -> None:
    if column.role == "label":
        cause = "is a label, and a sample's label is whether its target came next"
    elif column.is_list:
        cause = "is a list, and a history cannot hold lists"
    else:
        return
    raise SettingsError(f'The column {column.name} of the events {cause}. To leave it out, give it the role "ignore".')


def _as_written(column: LogColumn) -> LogColumn:
    """Without what tells how the events' log spells or computes it."""
    return LogColumn(column.name, column.role, column.type, column.transform, column.digits, table=column.table)


@dataclass(frozen=True)
class Timelines:
    """A partition's events, by user and then in order. For each, how many its user had `before`, and its split."""

    events: pl.DataFrame
    before: NDArray[np.int64]
    splits: NDArray[np.int64]


@dataclass(frozen=True)
class Users:
    """All events, as spilled by `chunks` tasks. A partition is a range of the hash buckets of their users.

    The partitions depend on the events alone, since each becomes a file of each split.
    """

    settings: SequenceSettings
    spills: Spills
    chunks: int
    partitions: list[range]
    partition_events: list[int]

    def timelines(self, partition: int) -> Timelines:
        user = self.settings.user
        events = gather_frame(self.spills, range(self.chunks), self.partitions[partition], self.settings.event_types)
        events = events.sort(user, self.settings.time, layout.ROW)
        counts = events[user].rle().struct.field("len").cast(pl.Int64).to_numpy()
        before = np.arange(events.height) - np.repeat(np.cumsum(counts) - counts, counts)
        after = np.repeat(counts, counts) - before - 1
        return Timelines(events, before, np.where(before > 0, np.maximum(len(layout.SPLITS) - 1 - after, 0), NO_SPLIT))


@dataclass(frozen=True)
class Twins:
    """The false twins' targets. For each split, `decks` has the tasks that spilled them, grouped by partition.

    A split of a single sample has no other to take a target from. It has no deck, and is left out.
    """

    spills: Spills
    decks: dict[str, list[int]]
    true_samples: dict[str, int]

    def targets(self, split: str, partition: int, settings: SequenceSettings) -> pl.DataFrame:
        """In the order of the true samples in the partition's timelines."""
        types = twin_types(settings)
        found = gather_frame(self.spills, self.decks[split], range(partition, partition + 1), types)
        return found.sort(layout.ROW).drop(layout.ROW)


def twin_types(settings: SequenceSettings) -> pl.Schema:
    """A target, and in `row` the place in its partition's timelines of the sample that it is for."""
    return pl.Schema({name: settings.event_types[name] for name in (layout.ROW, *settings.target)})
