"""Python's `strptime` for a whole column. Polars' own gives `%f`, `%y` and `%Z` other meanings, and skips a zone."""

import functools
import re

import polars as pl

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_PATTERNS = {
    "Y": "[0-9]{4}",
    "y": "[0-9]{2}",
    "m": "1[0-2]|0?[1-9]",
    "b": "|".join(month[:3] for month in _MONTHS),
    "B": "|".join(_MONTHS),
    "d": "3[01]|[12][0-9]|[0 ]?[1-9]",
    "j": "36[0-6]|3[0-5][0-9]|[12][0-9][0-9]|0?[1-9][0-9]|0{0,2}[1-9]",
    "a": "|".join(day[:3] for day in _DAYS),
    "A": "|".join(_DAYS),
    "H": "2[0-3]|[01]?[0-9]",
    "I": "1[0-2]|0?[1-9]",
    "p": "am|pm",
    "M": "[0-5]?[0-9]",
    "S": "6[01]|[0-5]?[0-9]",
    "f": "[0-9]{1,6}",
    "z": "[+-](?:[01][0-9]|2[0-3]):?[0-5][0-9]|(?-i:Z)",
    "Z": "utc|gmt",
    "s": r"-?[0-9]+(?:\.[0-9]*)?",
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d", "%:z": "%z"}
"""C's `strftime` has these, and Python's `strptime` gives them no other meaning."""
_RIVALS = ("Yy", "mbBj", "dj", "HI")


def without_shorthands(format: str) -> str:
    return re.sub(r"%:?.", lambda found: _SHORTHANDS.get(found[0], found[0]), format)


@functools.cache
def pattern_of(format: str) -> str:
    """A regular expression with a group for each directive. A ValueError has the rest of a sentence on the format."""
    pieces = []
    used: list[str] = []
    for token in re.findall(r"%.?|\s+|.", without_shorthands(format)):
        if token[0] != "%" or token == "%%":
            pieces.append(r"\s+" if token.isspace() else rf"\x{{{ord(token[0]):x}}}")
        elif token[1:] not in _PATTERNS:
            raise ValueError(f"has {token}, and hotset reads {' '.join(f'%{name}' for name in _PATTERNS)}")
        else:
            pieces.append(f"(?P<{token[1]}>{_PATTERNS[token[1]]})")
            used.append(token[1])
    if len(set(used)) < len(used) or any(len(set(used) & set(rivals)) > 1 for rivals in _RIVALS):
        raise ValueError("gives a part of the time twice")
    if not set(used) & set("Yy") if "s" not in used else len(used) > 1:
        raise ValueError("needs a year, as %d/%m/%Y has, or else %s alone")
    # Python takes the first match, and then fails if any text is left.
    return f"(?is)^{''.join(pieces)}(?P<rest>.*)"


def microseconds(texts: pl.Series, format: str) -> pl.Series:
    """As Int64, with a null for what does not fit."""
    parts = texts.str.extract_groups(pattern_of(format)).struct.unnest()

    def number(name: str, default: int = 0) -> pl.Expr:
        return pl.col(name).str.strip_chars().cast(pl.Int64) if name in parts else pl.lit(default, pl.Int64)

    if "s" in parts:
        time = (pl.col("s").cast(pl.Float64) * 1e6).round().cast(pl.Int64, strict=False)
        return parts.select(pl.when(pl.col("rest") == "").then(time)).to_series()

    year = number("Y") if "Y" in parts else (number("y") + 31) % 100 + 1969
    month = number("m", 1)
    for name in {"b", "B"} & set(parts.columns):
        numbers = {month[:3]: number for number, month in enumerate(_MONTHS, 1)}
        month = pl.col(name).str.to_lowercase().str.head(3).replace_strict(numbers, default=None)
    first = pl.date(year, month, 1)
    days = first.cast(pl.Int64) + number("d", 1) + number("j", 1) - 2
    hours = number("H") + number("I") % 12
    if "I" in parts and "p" in parts:
        hours += 12 * (pl.col("p").str.to_lowercase() == "pm").cast(pl.Int64)
    minutes = (days * 24 + hours) * 60 + number("M")
    if "z" in parts:
        offset = pl.col("z").str.replace(":", "").str.replace("Z", "0").cast(pl.Int64)
        minutes -= offset.sign() * (offset.abs() // 100 * 60 + offset.abs() % 100)
    time = (minutes * 60 + number("S")) * 10**6
    if "f" in parts:
        time += pl.col("f").str.pad_end(6, "0").cast(pl.Int64)
    exists = (number("d", 1) <= first.dt.month_end().dt.day()) & (number("S") < 60)
    return parts.select(pl.when(exists & (pl.col("rest") == "")).then(time)).to_series()
