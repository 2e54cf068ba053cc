"""Each target's split: by its time, so that nothing is trained on the future, or by its place among its user's."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks import selection
from hotset.pipeline.events.timelines import Timelines, Users
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Array, Spills
from hotset.schemas import layout
from hotset.schemas.errors import InputError

NO_SPLIT = len(layout.SPLITS)
"""The split of an event that is no target."""


@dataclass(frozen=True)
class TargetTimes:
    times: Array


@dataclass(frozen=True)
class Holdout:
    """`starts` has the times at which the validation and the test split start. By user, it is None."""

    starts: tuple[int, ...] | None

    def splits(self, timelines: Timelines) -> NDArray[np.int64]:
        """For each event, an index of `layout.SPLITS`, or NO_SPLIT."""
        if self.starts is None:
            splits = np.maximum(NO_SPLIT - 1 - timelines.after, 0)
        else:
            splits = np.searchsorted(np.array(self.starts, np.int64), timelines.times, side="right")
        return np.where(timelines.before > 0, splits, NO_SPLIT)


def hold_out(build: Build, users: Users, target_times: Spills[TargetTimes], targets: int) -> Holdout:
    """All targets of one time go to one split, so the shares are as near to the one asked for as those allow."""
    settings = users.settings
    if settings.holdout_by == "user":
        return Holdout(None)
    held = math.floor(targets * Fraction(settings.holdout) + Fraction(1, 2))
    times = selection.Numbers(partial(_times_of, target_times))
    starts: list[int] = []
    taken = 0
    for split, wanted in (("validation", targets - held), ("test", targets - held + held // 2)) if held else ():
        place = min(max(wanted, taken), targets - 1)
        found = selection.select(build, f"{split} time", times, range(len(users.partitions)), place)
        cuts = {found.below: found.number, found.below + found.equal: found.number + 1}
        if within := [before for before in cuts if taken < before < targets]:
            taken = min(within, key=lambda before: abs(before - wanted))
            starts.append(cuts[taken])
        elif starts:
            starts.append(starts[0])
        else:
            raise InputError(
                f"All {targets:,} targets have the same {settings.time}, so none is later than another. Give "
                "--holdout-by user, or --holdout 0."
            )
    return Holdout(tuple(starts))


def _times_of(target_times: Spills[TargetTimes], partition: int) -> NDArray[np.int64]:
    with target_times.open(partition) as targets:
        times: NDArray[np.int64] = targets.times[:]
    return times
