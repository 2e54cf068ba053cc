"""Dataclasses to JSON and back, checked against their annotations. This is why nothing is pickled."""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, TypeVar, cast

import numpy as np

T = TypeVar("T")

_annotations = functools.cache(typing.get_type_hints)


def dumps(record: object, indent: int | None = None) -> str:
    return json.dumps(record, indent=indent, default=_plain, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return {field.name: getattr(value, field.name) for field in stored_fields(value)}


def stored_fields(record: Any) -> list[dataclasses.Field[Any]]:
    """A field that is left out of comparisons is no part of the record's value."""
    return [field for field in dataclasses.fields(record) if field.compare]


def restore(kind: type[T], data: object, where: str = "") -> T:
    """Build a `kind` from parsed JSON, or raise a ValueError that names the field at fault.

    Unknown fields are passed over, so that later versions can add some. Arrays come back as int64.
    """
    return cast(T, _restore(kind, data, where))


def _restore(kind: Any, data: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return data
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        return None if data is None else _restore(arguments[0], data, where)
    if isinstance(data, dict) and dataclasses.is_dataclass(kind):
        return _restore_fields(kind, data, where)
    if isinstance(data, dict) and origin is dict:
        return {key: _restore(arguments[1], item, f"{where}.{key}") for key, item in data.items()}
    if isinstance(data, list) and origin in (list, tuple):
        return origin(_restore(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(data))
    if isinstance(data, list) and np.ndarray in (kind, origin):
        return np.array(data, np.int64)
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    raise ValueError(f"{where.lstrip('.') or 'the top level'} cannot be {data!r:.40}")


def _restore_fields(kind: Any, data: dict[str, Any], where: str) -> Any:
    found = {}
    for field in stored_fields(kind):
        place = f"{where}.{field.name}"
        if field.name in data:
            found[field.name] = _restore(_annotations(kind)[field.name], data[field.name], place)
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{place.lstrip('.')} is missing")
    return kind(**found)
