"""The trainer's own kinds of failure and of warning."""

import contextlib
from collections.abc import Iterator

from hotset.schemas import HotsetError


class RunError(HotsetError):
    """A run cannot start or go on: its folder, its checkpoint, its device or its loss is at fault."""


class SlowPathWarning(UserWarning):
    """The result is right, but it comes more slowly than it could. `fit` puts these among its notes."""


@contextlib.contextmanager
def writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{place} cannot be written: {error.strerror or error}.") from error
