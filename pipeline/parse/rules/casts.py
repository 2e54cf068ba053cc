"""CAST, as the steps from one type to another. A ValueError has the rest of a sentence about the rule."""

import re
from collections.abc import Callable

import polars as pl

from hotset.pipeline.parse import times
from hotset.pipeline.parse.rules import types
from hotset.pipeline.parse.rules.functions import FUNCTIONS
from hotset.pipeline.parse.rules.overloads import Overload, by_series, exactly
from hotset.pipeline.parse.rules.syntax import Literal
from hotset.pipeline.parse.rules.temporal import as_time
from hotset.pipeline.parse.rules.types import BOOL, CLOCK, DATE, FLOAT, INSTANT, INT, LOCAL, NULL, TEXT

READ_FROM_LITERALS = (DATE, CLOCK, LOCAL, INSTANT)
"""The types that a string in quotes takes without a CAST."""

_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def _integer_of_text(texts: pl.Expr) -> pl.Expr:
    texts = texts.str.strip_chars()
    floats = texts.cast(pl.Float64, strict=False)
    rounded = pl.when(floats.abs() < 2**53).then(floats.round(mode="half_away_from_zero"))
    return pl.coalesce(exactly(texts), exactly(rounded))


def _time_of_text(texts: pl.Expr) -> pl.Expr:
    return as_time(by_series(texts.str.strip_chars(), times.from_iso, pl.Int64))


def _date_of_text(texts: pl.Expr) -> pl.Expr:
    """The day that is written, whatever the offset after it."""
    return pl.when(_time_of_text(texts).is_not_null()).then(_time_of_text(texts.str.extract(r"[0-9/-]+", 0)))


def _clock_of_text(texts: pl.Expr) -> pl.Expr:
    return _time_of_text("2000-01-01T" + texts.str.extract(r"^\s*([0-9:.]+)\s*$")).dt.time()


def _text_of_float(numbers: pl.Expr) -> pl.Expr:
    """As Python writes it. Polars differs only for the smallest."""
    tiny = pl.when((numbers.abs() < 1e-4) & (numbers != 0)).then(numbers).map_elements(repr, pl.String)
    return pl.when(numbers.is_finite()).then(pl.coalesce(tiny, numbers.cast(pl.String)))


def _text_of_time(format: str, zone: str = "") -> Callable[[pl.Expr], pl.Expr]:
    return lambda values: values.dt.to_string(format).str.strip_chars_end("0").str.strip_suffix(".") + zone


def _as_it_is(values: pl.Expr) -> pl.Expr:
    """`terms` casts every result to its type."""
    return values


_CASTS: dict[tuple[str, str], Callable[[pl.Expr], pl.Expr]] = {
    **dict.fromkeys([(BOOL, INT), (BOOL, FLOAT), (INT, FLOAT), (BOOL, TEXT), (INT, TEXT), (DATE, TEXT)], _as_it_is),
    **dict.fromkeys([(DATE, LOCAL), (DATE, INSTANT), (LOCAL, INSTANT), (INSTANT, LOCAL)], _as_it_is),
    **dict.fromkeys([(LOCAL, DATE), (INSTANT, DATE), (LOCAL, CLOCK), (INSTANT, CLOCK)], _as_it_is),
    **dict.fromkeys([(INT, BOOL), (FLOAT, BOOL)], lambda numbers: numbers != 0),
    (FLOAT, INT): lambda numbers: exactly(numbers.round()),
    (FLOAT, TEXT): _text_of_float,
    (LOCAL, TEXT): _text_of_time("%Y-%m-%d %H:%M:%S%.6f"),
    (INSTANT, TEXT): _text_of_time("%Y-%m-%d %H:%M:%S%.6f", "+00"),
    (CLOCK, TEXT): _text_of_time("%H:%M:%S%.6f"),
    (TEXT, BOOL): lambda texts: texts.str.to_lowercase().replace_strict(_TRUTH, default=None),
    (TEXT, INT): _integer_of_text,
    (TEXT, FLOAT): lambda texts: texts.str.strip_chars().cast(pl.Float64, strict=False),
    (TEXT, DATE): _date_of_text,
    (TEXT, CLOCK): _clock_of_text,
    (TEXT, LOCAL): _time_of_text,
    (TEXT, INSTANT): _time_of_text,
}


def conversion(source: str, target: str) -> list[Overload]:
    if source == target:
        return []
    if source == NULL:
        return [Overload((source,), target, _as_it_is)]
    if (source, target) not in _CASTS:
        hint = ""
        if {source, target} & {INT, FLOAT} and {source, target} & {DATE, LOCAL, INSTANT}:
            hint = ", as a number has no unit. TO_TIMESTAMP and EXTRACT(EPOCH FROM time) take and give Unix seconds"
        raise ValueError(f"cannot cast {source} to {target}{hint}")
    return [Overload((source,), target, _CASTS[source, target], f"{{}} cannot be cast to {target}")]


def steps(source: str, name: str, literal: Literal | None) -> list[Overload]:
    """`name` is the type's, as the rule has it."""
    name, _, sizes = name.removesuffix(")").partition("(")
    if name in types.NARROW_INTEGERS:
        bounds = types.NARROW_INTEGERS[name]
        fails = f"{{}} is too large for {name.upper()}"
        narrow = Overload((INT,), INT, lambda numbers: pl.when(numbers.is_between(*bounds)).then(numbers), fails)
        return [*conversion(source, INT), narrow]
    if name in ("decimal", "numeric") and (found := re.fullmatch(r"(\d\d?)(?:,(\d\d?))?", sizes or "18,3")):
        return _decimal(source, int(found[1]), int(found[2] or 0))
    if name not in types.BY_NAME:
        raise ValueError(f"has the type {name.upper()}, which rules do not have")
    target = types.BY_NAME[name]
    if target == LOCAL and literal and re.search(r":\d\d(\.\d*)? ?[-+](?!00:?(00)?$)\d", str(literal.value)):
        raise ValueError("has a TIMESTAMP with an offset, which some databases drop. Write TIMESTAMPTZ")
    return conversion(source, target)


def _decimal(source: str, precision: int, scale: int) -> list[Overload]:
    """It rounds and checks the size, and then gives a float, or for no fraction an integer."""
    rounded = FUNCTIONS["round"][-1].compute

    def compute(numbers: pl.Expr) -> pl.Expr:
        found = numbers if source == INT else rounded(numbers, scale)
        fitting = pl.when(found.cast(pl.Float64).abs() < 10.0 ** (precision - scale)).then(found)
        return fitting if scale else exactly(fitting)

    via = INT if source == INT else FLOAT
    return [*conversion(source, via), Overload((via,), FLOAT if scale else INT, compute, "{} is too large for DECIMAL")]
