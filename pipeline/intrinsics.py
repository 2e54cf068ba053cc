"""Machine operations that Numba lacks. LLVM picks the instructions, so they run on any CPU."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE = ir.IntType(8)
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_BYTE, 64)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, size: int) -> Any:
    """Of `size` bytes at an index, which is the second argument, of the array that is the first."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:
        for index in (arguments[1], builder.add(arguments[1], _WORD(size - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_word(_: Any, text: Any, index: Any) -> Any:
    """text[index : index + 8], with the first byte lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _WORD, 8), align=1)

    return types.uint64(text, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_word(_: Any, text: Any, index: Any, word: Any) -> Any:
    """The reverse of `load_word`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _WORD, 8), align=1)

    return types.void(text, types.int64, types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def match_bytes(_: Any, text: Any, index: Any, byte: Any) -> Any:
    """A mask with bit i set where text[index + i] == byte, for i below 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[2], _WORD(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)([0] * 64))
        found = builder.load(_address(context, builder, signature, arguments, _VECTOR, 64), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", found, wanted), _WORD)

    return types.uint64(text, types.int64, types.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def scan_bits(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit (64 if none), and the number of set bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        results = [builder.cttz(arguments[0], cgutils.false_bit), builder.ctpop(arguments[0])]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.int64, 2)(types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def bit_length(_: Any, number: Any) -> Any:
    """Of a number that is not negative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_WORD(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of array[index], which may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        number = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        builder.call(instruction, [address, number(0), number(2), number(1)])  # to read, into L2, as data

    return types.void(array, types.int64), generate
