"""A guess at a column's role and type, from its name and its first values, with the reason in a few words."""

import re
import statistics
from dataclasses import dataclass, replace
from typing import Any

from hotset.pipeline.drafts import shapes
from hotset.pipeline.drafts.peek import Cell, Nested
from hotset.pipeline.logs import lines
from hotset.schemas.logs import LogColumn

_ENTITIES = r"user|item|product|customer|visitor|device|movie|ad|shop|sku|asin|reviewer|author|uid"
_IDS = rf"({_ENTITIES}|session|cat(egory)?|campaign|site|app|brand)(id)?|ids?|key|code|type|class|kind|pos|zip|status"
_CALENDAR = r"hour|day|weekday|month|year"
_AMOUNTS = r"count|cnt|num|n|total|sum|price|amount|cost|age|duration|length|size|score|rate|quantity|votes|integer"
_TIMES = r"time|timestamp|ts|date|datetime|at|created|updated"
_FREE_TEXTS = r"text|review|summary|comment|description|body|title"
_FILLERS = ("?", "-", "--", ".", "unknown", "undefined")
_SEPARATORS = "|^;, "
_LONGEST_LIST = 100
_ROWS_TO_TELL_UNIQUE = 100
_UNIX_SECONDS = (8e8, 2.2e9)
"""From 1995 to 2039."""


@dataclass(frozen=True)
class Guess:
    column: LogColumn
    why: str


@dataclass(frozen=True)
class _Seen:
    """A column's values that are not missing, and the type that a RecBole header gives it, if any."""

    name: str
    declared: str
    cells: list[str]

    @property
    def distinct(self) -> set[str]:
        return set(self.cells)

    @property
    def is_nearly_unique(self) -> bool:
        return len(self.cells) >= _ROWS_TO_TELL_UNIQUE and len(self.distinct) >= 0.98 * len(self.cells)

    def is_named(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in shapes.words_of(self.name))

    def guess(self, role: str, type: str | None, why: str, **keys: Any) -> Guess:
        example = f", such as {self.cells[0][:30]!r}" if self.cells else ""
        return Guess(LogColumn(self.name, role, type, **keys), why.replace("{}", example))


def guess_column(name: str, declared: str, cells: list[Cell], delimiter: str) -> Guess:
    """`name` is a safe one. `delimiter` is the log's, which cannot also separate the entries of a list."""
    seen = _Seen(name, declared, [cell for cell in cells if isinstance(cell, str) and not shapes.is_missing(cell)])
    lists = [cell for cell in cells if isinstance(cell, list)]
    if any(isinstance(cell, Nested) for cell in cells) or (lists and seen.cells):
        return seen.guess("ignore", None, "nested or binary values, which hotset does not read")
    if any(lists):
        return _list(seen, lists)
    if not seen.cells:
        return seen.guess("ignore", None, "no value in these rows")
    if not all(map(shapes.is_text, seen.distinct)):
        return seen.guess("ignore", None, "text that is not UTF-8, or that holds a NUL or a carriage return")
    if {cell.lower() for cell in seen.distinct} <= {"true", "false"}:
        return seen.guess("categorical", "integer", "true or false, which are read as 1 and 0")
    return _time(seen) or _id(seen) or _number(seen, delimiter) or _text(seen, delimiter)


def _time(seen: _Seen) -> Guess | None:
    use = f"; a rule can make a feature of it, as EXTRACT(HOUR FROM {shapes.in_sql(seen.name)})"
    if all(map(shapes.is_iso_time, seen.distinct)):
        return seen.guess("keep", "timestamp", "times{}" + use)
    if formats := shapes.time_formats(seen.distinct):
        if formats[1:]:
            why = f'dates{{}}; set type = "timestamp", and a format of {" or ".join(formats)}'
            return seen.guess("keep", "string", why)
        return seen.guess("keep", "timestamp", "times{}" + use, format=formats[0])
    if not all(map(shapes.is_number, seen.distinct)) or (seen.is_named(_IDS) and not seen.is_named(_TIMES)):
        return None
    numbers = list(map(shapes.as_number, seen.cells))
    first, last = _UNIX_SECONDS
    whole = all(map(shapes.is_integer, seen.distinct))
    if _mostly([first < number < last for number in numbers]) and (whole or seen.is_named(_TIMES)):
        return seen.guess("keep", "timestamp", "taken for Unix seconds{}" + use)
    if seen.is_named(_TIMES) and whole and statistics.median(numbers) > last:
        return seen.guess("keep", "integer", "a time, but not in Unix seconds{}")
    return None


def _id(seen: _Seen) -> Guess | None:
    """Values that give themselves away as ids, whatever their name."""
    fillers = seen.distinct & {"-1", *_FILLERS}
    if digits := shapes.hex_digits(seen.distinct - fillers):
        return _categorical(seen, "hex", "hex ids{}", digits=digits, missing=tuple(sorted(fillers)))
    if all(re.fullmatch(r"[0-9]+", cell) for cell in seen.distinct):
        if zeros := sorted(filter(shapes.has_leading_zero, seen.distinct)):
            return _categorical(seen, "string", f"ids whose leading zeros count, such as {zeros[0][:30]!r}")
        if not all(map(shapes.is_integer, seen.distinct)):
            return _categorical(seen, "string", "ids too long for 64 bits{}")
    return None


def _number(seen: _Seen, delimiter: str) -> Guess | None:
    fillers = tuple(sorted(cell for cell in seen.distinct if cell.lower() in _FILLERS))
    seen = replace(seen, cells=[cell for cell in seen.cells if cell not in fillers])
    are_integers = all(map(shapes.is_integer, seen.distinct))
    if delimiter == ";":
        seen = replace(seen, cells=[re.sub(lines.DECIMAL_COMMA, r"\1.\2", cell) for cell in seen.cells])
    if not seen.cells or not all(map(shapes.is_number, seen.distinct)):
        return None
    guess = (_integer_id(seen) if are_integers else None) or _dense(seen)
    return replace(guess, column=replace(guess.column, missing=fillers))


def _integer_id(seen: _Seen) -> Guess | None:
    numbers = list(map(shapes.as_number, seen.cells))
    if seen.declared == "float" or re.fullmatch(r"I\d+", seen.name):  # as Criteo names its counts
        return None
    if seen.is_named(_AMOUNTS) and not seen.is_named("ids?") and seen.declared != "token":
        return None
    if seen.declared == "token" or seen.is_named(_IDS) or re.fullmatch(r"C\d+", seen.name):
        return _categorical(seen, "integer", "integers named like ids{}")
    if seen.is_named(_CALENDAR):
        return _categorical(seen, "integer", "integers named like a part of the calendar{}")
    if set(numbers) <= {0, 1}:
        return _categorical(seen, "integer", "a flag of 0 or 1")
    # Counts start at 0 or 1, and most of them are small.
    least = min(numbers)
    middle = statistics.median(numbers)
    if least < 0 or (4 * middle <= max(numbers) and (least == 0 or (least == 1 and middle <= 100))):
        return None
    return _categorical(seen, "integer", 'integers taken for ids{}; role = "dense" if they are amounts')


def _dense(seen: _Seen) -> Guess:
    numbers = list(map(shapes.as_number, seen.cells))
    span = f"numbers from {min(numbers):g} to {max(numbers):g}"
    negative = sum(number < 0 for number in numbers)
    if max(map(abs, numbers)) <= 10:
        return seen.guess("dense", "float", span, transform="none")
    if 4 * negative > len(numbers):
        return seen.guess("dense", "float", f"{span}; scale them with `sql`, as they are large", transform="none")
    return seen.guess("dense", "float", span + "; log1p reads negative ones as 0" * bool(negative), transform="log1p")


def _text(seen: _Seen, delimiter: str) -> Guess:
    if _mostly([bool(re.fullmatch(r"\[.*\]|\{.*\}", cell, re.DOTALL)) for cell in seen.cells]):
        return seen.guess("ignore", None, "nested values spelt as text{}")
    if all(shapes.is_number(cell.replace(",", "")) for cell in seen.distinct) and _has_number_commas(seen):
        return seen.guess("ignore", None, "numbers with commas{}; a rule can read them, with REPLACE and CAST")
    for separator in _SEPARATORS.replace(delimiter or "\n", ""):
        if _separates(separator, seen):
            return _list(seen, [cell.split(separator) for cell in seen.cells], separator)
    words = statistics.mean(len(cell.split()) for cell in seen.cells)
    is_varied = 2 * len(seen.distinct) > len(seen.cells)
    if is_varied and (words >= 4 or (words > 1 and seen.is_named(_FREE_TEXTS))):
        return seen.guess("ignore", None, "free text{}")
    return _categorical(seen, "string", "strings{}")


def _has_number_commas(seen: _Seen) -> bool:
    """As in 2,5 or 1,234.5, and not in a list of ids."""
    spelling = r"[+-]?(\d+(,\d+)?|\d{1,3}(,\d{3})*(\.\d+)?)"
    return not seen.is_named(_IDS) and all(re.fullmatch(spelling, cell) for cell in seen.distinct)


def _separates(separator: str, seen: _Seen) -> bool:
    if seen.declared.endswith("_seq"):
        return separator == " "
    entries = [entry for cell in seen.cells for entry in cell.split(separator)]
    if 10 * sum(separator in cell for cell in seen.cells) < len(seen.cells):
        return False
    if separator == " ":
        return all(entry and shapes.is_value(entry) and ":" not in entry for entry in set(entries))
    return not any(entry.startswith(" ") for entry in entries)  # as in prose


def _list(seen: _Seen, lists: list[list[str]], separator: str | None = None) -> Guess:
    entries = {entry for own in lists for entry in own if entry}
    digits = shapes.hex_digits(entries)
    are_integers = all(map(shapes.is_integer, entries)) and not any(map(shapes.has_leading_zero, entries))
    has_fractions = not digits and all(map(shapes.is_number, entries)) and any("." in entry for entry in entries)
    if seen.declared == "float_seq" or (has_fractions and not are_integers):
        return seen.guess("ignore", None, "lists of amounts; a list can hold only ids")
    if not all(map(shapes.is_text, entries)):
        return seen.guess("ignore", None, "lists of text that is not UTF-8")
    longest = max(map(len, lists))
    return seen.guess(
        "categorical",
        "integer" if are_integers else "hex" if digits else "string",
        f"lists of up to {longest:,} in these rows{{}}; a longer one than max_length keeps its last entries",
        digits=digits or 8,
        max_length=min(longest, _LONGEST_LIST),
        separator=separator,
    )


def _categorical(seen: _Seen, type: str, why: str, **keys: Any) -> Guess:
    """Users and items are often nearly unique among a log's first rows, and then repeat."""
    if seen.is_nearly_unique and not seen.is_named(rf"({_ENTITIES})(id)?"):
        why = 'nearly unique{}, so only copied to the shards; role = "categorical" if they repeat later'
        return seen.guess("keep", "string" if type == "hex" else type, why)
    return seen.guess("categorical", type, f"{len(seen.distinct):,} distinct: {why}", **keys)


def _mostly(facts: list[bool]) -> bool:
    return sum(facts) >= 0.95 * len(facts)
