"""How the pipeline's kernels are compiled."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event

from hotset.schemas.compiling import Function, compiled


def kernel(function: Function) -> Function:
    """A kernel allocates nothing, which spares it reference counts: its caller brings the arrays."""
    return compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A helper that becomes part of each kernel that calls it."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))


def announcing(tell: Callable[[str], None]) -> contextlib.AbstractContextManager[Any]:
    """Say so the first time that a kernel is not in the cache, whichever thread asks for it."""
    return cast(contextlib.AbstractContextManager[Any], event.install_listener("numba:compile", _Announcer(tell)))


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._told = False

    def on_start(self, _: object) -> None:
        if not self._told:
            self._told = True
            self._tell("Compiling kernels as they are needed, for some seconds in all. Numba keeps them for next time.")

    def on_end(self, _: object) -> None:
        pass
