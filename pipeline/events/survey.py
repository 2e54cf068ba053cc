"""One pass over the timelines, which takes what `holdout` and `attributes` need of them."""

from dataclasses import dataclass

from hotset.pipeline.events.attributes import Evidence, gather_evidence, item_columns
from hotset.pipeline.events.holdout import Holdout, hold_out
from hotset.pipeline.events.timelines import Users
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spills


@dataclass(frozen=True)
class _Surveyed:
    targets: int
    evidence: list[list[Evidence]]


def survey(build: Build, users: Users) -> tuple[Holdout, list[str]]:
    """The splits, and the columns that go with an item."""
    times = build.spills("survey")
    partitions = range(len(users.partitions))
    found = build.map("survey", _survey, (users, times), partitions, weights=users.partition_events, unit="events")
    holdout = hold_out(build, users, times, sum(each.targets for each in found))
    return holdout, item_columns([each.evidence for each in found], users.settings)


def _survey(context: tuple[Users, Spills], partition: int) -> _Surveyed:
    users, spills = context
    timelines = users.timelines(partition)
    times = timelines.times[timelines.before > 0]
    spills.write(partition, {"times": times})
    return _Surveyed(len(times), gather_evidence(timelines.events, users.settings))
