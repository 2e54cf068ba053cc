"""How many samples a join found a row for, as the report keeps it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JoinMatches:
    """`rows` are the side table's. `matched` has the share of each split that has samples."""

    name: str
    rows: int
    matched: dict[str, float]
