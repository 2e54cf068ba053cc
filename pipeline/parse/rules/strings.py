"""The operators and functions of strings."""

import operator
import re
from typing import Any

import polars as pl
import pyarrow.compute as pc

from hotset.pipeline.parse.rules.arrays import entry
from hotset.pipeline.parse.rules.overloads import by_arrow, define, exactly, widened

_LONGEST_PADDING = 4096
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_ASCII_CLASSES = {
    "d": "[0-9]",
    "D": "[^0-9]",
    "w": "[[:word:]]",
    "W": "[[:^word:]]",
    "s": r"[\t\n\f\r ]",
    "S": r"[^\t\n\f\r ]",
    "b": r"(?-u:\b)",
}

# Letter by letter, as in DuckDB. Polars makes two letters of some.
_lower = by_arrow(pc.utf8_lower, pl.String)
_upper = by_arrow(pc.utf8_upper, pl.String)


def _regex(pattern: str) -> str:
    """In DuckDB, \\d and its kin are ASCII only."""
    return re.sub(r"(?s)\\(.)", lambda escape: _ASCII_CLASSES.get(escape[1], escape[0]), pattern)


def _like(texts: pl.Expr, pattern: str, escape: str = "") -> pl.Expr:
    tokens = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    if len(escape) > 1 or escape in tokens:
        raise ValueError("has an ESCAPE that is not one character, or that ends its pattern")
    pieces = ({"%": ".*", "_": "."}.get(token, pl.escape_regex(token[-1])) for token in tokens)
    return texts.str.contains(f"(?s)^{''.join(pieces)}$")


def _substring(texts: pl.Expr, start: pl.Expr, length: pl.Expr | None = None) -> pl.Expr:
    """A negative start counts from the end, and a negative length goes backward."""
    size = texts.str.len_chars().cast(pl.Int128)
    first = pl.when(start < 0).then(size + start).otherwise(widened(start) - 1)
    end = first + (size + first.abs() if length is None else length)
    low = pl.when(first < end).then(first).otherwise(end).clip(0, size)
    high = pl.when(first < end).then(end).otherwise(first).clip(0, size)
    return pl.when(end.is_not_null()).then(texts.str.slice(exactly(low), exactly(high - low)))


def _from_end(take: Any) -> Any:
    """LEFT or RIGHT. A negative count leaves out that many at the other end."""

    def compute(texts: pl.Expr, count: pl.Expr) -> pl.Expr:
        size = texts.str.len_chars().cast(pl.Int64)
        return take(texts, pl.when(count < 0).then(size + count).otherwise(count).clip(0, size))  # type: ignore[no-any-return]

    return compute


def _padded(*, on_left: bool) -> Any:
    def compute(texts: pl.Expr, length: int, filler: str = " ") -> pl.Expr:
        if length > _LONGEST_PADDING or not filler:
            raise ValueError(f"pads with nothing, or to more than {_LONGEST_PADDING:,} characters")
        kept = texts.str.head(max(length, 0))
        padding = pl.repeat(filler * length, pl.len()).str.head(max(length, 0) - kept.str.len_chars())
        return padding + kept if on_left else kept + padding

    return compute


def _extracted(texts: pl.Expr, pattern: str, group: int = 0) -> pl.Expr:
    return pl.when(texts.is_not_null()).then(texts.str.extract(_regex(pattern), group).fill_null(""))


def _replaced(texts: pl.Expr, pattern: str, value: str, options: str = "") -> pl.Expr:
    if options not in ("", "g"):
        raise ValueError("gives REGEXP_REPLACE other options than 'g'. Write (?i) in the pattern to ignore case")
    value = re.sub(r"\\(\d)", r"${\1}", value.replace("$", "$$"))
    # In a group, since Polars takes a pattern without special characters for plain text, and its replacement too.
    return (texts.str.replace_all if options else texts.str.replace)(f"(?:{_regex(pattern)})", value)


def _joined(separator: str, *parts: pl.Expr) -> pl.Expr:
    return pl.concat_str(parts, separator=separator, ignore_nulls=True)


def _matches(texts: pl.Expr, pattern: str, flags: str = "") -> pl.Expr:
    return texts.str.contains(f"(?{flags}:{_regex(pattern)})")


def _ilike(texts: pl.Expr, pattern: str, escape: str = "") -> pl.Expr:
    return _like(_lower(texts), pc.utf8_lower(pattern).as_py(), escape)


def _replaced_text(texts: pl.Expr, old: str, new: str) -> pl.Expr:
    return texts.str.replace_all(old, new, literal=True) if old else texts


def _position(texts: pl.Expr, part: str) -> pl.Expr:
    before = texts.str.splitn(part, 2).struct[0].str.len_chars() + 1 if part else pl.lit(1)
    return pl.when(texts.str.contains(part, literal=True)).then(before).when(texts.is_not_null()).then(0)


def _split(texts: pl.Expr, separator: str) -> pl.Expr:
    if not separator:
        raise ValueError("splits at an empty string")
    return texts.str.split(separator)


def _split_part(texts: pl.Expr, separator: str, number: int) -> pl.Expr:
    return pl.when(texts.is_not_null()).then(entry(_split(texts, separator), pl.lit(number, pl.Int64)).fill_null(""))


def define_all() -> None:
    define("||", "VARCHAR VARCHAR -> VARCHAR", operator.add)
    define("concat", "VARCHAR ... -> VARCHAR", lambda *parts: _joined("", *parts))
    define("concat_ws", "VARCHAR! VARCHAR ... -> VARCHAR", _joined)
    define("lower", "VARCHAR -> VARCHAR", _lower)
    define("upper", "VARCHAR -> VARCHAR", _upper)
    define("initcap, reverse, normalize", "VARCHAR -> VARCHAR")
    define("normalize", "VARCHAR VARCHAR! -> VARCHAR", lambda a, form: a.str.normalize(form.upper()))
    define("length, char_length, character_length, octet_length, bit_length", "VARCHAR -> BIGINT")
    define("strpos", "VARCHAR VARCHAR! -> BIGINT", _position)
    define("starts_with, ^@", "VARCHAR VARCHAR -> BOOLEAN", lambda a, b: a.str.starts_with(b))
    define("ends_with", "VARCHAR VARCHAR -> BOOLEAN", lambda a, b: a.str.ends_with(b))
    define("contains", "VARCHAR VARCHAR -> BOOLEAN", lambda a, b: a.str.contains(b, literal=True))
    define("left", "VARCHAR BIGINT -> VARCHAR", _from_end(lambda a, n: a.str.head(n)))
    define("right", "VARCHAR BIGINT -> VARCHAR", _from_end(lambda a, n: a.str.tail(n)))
    define("replace", "VARCHAR VARCHAR! VARCHAR! -> VARCHAR", _replaced_text)
    define("split_part", "VARCHAR VARCHAR! BIGINT! -> VARCHAR", _split_part)
    define("string_to_array", "VARCHAR VARCHAR! -> VARCHAR[]", _split)
    for name, method in {"trim": "strip_chars", "ltrim": "strip_chars_start", "rtrim": "strip_chars_end"}.items():
        for rest in ("", "VARCHAR!"):
            define(name, f"VARCHAR {rest} -> VARCHAR", lambda a, marks=_SPACES, f=method: getattr(a.str, f)(marks))
    for rest in ("", "BIGINT"):
        define("substr, substring", f"VARCHAR BIGINT {rest} -> VARCHAR", _substring)
    for rest in ("", "VARCHAR!"):
        define("lpad", f"VARCHAR BIGINT! {rest} -> VARCHAR", _padded(on_left=True))
        define("rpad", f"VARCHAR BIGINT! {rest} -> VARCHAR", _padded(on_left=False))
        define("like", f"VARCHAR VARCHAR! {rest} -> BOOLEAN", _like)
        define("ilike", f"VARCHAR VARCHAR! {rest} -> BOOLEAN", _ilike)
        define("regexp_replace", f"VARCHAR VARCHAR! VARCHAR! {rest} -> VARCHAR", _replaced)
        define("regexp_like, regexp_matches", f"VARCHAR VARCHAR! {rest} -> BOOLEAN", _matches)
    define("~", "VARCHAR VARCHAR! -> BOOLEAN", _matches)
    define("~*", "VARCHAR VARCHAR! -> BOOLEAN", lambda texts, pattern: _matches(texts, pattern, "i"))
    define("regexp_extract", "VARCHAR VARCHAR! -> VARCHAR", _extracted)
    define("regexp_extract", "VARCHAR VARCHAR! BIGINT! -> VARCHAR", _extracted)
