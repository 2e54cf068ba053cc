"""Log schemas: the columns of a raw log, from a TOML file. docs/inputs.md describes the file."""

import collections
import dataclasses
import functools
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import layout, records, storage
from hotset.schemas.errors import SettingsError
from hotset.schemas.manifest import Column

MAX_COLUMNS = 4096

TRANSFORMS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "log1p": lambda x: np.log1p(np.maximum(x, 0)),
    "none": lambda x: x,
    "hour_of_day": lambda x: x % 100 / 24,
}

_BUILTIN = Path(__file__).parent / "builtin"
_TYPES = {"dense": ("float", "integer"), "categorical": ("string", "hex", "integer")}
_UNSAFE_NAME = re.compile(r'^$|^[. ]|[. ]$|[\x00-\x1f\x7f/\\:*?"<>|=]')


@dataclass(frozen=True)
class LogColumn:
    """`digits` is the full width of a hex value. `aliases` are other names that a header may use."""

    name: str
    role: str
    type: str | None = None
    transform: str | None = None
    digits: int = 8
    aliases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._expect("role", ("label", "dense", "categorical", "ignore"))
        if self.role == "dense" and self.type is None:
            object.__setattr__(self, "type", "float")
        self._expect("type", _TYPES.get(self.role, (None,)))
        self._expect("transform", tuple(TRANSFORMS) if self.role == "dense" else (None,))
        if not 1 <= self.digits <= 16:
            raise ValueError(f'column {self.name!r} needs 1 to 16 digits; read longer values as "string"')
        if self.role in _TYPES and self.name.lower() in (layout.ROW, layout.LABEL):
            raise ValueError(f"the column name {self.name!r} is reserved; rename it and list it in `aliases`")
        if self.role in _TYPES and (_UNSAFE_NAME.search(self.name) or len(self.name.encode()) > 128):
            raise ValueError(
                f"the column name {self.name!r} is unsafe as a folder name; rename it and list it in `aliases`"
            )

    def _expect(self, field: str, allowed: tuple[str | None, ...]) -> None:
        if (found := getattr(self, field)) not in allowed:
            wanted = f"a {field} of {' or '.join(map(repr, allowed))}" if allowed[0] else f"no {field}"
            raise ValueError(f"column {self.name!r} takes {wanted}" + (f", not {found!r}" if found else ""))


@dataclass(frozen=True)
class LogSchema:
    """Columns in the order of a file without a header. Unless `quoted`, a `"` is a character like any other."""

    columns: tuple[LogColumn, ...]
    quoted: bool = True

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            raise ValueError(f"it has {len(self.columns):,} columns, and the limit is {MAX_COLUMNS:,}")
        if len(self.slots("label")) != 1 or not self.slots("categorical"):
            raise ValueError("it needs exactly one label column, and at least one categorical column")
        names = collections.Counter(name.lower() for c in self.columns for name in (c.name, *c.aliases))
        name, uses = names.most_common(1)[0]
        if uses > 1:
            raise ValueError(f"the name {name!r} is used twice (case does not count)")

    @classmethod
    def load(cls, name: storage.PathLike) -> "LogSchema":
        """A built-in schema by its name, or a TOML file."""
        builtin = {path.stem: str(path) for path in sorted(_BUILTIN.glob("*.toml"))}
        try:
            data = tomllib.loads(storage.read(builtin.get(str(name), storage.locate(name))).decode("utf-8-sig"))
            _refuse_unknown_keys(data, cls)
            for column in data["columns"] if isinstance(data.get("columns"), list) else ():
                _refuse_unknown_keys(column, LogColumn)
            return records.restore(cls, data)
        except OSError:
            raise SettingsError(f"--schema {name} is no readable file, nor one of {', '.join(builtin)}.") from None
        except ValueError as error:
            raise SettingsError(f"The schema {name} is not valid: {error}.") from error

    def slots(self, role: str) -> list[int]:
        """Where the columns of a role stand in `columns`."""
        return [slot for slot, column in enumerate(self.columns) if column.role == role]

    @functools.cached_property
    def slot_of_name(self) -> dict[str, int]:
        """By each name and alias, in lower case."""
        return {name.lower(): slot for slot, c in enumerate(self.columns) for name in (c.name, *c.aliases)}

    @property
    def dense(self) -> list[LogColumn]:
        return [column for column in self.columns if column.role == "dense"]

    @property
    def tables(self) -> list[LogColumn]:
        return [column for column in self.columns if column.role == "categorical"]

    def shard_columns(self, *, labelled: bool) -> tuple[Column, ...]:
        return (
            Column(layout.ROW, "row", "int64"),
            *([Column(layout.LABEL, "label", "int8")] if labelled else []),
            *(Column(column.name, "dense", "float32", column.transform) for column in self.dense),
            *(Column(column.name, "id", "int32", table=column.name) for column in self.tables),
        )


def _refuse_unknown_keys(data: Any, kind: type) -> None:
    known = [field.name for field in dataclasses.fields(kind)]
    for key in data if isinstance(data, dict) else ():
        if key not in known:
            raise ValueError(f"{key!r} is not one of the keys {', '.join(known)}")
