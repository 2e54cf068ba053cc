"""For tuned loops: instructions that Numba has no word for. Most take raw addresses, and check nothing."""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled

LANES = 16
LINE_BYTES = 64
"""Of a cache line."""


@intrinsic  # type: ignore[untyped-decorator]
def copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], itemsize=1)

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def transpose_four(_: Any, columns: Any, offset: Any, target: Any, width: Any) -> Any:
    """Read four values from each of four columns, and write them to four records that are `width` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, offset, target, width = arguments
        vector = ir.VectorType(ir.IntType(32), 4)
        sources = [builder.add(builder.extract_value(columns, i), offset) for i in range(4)]
        values = [builder.load(builder.inttoptr(source, vector.as_pointer()), align=4) for source in sources]
        halves = [ir.Constant(vector, [0, 4, 1, 5]), ir.Constant(vector, [2, 6, 3, 7])]
        for _ in range(2):  # to interleave twice is to transpose
            values = [builder.shuffle_vector(values[i], values[i + 2], h) for i in range(2) for h in halves]
        for value in values:
            builder.store(value, builder.inttoptr(target, vector.as_pointer()), align=4)
            target = builder.add(target, width)

    return numba.void(columns, numba.int64, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def dot_lanes(_: Any, target: Any, left: Any, right: Any, right_stride: Any, terms: Any) -> Any:
    """LANES dot products at once: the sum of `left[k] * right[k * right_stride]`, in vectors of LANES floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        target, left, right = (builder.inttoptr(address, vector.as_pointer()) for address in arguments[:3])
        right_stride, terms = arguments[3:]
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, [0.0] * LANES))
        with cgutils.for_range(builder, terms) as loop:
            a = builder.load(builder.gep(left, [loop.index]), align=4)
            b = builder.load(builder.gep(right, [builder.mul(loop.index, right_stride)]), align=4)
            product = builder.fmul(a, b, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        builder.store(builder.load(total), target, align=4)

    return numba.void(*[numba.int64] * 5), generate


@functools.partial(compiled, inline="always")
def prefetch(address: Any, size: int) -> None:
    """Ask for the cache lines of `size` bytes, so that many scattered ones are on their way at once."""
    line = address & -LINE_BYTES
    while line < address + size:
        _prefetch_line(line)
        line += LINE_BYTES


@functools.partial(compiled, inline="always")
def prefetch_row(array: NDArray[Any], index: Any) -> None:
    """`index` may lie past the end."""
    prefetch(np.int64(array.ctypes.data) + index * array.strides[0], array.strides[0])


@compiled
def where(chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    """`np.flatnonzero` without a branch. A loop over its result needs none either, to pass over the others."""
    indices = np.empty(len(chosen) + 1, np.int64)
    count = 0
    for i in range(len(chosen)):
        indices[count] = i
        count += chosen[i]
    return indices[:count]


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_line(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = cgutils.voidptr_t
        number = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading = number(0)
        into_l2 = number(2)  # which can have more lines on their way than L1
        data = number(1)
        builder.call(instruction, [builder.inttoptr(arguments[0], pointer), for_reading, into_l2, data])

    return numba.void(numba.int64), generate
