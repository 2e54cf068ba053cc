"""The functions of lists."""

import polars as pl

from hotset.pipeline.parse.rules import types
from hotset.pipeline.parse.rules.overloads import define, exactly


def entry(lists: pl.Expr, number: pl.Expr) -> pl.Expr:
    """From 1, or from the end if negative."""
    index = pl.when(number > 0).then(number - 1).when(number < 0).then(number)
    return lists.list.get(index.clip(-(2**31), 2**31), null_on_oob=True)


def _contains(lists: pl.Expr, value: pl.Expr) -> pl.Expr:
    return pl.when(value.is_not_null() | (lists.list.len() == 0)).then(lists.list.contains(value))


def _equals_any(value: pl.Expr, lists: pl.Expr) -> pl.Expr:
    """Without a match it is NULL if any entry is."""
    has_null = lists.list.drop_nulls().list.len() < lists.list.len()
    found = _contains(lists, value)
    return pl.when(lists.list.len().fill_null(0) == 0).then(False).when(found | ~has_null).then(found)


def _sum(lists: pl.Expr) -> pl.Expr:
    return lists.cast(pl.List(pl.Int128)).list.sum()


def _mean(lists: pl.Expr) -> pl.Expr:
    count = lists.list.drop_nulls().list.len()
    return pl.when(count > 0).then(_sum(lists).cast(pl.Float64) / count)


def _joined(lists: pl.Expr, separator: str) -> pl.Expr:
    return lists.cast(pl.List(pl.String)).list.join(separator, ignore_nulls=True)


def define_all() -> None:
    for kind in (types.INT, types.FLOAT, types.TEXT):
        define("array", f"{kind} ... -> {kind}[]", lambda *entries: pl.concat_list(entries))
        define("array_length, length, cardinality", f"{kind}[] -> BIGINT", lambda a: a.list.len())
        define("array_get", f"{kind}[] BIGINT -> {kind}", entry)
        define("array_contains", f"{kind}[] {kind} -> BOOLEAN", _contains)
        define("= any", f"{kind} {kind}[] -> BOOLEAN", _equals_any)
        define("array_reverse", f"{kind}[] -> {kind}[]")
        define("array_lower, array_upper", f"{kind}[] -> {kind}")
    define("array_to_string", "BIGINT[] VARCHAR! -> VARCHAR", _joined)
    define("array_to_string", "VARCHAR[] VARCHAR! -> VARCHAR", _joined)
    define("array_mean", "BIGINT[] -> DOUBLE", _mean)
    define("array_sum", "BIGINT[] -> BIGINT", lambda lists: exactly(_sum(lists)), "its sum overflows 64 bits")
