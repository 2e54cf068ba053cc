"""Times, as text, Unix seconds or Arrow's own types, to microseconds in UTC. Polars does the reading."""

import datetime

import polars as pl
import pyarrow as pa

from hotset.schemas.errors import SettingsError
from hotset.schemas.logs import LogColumn

_ISO_FORMATS = (
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S%.f UTC",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
)
_SECONDS = r"^-?[0-9]+(\.[0-9]*)?$"
_DATE_AS_NUMBER = r"^(19|20)[0-9][0-9](0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])$"
_SPREADSHEET_DAYS = r"^[2-6][0-9]{4}\.[0-9]*[1-9]"
_MOST_SECONDS = 1e11
"""The year 5138. Any time since 1973 is a greater number in milliseconds, so those cannot pass for seconds."""
_EARLIEST = datetime.datetime(1000, 1, 1, tzinfo=datetime.UTC)
"""`%Y` takes the year 24 for what it says."""


def microseconds(array: pa.Array, column: LogColumn) -> pl.Series:
    """As Int64, with a null for whatever is no time. A time without a zone is in UTC."""
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return pl.Series(array.cast(pa.timestamp("us"), safe=False).cast(pa.int64()))
    if pa.types.is_floating(array.type):
        array = pl.Series(array).cast(pl.String).str.strip_suffix(".0")
    texts = pl.Series(array).cast(pl.String).str.strip_chars()
    if column.format:
        return _parse(texts, column.format)
    found = _from_seconds(texts)
    if found.null_count() > texts.null_count():
        texts = texts.str.replace(" ", "T", literal=True)
    for spelling in _ISO_FORMATS:
        if found.null_count() > texts.null_count():
            found = found.fill_null(_parse(texts.set(found.is_not_null(), None), spelling))
    return found


def fault_of(cell: str, column: LogColumn) -> str:
    """Why a value is no time."""
    text = pl.Series([cell.strip()])
    if column.format:
        return f"is not a time in the format {column.format}"
    if text.str.contains(_DATE_AS_NUMBER).item():
        return 'may be a date or Unix seconds. Give the column a `format`: "%Y%m%d" or "%s"'
    if text.str.contains(_SPREADSHEET_DAYS).item():
        return "looks like a spreadsheet's count of days. Save the column as dates in ISO 8601"
    if text.str.contains(_SECONDS).item():
        return "is too large for Unix seconds. Read milliseconds as an integer, and divide them by 1000 in `sql`"
    return "is not a time in ISO 8601 or Unix seconds. For other spellings, give the column a `format`"


def check_format(column: LogColumn) -> None:
    if column.format is not None:
        try:
            example = pl.Series([_EARLIEST.replace(year=2001)]).dt.to_string(column.format.replace("%#z", "%z"))
            fits = _parse(example, column.format).null_count() == 0
        except pl.exceptions.PolarsError:
            fits = False
        if not fits:
            raise SettingsError(
                f"The format of the column {column.name}, {column.format}, spells no date like %d/%m/%Y."
            )


def _from_seconds(texts: pl.Series) -> pl.Series:
    seconds = texts.cast(pl.Float64, strict=False)
    if seconds.null_count() == len(seconds):
        return seconds.cast(pl.Int64)
    sure = texts.str.contains(_SECONDS) & (seconds.abs() < _MOST_SECONDS)
    sure &= ~texts.str.contains(f"{_DATE_AS_NUMBER}|{_SPREADSHEET_DAYS}")
    return (seconds.set(~sure, None) * 1e6).round().cast(pl.Int64)


def _parse(texts: pl.Series, spelling: str) -> pl.Series:
    if "%H" in spelling and "%M" not in spelling:  # Polars takes no hour without its minute
        texts = texts + " 00"
        spelling += " %M"
    times = texts.str.to_datetime(spelling, time_unit="us", time_zone="UTC", strict=False, cache=False)
    return times.set(times < _EARLIEST, None).cast(pl.Int64)
