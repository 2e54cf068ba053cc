"""Options as fields of a dataclass, each declared once with its values and its help. Errors name them as a user does.

@dataclass(frozen=True)
class Training(Checked):
    epochs: int = option(1, COUNT, "Passes over the data.")
"""

import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hotset.schemas.errors import SettingsError

_LARGEST_INTEGER = 2**63 - 1
_LARGEST_FLOAT32 = 3.4e38


@dataclass(frozen=True)
class Values:
    """What an option accepts. The command line reads it as a `type`, and `convert` gives the form that is kept."""

    type: type
    metavar: str | None
    description: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any]

    def checked(self, name: str, value: Any) -> Any:
        if not self.accepts(value):
            raise SettingsError(f"{name} is {value!r}, but must be {self.description}.")
        return self.convert(value)


def choice(names: Sequence[str]) -> Values:
    return Values(str, "|".join(names), f"one of: {', '.join(names)}", lambda value: value in names, str)


def path(metavar: str) -> Values:
    return Values(str, metavar, "a path", lambda value: isinstance(value, str | os.PathLike), os.fspath)


def unchecked(metavar: str, type: type = str) -> Values:
    """For a value that has several forms, and is checked where it is read."""
    return Values(type, metavar, "", lambda _: True, lambda value: value)


def at_least(least: int) -> Values:
    def accepts(value: Any) -> bool:
        return _is_a(numbers.Integral, value) and least <= value <= _LARGEST_INTEGER

    return Values(int, "N", f"a whole number, at least {least} and below 2^63", accepts, int)


def _number(metavar: str, description: str, is_in_range: Callable[[float], bool]) -> Values:
    return Values(float, metavar, description, lambda value: _is_a(numbers.Real, value) and is_in_range(value), float)


def _is_a(kind: type, value: object) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _are_widths(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(map(COUNT.accepts, value))


COUNT = at_least(1)
NATURAL = at_least(0)
SHARE = _number("SHARE", "at least 0 and below 1", lambda share: 0 <= share < 1)
RATE = _number("RATE", "a number above 0 that float32 can hold", lambda rate: 0 < rate <= _LARGEST_FLOAT32)
FACTOR = _number("X", "a number, at least 0, that float32 can hold", lambda factor: 0 <= factor <= _LARGEST_FLOAT32)
SECONDS = _number("SECONDS", "a number, at least 0", lambda seconds: seconds >= 0)
SWITCH = Values(bool, None, "true or false", lambda value: value in (True, False), bool)
WIDTHS = Values(str, "WIDTHS", "a tuple of widths, each at least 1", _are_widths, lambda value: tuple(map(int, value)))


@dataclass(frozen=True)
class Option:
    flag: str
    default: Any
    values: Values
    help: str
    panel: str | None
    default_in_words: str | None
    is_argument: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING


def option(
    default: Any, values: Values, help: str, panel: str | None = None, *, unset: str | None = None, flag: str = ""
) -> Any:
    """A dataclass field. `unset` says what a default of None means. The `flag` follows the field's name by default."""
    return dataclasses.field(default=default, metadata={"option": Option(flag, default, values, help, panel, unset)})


def argument(values: Values, help: str) -> Any:
    """A field that the command line takes by its place."""
    return dataclasses.field(metadata={"option": Option("", dataclasses.MISSING, values, help, None, None, True)})


def options_of(record: Any) -> dict[str, Option]:
    """The options that a dataclass declares, by the name of their field."""
    declared = {field.name: field.metadata["option"] for field in dataclasses.fields(record) if field.metadata}
    return {name: dataclasses.replace(found, flag=found.flag or flag(name)) for name, found in declared.items()}


class Checked:
    """The base of a dataclass of options, which are then checked as it is made."""

    def __post_init__(self) -> None:
        vars(self).update(self.check(vars(self)))

    @classmethod
    def check(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are options and are set, in the form that is kept."""
        return {
            name: declared.values.checked(declared.flag, given[name])
            for name, declared in options_of(cls).items()
            if name in given and (given[name] is not None or declared.default is not None)
        }


def check_arguments(values: Values, **arguments: object) -> None:
    for name, value in arguments.items():
        values.checked(name, value)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_widths(name: str, text: str | None) -> tuple[int, ...] | None:
    """An MLP's hidden widths, as a command line spells them. An empty text is no hidden layer."""
    if text is None:
        return None
    widths = [width.strip() for width in text.split(",")] if text else []
    if not all(width.isdecimal() and int(width) for width in widths):
        raise SettingsError(f"{name} is {text!r}, but must be widths of at least 1 with commas, such as 512,256.")
    return tuple(map(int, widths))
