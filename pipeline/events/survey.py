"""One pass over the timelines, which takes what `holdout` and `attributes` need of them."""

from dataclasses import dataclass
from functools import partial

from hotset.pipeline.events.attributes import Evidence, gather_evidence, item_columns
from hotset.pipeline.events.holdout import Holdout, TargetTimes, hold_out
from hotset.pipeline.events.timelines import Users
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spills


@dataclass(frozen=True)
class _Surveyed:
    targets: int
    evidence: list[list[Evidence]]


def survey(build: Build, users: Users) -> tuple[Holdout, list[str]]:
    """The splits, and the columns that go with an item."""
    times = build.spills("survey", TargetTimes)
    partitions = range(len(users.partitions))
    survey_partition = partial(_survey, users, times)
    found = build.map("survey", survey_partition, partitions, weights=users.partition_events, unit="events")
    holdout = hold_out(build, users, times, sum(each.targets for each in found))
    return holdout, item_columns([each.evidence for each in found], users.settings)


def _survey(users: Users, spills: Spills[TargetTimes], partition: int) -> _Surveyed:
    timelines = users.timelines(partition)
    times = timelines.times[timelines.before > 0]
    spills.write(partition, TargetTimes(times))
    return _Surveyed(len(times), gather_evidence(timelines.events, users.settings))
