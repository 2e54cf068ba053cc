"""The operators and functions of dates, times and intervals. Polars holds every time without a zone."""

import re
from typing import Any

import polars as pl

from hotset.pipeline.parse import strptime, times
from hotset.pipeline.parse.rules.overloads import by_series, define, exactly, of_polars, widened
from hotset.pipeline.parse.rules.types import INSTANT, LOCAL, MONTHS, SPAN

_OUT_OF_RANGE = "it gives a time outside the years 1 to 9999"
_LAST_ZONED_YEAR = 2099
_NO_ZONE_RULES = f"{{}} is outside the years 1 to {_LAST_ZONED_YEAR}, for which Polars knows when summer time is"
_DAY = 86_400 * 10**6
_MICROSECONDS = {"microsecond": 1, "millisecond": 10**3, "second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6}
_MICROSECONDS |= {"day": _DAY, "week": 7 * _DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_OF_POLARS = ["millennium", "century", "decade", "isoyear", "year", "quarter", "month", "week", "day", "doy", "dow"]
_OF_POLARS += ["isodow", "hour", "minute", "second"]
_SPELLINGS = {"dayofmonth": "day", "dayofyear": "doy", "dayofweek": "dow", "isoweek": "week"}
_WRITTEN = re.compile(r"%(-?[dmHIMSj]|[YyaAbBpuwUWVG%f])")


def as_time(microseconds: pl.Expr) -> pl.Expr:
    """With a null outside the years 1 to 9999."""
    is_within = microseconds.is_between(times.EARLIEST, times.LATEST)
    return exactly(pl.when(is_within).then(microseconds)).cast(pl.Datetime("us"))


def interval(text: str) -> tuple[str, int]:
    """The type and the amount of a literal such as `1 day 2 hours`."""
    parts = [(int(amount), unit) for amount, unit in re.findall(r"(-?\d{1,9}) *([a-z]+?)s?\b", text)]
    if re.fullmatch(r"( *-?\d{1,9} *[a-z]+,?)+ *", text):
        for kind, units in ((SPAN, _MICROSECONDS), (MONTHS, _MONTHS)):
            if all(unit in units for _, unit in parts):
                total = sum(amount * units[unit] for amount, unit in parts)
                if abs(total) < (times.LATEST if kind == SPAN else 120_000):
                    return kind, total
    raise ValueError(f"has the INTERVAL {text.strip()!r}. Write one such as '1 day 2 hours', or '3 months' by itself")


def _unit(name: str) -> str:
    name = name.lower().removesuffix("s")
    return _SPELLINGS.get(name, name)


def _part(name: str, values: pl.Expr) -> pl.Expr:
    if (name := _unit(name)) in ("millisecond", "microsecond"):
        return values.to_physical() % _MICROSECONDS["minute"] // _MICROSECONDS[name]
    if name not in _OF_POLARS:
        raise ValueError(f"extracts {name.upper()}, and a time has {', '.join(_OF_POLARS).upper()} and EPOCH")
    return of_polars("date_part")(name, values)


def _part_of_span(name: str, spans: pl.Expr) -> pl.Expr:
    within = {"day": 2**62, "hour": 24, "minute": 60, "second": 60}
    if (name := _unit(name)) not in within:
        raise ValueError(f"extracts {name.upper()}, and an interval has DAY, HOUR, MINUTE, SECOND and EPOCH")
    return spans.to_physical().abs() // _MICROSECONDS[name] % within[name] * spans.to_physical().sign()


def _epoch(values: pl.Expr) -> pl.Expr:
    """Whole seconds apart from the rest, so that they stay whole."""
    return values.to_physical() // 10**6 + values.to_physical() % 10**6 / 1e6


def _truncated(name: str, values: pl.Expr) -> pl.Expr:
    if (name := _unit(name)) not in _MICROSECONDS | _MONTHS:
        raise ValueError(f"has the unit {name!r}, which is none of {', '.join(_MICROSECONDS | _MONTHS)}")
    every = f"{_MONTHS[name]}mo" if name in _MONTHS else "1w" if name == "week" else f"{_MICROSECONDS[name]}us"
    return values.dt.truncate(every)


def _boundaries(name: str, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """How many of a unit's boundaries lie between two times."""
    first, last = (_truncated(name, values) for values in (start, end))
    if (name := _unit(name)) == "week":
        raise ValueError("counts weeks with DATE_DIFF, and databases disagree on how. Count days, and divide by 7")
    if name in _MICROSECONDS:
        return (last - first).to_physical() // _MICROSECONDS[name]
    return ((last.dt.year() - first.dt.year()) * 12 + last.dt.month() - first.dt.month()) // _MONTHS[name]


def _zone(name: str) -> str:
    if not name[:1].isalpha() or re.match(r"UTC[-+]", name):
        raise ValueError(
            f"has the time zone {name[:40]!r}. Databases disagree on offsets: write 'Europe/Paris' or such"
        )
    return name


def _to_local(zone: str, instants: pl.Expr) -> pl.Expr:
    local = instants.dt.replace_time_zone("UTC").dt.convert_time_zone(_zone(zone)).dt.replace_time_zone(None)
    return as_time(pl.when(instants.dt.year() <= _LAST_ZONED_YEAR).then(local.to_physical()))


def _to_instant(zone: str, local: pl.Expr) -> pl.Expr:
    """A time that the clocks showed twice is the later one, and one that they skipped has the offset before that."""

    def in_zone(values: pl.Expr) -> pl.Expr:
        return values.dt.replace_time_zone(_zone(zone), ambiguous="latest", non_existent="null").to_physical()

    instants = pl.coalesce(in_zone(local), in_zone(local - pl.duration(days=1)) + _DAY)
    return as_time(pl.when(local.dt.year() <= _LAST_ZONED_YEAR).then(instants))


def _written(values: pl.Expr, format: str) -> pl.Expr:
    format = strptime.without_shorthands(format)
    if "%" in (rest := _WRITTEN.sub("", format)):
        raise ValueError(f"has {rest[rest.index('%') :][:2]} in STRFTIME, on which databases disagree")
    return values.dt.to_string(_WRITTEN.sub(lambda found: "%6f" if found[1] == "f" else found[0], format))


def _read(texts: pl.Expr, format: str) -> pl.Expr:
    try:
        strptime.pattern_of(format)
    except ValueError as error:
        raise ValueError(f"has the format {format}, which {error}") from None
    return as_time(by_series(texts, lambda series: times.from_format(series.str.strip_chars(), format), pl.Int64))


def _moved(sign: int) -> Any:
    return lambda values, spans: as_time(widened(values) + sign * widened(spans))


def _moved_by_months(sign: int) -> Any:
    return lambda values, months: as_time(values.dt.offset_by(f"{sign * months}mo").to_physical())


def _scaled(spans: pl.Expr, factors: pl.Expr) -> pl.Expr:
    return exactly(widened(spans) * factors).cast(pl.Duration("us"))


def _day(days: pl.Expr) -> pl.Expr:
    return as_time(days * _DAY).dt.date()


def define_all() -> None:
    for kind in (LOCAL, INSTANT):
        define("date_part", f"VARCHAR! {kind} -> BIGINT", _part)
        for name in ("year", "quarter", "month", "week", "day", "hour", "minute", "second", *_SPELLINGS):
            define(name, f"{kind} -> BIGINT", lambda values, name=name: _part(name, values))
        define("epoch", f"{kind} -> DOUBLE", _epoch)
        define("date_trunc", f"VARCHAR! {kind} -> {kind}", _truncated)
        define("date_diff, datediff", f"VARCHAR! {kind} {kind} -> BIGINT", _boundaries)
        define("strftime", f"{kind} VARCHAR! -> VARCHAR", _written)
        define("-", f"{kind} {kind} -> INTERVAL", lambda a, b: a - b)
        define("+", f"INTERVAL {kind} -> {kind}", _moved(1), _OUT_OF_RANGE)
        for name, sign in (("+", 1), ("-", -1)):
            define(name, f"{kind} INTERVAL -> {kind}", _moved(sign), _OUT_OF_RANGE)
            define(name, f"{kind} {MONTHS}! -> {kind}", _moved_by_months(sign), _OUT_OF_RANGE)
    define("date_part", "VARCHAR! INTERVAL -> BIGINT", _part_of_span)
    define("epoch", "INTERVAL -> DOUBLE", _epoch)
    define("*", "INTERVAL BIGINT -> INTERVAL", _scaled, "its interval overflows")
    define("*", "BIGINT INTERVAL -> INTERVAL", lambda a, b: _scaled(b, a), "its interval overflows")
    define("-", "DATE DATE -> BIGINT", lambda a, b: a.to_physical() - b.to_physical())
    define("+", "DATE BIGINT -> DATE", lambda a, b: _day(widened(a) + b), _OUT_OF_RANGE)
    define("-", "DATE BIGINT -> DATE", lambda a, b: _day(widened(a) - b), _OUT_OF_RANGE)
    define("timezone", f"VARCHAR! {INSTANT} -> {LOCAL}", _to_local, _NO_ZONE_RULES)
    define("timezone", f"VARCHAR! {LOCAL} -> {INSTANT}", _to_instant, _NO_ZONE_RULES)
    define("to_timestamp", f"DOUBLE -> {INSTANT}", lambda a: as_time(exactly((a * 1e6).round())), _OUT_OF_RANGE)
    define("epoch_ms", f"BIGINT -> {LOCAL}", lambda a: as_time(widened(a) * 1000), _OUT_OF_RANGE)
    define(
        "strptime, to_timestamp, timestamp, datetime", f"VARCHAR VARCHAR! -> {LOCAL}", _read, "{} is not in its format"
    )
    define("try_strptime", f"VARCHAR VARCHAR! -> {LOCAL}", _read)
    define("date, to_date", "VARCHAR VARCHAR! -> DATE", _read, "{} is not in its format")
