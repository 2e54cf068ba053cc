"""The operators and functions of numbers. Integers are worked in 128 bits, so that an overflow shows."""

import operator
from typing import Any

import numpy as np
import polars as pl
import pyarrow.compute as pc

from hotset.pipeline.parse.rules.overloads import by_arrow, define, exactly, widened

_OVERFLOW = "with {} it overflows 64 bits"
_BY_ZERO = "it divides {} by zero, or overflows"


def _negated(numbers: pl.Expr) -> pl.Expr:
    return numbers * -1  # Polars cannot negate 128 bits


def _quotient(dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    """Toward zero, in 128 bits."""
    return widened(dividend).abs() // widened(divisor).abs() * (dividend.sign() * divisor.sign())


def _remainder(dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    return exactly(widened(dividend) - _quotient(dividend, divisor) * widened(divisor))


def _at_digits(rounding: Any) -> Any:
    def compute(numbers: pl.Expr, digits: int = 0) -> pl.Expr:
        scale = pl.repeat(10.0 ** min(abs(digits), 308), pl.len())
        divide = _by_numpy(np.divide)
        found = divide(rounding(numbers * scale), scale) if digits >= 0 else rounding(divide(numbers, scale)) * scale
        return pl.when(found.is_finite()).then(found).otherwise(numbers)

    return compute


def _rounded(numbers: pl.Expr) -> pl.Expr:
    return numbers.round(mode="half_away_from_zero")


def _truncated(numbers: pl.Expr) -> pl.Expr:
    return pl.when(numbers < 0).then(numbers.ceil()).otherwise(numbers.floor())


def _rounded_integer(numbers: pl.Expr, digits: int = 0) -> pl.Expr:
    scale = 10 ** min(max(-digits, 0), 30)
    return exactly((widened(numbers).abs() + scale // 2) // scale * scale * numbers.sign())


def _by_numpy(function: np.ufunc) -> Any:
    """Polars divides by a constant through its inverse, by which 49 / 49 is less than 1. Its `%` is Python's."""

    def of_series(pair: Any) -> pl.Series:
        with np.errstate(all="ignore"):
            found = pl.Series(function(pair[0].to_numpy(), pair[1].to_numpy()))
        return found.set(pair[0].is_null() | pair[1].is_null(), None)

    return lambda a, b: pl.map_batches([a, b], of_series, pl.Float64)


def define_all() -> None:
    for name, compute in {"+": operator.add, "-": operator.sub, "*": operator.mul}.items():
        define(name, "BIGINT BIGINT -> BIGINT", lambda a, b, f=compute: exactly(f(widened(a), widened(b))), _OVERFLOW)
        define(name, "DOUBLE DOUBLE -> DOUBLE", compute)
    for name, of_one in {"+": pl.Expr.__pos__, "-": _negated, "abs": pl.Expr.abs}.items():
        define(name, "BIGINT -> BIGINT", lambda a, f=of_one: exactly(f(widened(a))), _OVERFLOW)
        define(name, "DOUBLE -> DOUBLE", of_one)
    define("/", "DOUBLE DOUBLE -> DOUBLE", _by_numpy(np.divide))
    define("//, div", "BIGINT BIGINT -> BIGINT", lambda a, b: exactly(_quotient(a, b)), _BY_ZERO)
    define("%, mod", "BIGINT BIGINT -> BIGINT", _remainder, _BY_ZERO)
    define("%, mod", "DOUBLE DOUBLE -> DOUBLE", _by_numpy(np.fmod))
    define("**, pow, power", "DOUBLE DOUBLE -> DOUBLE", operator.pow)
    define("sign", "DOUBLE -> BIGINT", lambda a: a.sign().fill_nan(0))
    define("round", "BIGINT -> BIGINT", _rounded_integer)
    define("round", "BIGINT BIGINT! -> BIGINT", _rounded_integer, _OVERFLOW)
    define("trunc, truncate", "BIGINT -> BIGINT", operator.pos)
    for names, rounding in {"round": _rounded, "trunc, truncate": _truncated}.items():
        define(names, "DOUBLE -> DOUBLE", rounding)
        define(names, "DOUBLE BIGINT! -> DOUBLE", _at_digits(rounding))
    define("floor, ceil, ceiling, sqrt, cbrt, exp, ln, log1p, degrees, radians", "DOUBLE -> DOUBLE")
    define("sin, cos, tan, cot, asin, acos, atan, sind, cosd, tand, cotd, asind, acosd, atand", "DOUBLE -> DOUBLE")
    # Polars divides two logarithms, by which that of 1000 is below 3.
    define("log, log10", "DOUBLE -> DOUBLE", by_arrow(pc.log10, pl.Float64))
    define("log2", "DOUBLE -> DOUBLE", by_arrow(pc.log2, pl.Float64))
    define("atan2, atan2d", "DOUBLE DOUBLE -> DOUBLE")
    define("pi", "-> DOUBLE")
    define("&, bit_and", "BIGINT BIGINT -> BIGINT", operator.and_)
    define("|, bit_or", "BIGINT BIGINT -> BIGINT", operator.or_)
    define("xor, bit_xor", "BIGINT BIGINT -> BIGINT", operator.xor)
    define("xor", "BOOLEAN BOOLEAN -> BOOLEAN", operator.xor)
    define("~, bit_not", "BIGINT -> BIGINT", operator.invert)
    define(">>", "BIGINT BIGINT! -> BIGINT", lambda a, n: exactly(widened(a) // 2**n) if 0 <= n < 64 else a * 0)
    define("bit_count", "BIGINT -> BIGINT")
