"""The columns that a model reads, and the one shape that each sample's lookups take.

A sample has a place for each id column, and then `max_length` places for each list, whose entries come first:

    user  item | seen, with max_length 4
    7     3    | 5  9  .  .                 a dot is padding
"""

from dataclasses import dataclass

from hotset.schemas import Manifest, layout


@dataclass(frozen=True)
class ListColumn:
    table: str
    max_length: int


@dataclass(frozen=True)
class Columns:
    dense: list[str]
    ids: dict[str, str]
    """Each single-valued column's table."""
    lists: dict[str, ListColumn]
    labels: list[str]
    """A model has an output for each. Unlabelled samples have room for one."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Columns":
        ids = [column for column in manifest.columns if column.role == "id"]
        lists = [column for column in manifest.columns if column.role == "list"]
        return cls(
            dense=manifest.dense_columns,
            ids={column.name: str(column.table) for column in ids},
            lists={column.name: ListColumn(str(column.table), column.max_length or 0) for column in lists},
            labels=manifest.label_columns or [layout.LABEL],
        )

    @property
    def tables(self) -> dict[str, str]:
        """Each id and list column's table."""
        return {**self.ids, **{name: column.table for name, column in self.lists.items()}}

    @property
    def sizes(self) -> list[int]:
        """How many places each of those columns has."""
        return [1] * len(self.ids) + self.max_lengths

    @property
    def max_lengths(self) -> list[int]:
        return [column.max_length for column in self.lists.values()]

    @property
    def places(self) -> int:
        return sum(self.sizes)

    def samples_within(self, samples: int, places_each: int) -> int:
        """Fewer samples where each has more than `places_each`, so that long lists take no more memory."""
        return max(min(samples, samples * places_each // self.places), 1)
