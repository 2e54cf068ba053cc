"""How a function of the rules is declared."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from hotset.pipeline.parse.arrow import from_polars

Compute = Callable[..., pl.Expr]


@dataclass(frozen=True)
class Overload:
    """`compute` gets an expression for each argument, or the value itself if its type ends in `!`.

    A last `...` repeats the type before it. With `fails`, a null from arguments that have none makes the row bad for
    that reason, in which `{}` is the first argument's value.
    """

    arguments: tuple[str, ...]
    result: str
    compute: Compute
    fails: str = ""

    def types_for(self, count: int) -> tuple[str, ...]:
        if self.arguments[-1:] != ("...",):
            return self.arguments
        return (*self.arguments[:-1], *[self.arguments[-2]] * (count - len(self.arguments) + 1))


FUNCTIONS: dict[str, list[Overload]] = {}


def define(names: str, signature: str, compute: Compute | None = None, fails: str = "") -> None:
    """Without `compute`, it is Polars SQL's function of that name."""
    arguments, result = signature.split("->")
    for name in names.split(", "):
        overload = Overload(tuple(arguments.split()), result.strip(), compute or of_polars(name), fails)
        FUNCTIONS.setdefault(name, []).append(overload)


def of_polars(name: str) -> Compute:
    def compute(*arguments: Any) -> pl.Expr:
        return pl.sql_expr(f"{name}({', '.join(map(_in_sql, arguments))})")

    return compute


def _in_sql(argument: Any) -> str:
    if isinstance(argument, pl.Expr):
        return argument.meta.output_name()
    return "'" + argument.replace("'", "''") + "'" if isinstance(argument, str) else json.dumps(argument)


def by_series(values: pl.Expr, function: Callable[[pl.Series], Any], dtype: Any) -> pl.Expr:
    return values.map_batches(lambda series: pl.Series(function(series)), dtype, is_elementwise=True)


def by_arrow(function: Callable[[Any], Any], dtype: Any) -> Compute:
    return lambda values: by_series(values, lambda series: function(from_polars(series)), dtype)


def exactly(wide: pl.Expr) -> pl.Expr:
    """128 bits as 64, with a null for an overflow."""
    return wide.cast(pl.Int64, strict=False)


def widened(values: pl.Expr) -> pl.Expr:
    return values.to_physical().cast(pl.Int128)
