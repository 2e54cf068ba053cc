"""Thrift's compact protocol, as far as Parquet's page headers and footer need it. A value is its type and its bytes."""

import functools
from collections.abc import Mapping, Sequence

Value = tuple[int, bytes]

TRUE: Value = (1, b"")

_BYTE, _INT32, _INT64, _BINARY, _LIST, _STRUCT = 3, 5, 6, 8, 9, 12
_SHORT_LIST = 15


def varint(number: int) -> bytes:
    """Seven bits in each byte, the lowest first."""
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def zigzag(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def byte(number: int) -> Value:
    return _BYTE, bytes([number])


@functools.lru_cache(256)
def int32(number: int) -> Value:
    return _INT32, zigzag(number)


@functools.lru_cache(256)
def int64(number: int) -> Value:
    return _INT64, zigzag(number)


def binary(content: bytes) -> Value:
    return _BINARY, varint(len(content)) + content


def text(content: str) -> Value:
    return binary(content.encode())


def list_of(items: Sequence[Value]) -> Value:
    """There is at least one, and all are of one type."""
    head = bytes([min(len(items), _SHORT_LIST) << 4 | items[0][0]])
    size = varint(len(items)) if len(items) >= _SHORT_LIST else b""
    return _LIST, b"".join([head, size, *(content for _, content in items)])


def struct(fields: Mapping[int, Value | None]) -> Value:
    """Fields by their numbers, which rise by steps of at most 15. None is left out."""
    encoded = bytearray()
    last = 0
    for number, value in fields.items():
        if value:
            encoded.append(number - last << 4 | value[0])
            encoded += value[1]
            last = number
    return _STRUCT, bytes(encoded) + b"\0"
