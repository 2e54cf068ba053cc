"""The hot set: the first rows of the order of merit. A sample is hot when none of its lookups is outside it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Calibration:
    """FAE's threshold, and the size of its hot set: about `estimate` rows, within `margin`, and exactly `exact`."""

    least_count: int
    threshold: float
    estimate: int
    margin: int
    exact: int


@dataclass(frozen=True, kw_only=True)
class HotSet:
    """The rows whose rank is below `rows` are hot. `half_rows` and `double_rows` are for other budgets.

    `curve_rows` are further sizes at which the report measures coverage.
    """

    budget_rows: int
    rows: int
    half_rows: int | None
    double_rows: int
    total_rows: int
    calibration: Calibration | None
    curve_rows: tuple[int, ...]

    @property
    def sizes(self) -> NDArray[np.int64]:
        """All those sizes, in rising order, up to every row."""
        return np.unique([*self.curve_rows, self.rows, self.half_rows or self.rows, self.double_rows, self.total_rows])
