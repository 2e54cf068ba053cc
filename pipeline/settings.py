"""The settings that shape a dataset. They are checked against each other, fingerprinted, and kept in the manifest."""

import hashlib
import json
import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hotset.schemas import layout, records
from hotset.schemas.digests import stable_text
from hotset.schemas.errors import DatasetError, SettingsError
from hotset.schemas.logs import LogSchema
from hotset.schemas.manifest import Manifest

DEFAULT_BUDGET = "256MiB"
DEFAULT_HOLDOUT = "1/7"

READING_VERSION = 2
"""It goes up whenever the same inputs and settings may give another result than before."""


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    """`holdout` is a share of the lines, as a fraction. `hot_budget` is None where `target_hot_share` sets it.

    `selection` is checked where its policy is looked up. A `frozen` vocabulary was not counted on the training split,
    which `apply` made. `reading_version` is that of the run that made the vocabulary.
    A new field needs a default that means what was done without it: stored datasets then stay up to date.
    """

    schema: LogSchema
    hot_budget: str | None
    target_hot_share: float | None
    embedding_dim: int
    selection: str
    holdout: str
    min_count: int
    max_table_rows: int | None
    on_bad_row: str
    pad_short_rows: bool
    seed: int
    holdout_by: str = "tail"
    frozen: bool = False
    reading_version: int = 1

    def __post_init__(self) -> None:
        self._check_holdout_by()
        if self.target_hot_share is None:
            self.check_budget(total_rows=1 << 62)
        elif self.hot_budget is not None:
            raise SettingsError("Give --hot-budget or --target-hot-share, not both.")
        elif not 0 < self.target_hot_share <= 1:
            raise SettingsError(f"--target-hot-share is a share above 0 and up to 1, not {self.target_hot_share}.")

    def _check_holdout_by(self) -> None:
        names = [column.name for column in self.schema.columns if column.role == "keep" and column.type != "string"]
        if self.holdout_by not in ("tail", "random", *names):
            found = f"The schema has {', '.join(names)}." if names else 'The schema has none: add `role = "keep"`.'
            raise SettingsError(
                f"--holdout-by is tail, random, or a kept column of numbers or timestamps, not {self.holdout_by!r}. "
                f"{found}"
            )

    @classmethod
    def of(cls, manifest: Manifest, dataset: str) -> "DatasetSettings":
        try:
            return records.restore(cls, manifest.settings, "settings")
        except (ValueError, SettingsError) as error:
            raise DatasetError(f"{dataset}/{layout.MANIFEST} is damaged: {error}") from error

    def as_json(self) -> Any:
        """For the manifest, which is part of the fingerprint of what `rebudget` and `apply` make from it."""
        return json.loads(stable_text(self))

    @property
    def features(self) -> tuple[str, ...]:
        """What the manifest `requires`."""
        return (*self.schema.features, *(["scattered_splits"] if self.is_scattered else []))

    @property
    def is_scattered(self) -> bool:
        return self.holdout_by != "tail" and self.holdout != "0"

    @property
    def row_bytes(self) -> int:
        return 4 * self.embedding_dim

    @property
    def reserved_rows(self) -> int:
        return layout.RESERVED_ROWS * len(self.schema.tables)

    def check_budget(self, total_rows: int) -> None:
        if self.target_hot_share is None:
            self.budget_rows(total_rows)

    def budget_rows(self, total_rows: int) -> int:
        """How many rows `hot_budget` holds, which may be more than there are."""
        budget = self.hot_budget or ""
        if budget.strip().endswith("%"):
            share = parse_share(budget)
            if share is None or not 0 < share <= 1:
                raise SettingsError(f"--hot-budget {budget}: a share must be above 0% and at most 100%.")
            rows = math.floor(share * total_rows)
        else:
            rows = parse_size("--hot-budget", budget, "256MiB, or a share such as 6.8%") // self.row_bytes
        if rows < self.reserved_rows:
            raise SettingsError(
                f"--hot-budget {budget} holds {rows:,} rows, and the {self.reserved_rows:,} reserved rows are "
                f"always hot. Give at least {self.reserved_rows * self.row_bytes}B."
            )
        return rows


def parse_size(option: str, size: str | int, example: str = "4GiB") -> int:
    from dask.utils import parse_bytes  # here, so that `hotset --help` does not wait for Dask

    match = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?(b|[kmgt]i?b?)", str(size).strip().lower())
    if not match:
        raise SettingsError(f"{option} {size}: expected a size such as {example}.")
    # Dask reads only the unit: it would take the number as a float, by which 4.1MB is a byte short.
    unit: int = parse_bytes(match[3] or "b")
    return math.floor(Fraction(match[1] or match[2]) * unit)


def parse_share(share: object) -> Fraction | None:
    """0.1, 1/7 or 10% as a fraction, or None if it is no number."""
    text = str(share).strip()
    try:
        return Fraction(text[:-1]) / 100 if text.endswith("%") else Fraction(text)
    except (ValueError, ZeroDivisionError):
        return None


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(stable_text([layout.FORMAT_VERSION, *facts]).encode()).hexdigest()[:32]


def identity_of(*facts: object) -> str:
    """The fingerprint that a result keeps, by which a second run knows that it is up to date."""
    return f"{READING_VERSION}-{fingerprint(*facts)}"


def is_from_earlier_version(identity: str) -> bool:
    return not identity.startswith(f"{READING_VERSION}-")
