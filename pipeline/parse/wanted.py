"""What one file must hold: the schema's columns, less those that are computed or that its folders give."""

import functools
from dataclasses import dataclass

from hotset.pipeline.parse.form import Constant
from hotset.pipeline.parse.rules import rules_of
from hotset.schemas.logs import LogColumn, LogSchema


@dataclass(frozen=True)
class Wanted:
    """`values` has the names and values that the file's folders give."""

    schema: LogSchema
    values: tuple[tuple[str, str], ...] = ()

    @functools.cached_property
    def in_folders(self) -> dict[int, str]:
        """By slot."""
        slots = self.schema.slot_of_name
        return {slots[name.lower()]: value for name, value in self.values if name.lower() in slots}

    @functools.cached_property
    def slots(self) -> tuple[int, ...]:
        """In the order of a file without a header."""
        return tuple(slot for slot, c in enumerate(self.schema.columns) if not c.sql and slot not in self.in_folders)

    @functools.cached_property
    def columns(self) -> list[LogColumn]:
        return [self.schema.columns[slot] for slot in self.slots]

    @functools.cached_property
    def label_inputs(self) -> frozenset[int]:
        """The columns that only the label needs: a log without them is unlabelled."""
        rules = rules_of(self.schema)
        columns = self.schema.columns
        return frozenset(
            slot for slot in self.label_sources - rules.feature_inputs if columns[slot].role in ("label", "ignore")
        )

    @functools.cached_property
    def label_sources(self) -> frozenset[int]:
        """All columns that the label is made of."""
        rules = rules_of(self.schema).columns
        labels = self.schema.slots("label")
        return frozenset().union(*(rules[slot].inputs if slot in rules else {slot} for slot in labels))

    @property
    def constants(self) -> tuple[Constant, ...]:
        """They count only where a file has no value of its own."""
        return tuple(
            Constant(slot, value) for slot, value in self.in_folders.items() if self.schema.columns[slot].is_read
        )

    def has_labels(self, slots: tuple[int, ...]) -> bool:
        return bool(self.schema.slots("label")) and self.label_sources <= {*slots, *self.in_folders}

    def lacking(self, slots: tuple[int, ...]) -> list[int]:
        """The columns that a file with these slots cannot do without.

        Rows that have no outcome yet need no weight either, and no kept column, which may be an outcome too.
        """
        present = {*slots, *self.in_folders}
        rules = rules_of(self.schema)
        columns = self.schema.columns
        needed = rules.inputs | {slot for slot in self.slots if columns[slot].role != "ignore"}
        if self.label_sources - present and not self.label_inputs & present:
            in_use = rules.feature_inputs | (rules.where.inputs - self.label_sources if rules.where else set())
            spare = {slot for slot in needed if columns[slot].role in ("weight", "keep") and not columns[slot].required}
            needed -= self.label_inputs | (spare - in_use)
        return sorted(needed - present)
