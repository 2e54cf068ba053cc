"""Which columns describe the item, and so go with it into a negative sample. All others stay with the user and moment.

Either mistake gives the label away: a user's country that is not the user's, or a category that is not the item's.
A column describes the item if different users' events of one item nearly always agree in it. Each partition of users
is a sample of the log, and its evidence is added up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hotset.pipeline.events.settings import SequenceSettings

_EXCEPTIONS = 0.1
"""An item's events may differ this often, against how often any two events do."""
_LEAST_EVIDENCE = 3
"""How many pairs of an item's events would have differed by chance, before it counts that they do not."""


@dataclass(frozen=True)
class Agreement:
    """Of the `groups` that have a pair of events: the sum of their shares of pairs that `differ`, and all `pairs`."""

    groups: int
    differ: float
    pairs: int

    @classmethod
    def total(cls, parts: Sequence["Agreement"]) -> "Agreement":
        return cls(sum(p.groups for p in parts), sum(p.differ for p in parts), sum(p.pairs for p in parts))

    @property
    def share(self) -> float:
        """Each group counts alike, so that one popular item's exceptions stay a few."""
        return self.differ / self.groups if self.groups else 1.0


@dataclass(frozen=True)
class Evidence:
    """How one column's values agree within an item, within a user, and among all events."""

    by_item: Agreement
    by_user: Agreement
    overall: Agreement


def gather_evidence(events: pl.DataFrame, settings: SequenceSettings) -> list[list[Evidence]]:
    """For each of the `candidates`: of its values where it has any, and of whether it has one."""
    pairs = events.select(settings.user, settings.item, *settings.candidates).drop_nulls(settings.item)
    # A user who comes back to an item shows nothing of whether a value is the item's or the user's.
    pairs = pairs.unique([settings.user, settings.item], keep="first", maintain_order=True)
    return [
        [_evidence(pairs, settings, value) for value in (pl.col(name), pl.col(name).is_null())]
        for name in settings.candidates
    ]


def item_columns(evidence: Sequence[list[list[Evidence]]], settings: SequenceSettings) -> list[str]:
    """The item and what describes it, from each partition's evidence."""
    describing = {settings.item}
    for number, name in enumerate(settings.candidates):
        for kind in range(2):
            own = [partition[number][kind] for partition in evidence]
            by_item = Agreement.total([each.by_item for each in own])
            by_user = Agreement.total([each.by_user for each in own])
            chance = Agreement.total([each.overall for each in own])
            if chance.groups and by_item.pairs * chance.share >= _LEAST_EVIDENCE:
                if by_item.share <= min(_EXCEPTIONS * chance.share, by_user.share):
                    describing.add(name)
                break
    return [column.name for column in settings.columns if column.name in describing]


def _evidence(pairs: pl.DataFrame, settings: SequenceSettings, value: pl.Expr) -> Evidence:
    frame = pairs.select(user=settings.user, item=settings.item, value=value, all=0).drop_nulls("value")
    return Evidence(*(_agreement(frame, group) for group in ("item", "user", "all")))


def _agreement(frame: pl.DataFrame, group: str) -> Agreement:
    counts = frame.group_by(group, "value").agg(count=pl.len().cast(pl.Int64))
    count = pl.col("count")
    groups = (
        counts.group_by(group).agg(events=count.sum(), alike=(count * (count - 1)).sum()).filter(pl.col("events") > 1)
    )
    events = groups["events"].to_numpy()
    shares = 1 - groups["alike"].to_numpy() / (events * (events - 1))
    return Agreement(len(events), float(np.sort(shares).sum()), int((events - 1).sum()))  # sorted, to round alike
