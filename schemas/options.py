"""Checks of options, whose errors name them as a user does."""

from collections.abc import Sequence

from hotset.schemas.errors import SettingsError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def one_of(name: str, value: str, known: Sequence[str]) -> None:
    if value not in known:
        raise SettingsError(f"{name} is {value!r}, but must be one of: {', '.join(known)}.")


def at_least(least: int, **numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < least:
            raise SettingsError(f"{name} is {number}, but must be at least {least}.")
