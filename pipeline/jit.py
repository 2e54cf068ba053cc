"""Numba, as every kernel here uses it: cached on disk, and without the GIL so that threads use every core."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """A kernel allocates nothing, which spares it reference counts: its caller brings the arrays."""
    options = {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, so each run compiles
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A helper that becomes part of each kernel that calls it."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))
