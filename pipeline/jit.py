"""How the pipeline's kernels are compiled."""

from typing import cast

import numba

from hotset.schemas.compiling import Function, compiled


def kernel(function: Function) -> Function:
    """A kernel allocates nothing, which spares it reference counts: its caller brings the arrays."""
    return compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A helper that becomes part of each kernel that calls it."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function))
