"""What one file must hold: the schema's columns, less those that are computed or stand in its folders' names."""

import functools
import urllib.parse
from dataclasses import dataclass

from hotset.pipeline.logs.rules import rules_of
from hotset.schemas.logs import LogColumn, LogSchema

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_values(name: str) -> dict[str, str]:
    """What the folders named `key=value` on the way to a file say, as Hive and Spark write them."""
    folders = (folder.partition("=") for folder in name.replace("::", "/").split("/")[:-1])
    return {
        urllib.parse.unquote(key): "" if value == _HIVE_NULL else urllib.parse.unquote(value)
        for key, equals, value in folders
        if key and equals
    }


@dataclass(frozen=True)
class Wanted:
    """`name` is the file's, with its folders."""

    schema: LogSchema
    name: str = ""

    @functools.cached_property
    def in_folders(self) -> dict[int, str]:
        """By slot."""
        slots = self.schema.slot_of_name
        return {slots[key.lower()]: value for key, value in folder_values(self.name).items() if key.lower() in slots}

    @functools.cached_property
    def slots(self) -> tuple[int, ...]:
        """In the order of a file without a header."""
        return tuple(slot for slot, c in enumerate(self.schema.columns) if not c.sql and slot not in self.in_folders)

    @functools.cached_property
    def columns(self) -> list[LogColumn]:
        return [self.schema.columns[slot] for slot in self.slots]

    @functools.cached_property
    def label_inputs(self) -> frozenset[int]:
        return rules_of(self.schema).label_inputs

    def constants(self, slots: tuple[int, ...]) -> tuple[tuple[int, str], ...]:
        """What the folders add to a file with these slots. A file's own column comes before a folder's."""
        read = (slot for slot in self.in_folders if self.schema.columns[slot].is_read and slot not in slots)
        return tuple((slot, self.in_folders[slot]) for slot in read)

    def has_labels(self, slots: tuple[int, ...]) -> bool:
        return bool(self.schema.slots("label")) and self.label_inputs <= {*slots, *self.in_folders}

    def lacking(self, slots: tuple[int, ...]) -> list[int]:
        """The columns that a file with these slots cannot do without. An unlabelled one needs no weights either."""
        present = {*slots, *self.in_folders}
        needed = set(rules_of(self.schema).inputs)
        needed |= {slot for slot in self.slots if self.schema.columns[slot].role != "ignore"}
        if self.label_inputs and not self.label_inputs & present:
            needed -= self.label_inputs | (set(self.schema.slots("weight")) - rules_of(self.schema).inputs)
        return sorted(needed - present)
