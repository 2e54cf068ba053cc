"""Which of a schema's columns a name is, and which it resembles. A likeness only ever leads to a refusal."""

import collections
import difflib
import functools
import re
from collections.abc import Sequence

from hotset.pipeline.parse.form import PASSED_OVER
from hotset.schemas.logs import LogSchema

_SIMILAR = 0.8
_SHARED_WORD = 0.5
_LONGEST_NAME = 64
_MOST_COMPARED = 32
"""A part that more names share than this tells nothing, and comparing them all would be quadratic."""


def slots_by_name(names: Sequence[str], schema: LogSchema) -> list[int]:
    known = schema.slot_of_name
    return [known.get(name.strip(" \xa0#").lower(), known.get(name.lower(), PASSED_OVER)) for name in names]


def resembled(key: str, schema: LogSchema) -> list[int]:
    """The slots of the columns that a key could be a misspelling of."""
    numbers = re.findall(r"[1-9]\d*", key[:_LONGEST_NAME])
    likeness = _index_by_numbers(schema).likeness(key, tuple(map(int, numbers)))
    return [slot for slot, score in likeness.items() if score >= _SIMILAR]


@functools.lru_cache(maxsize=8)  # a log's many files share one header
def likenesses(header: tuple[str, ...], schema: LogSchema) -> list[dict[int, float]]:
    """For each name of a header, the slots of the columns that it resembles, and how much: above 0, and up to 1."""
    known = _known_names(schema)
    index = _Index(known, _places_in_series([name for _, name in known]))
    return list(map(index.likeness, header, _places_in_series(header)))


@functools.lru_cache(maxsize=8)
def _index_by_numbers(schema: LogSchema) -> "_Index":
    known = _known_names(schema)
    return _Index(known, [tuple(map(int, re.findall(r"[1-9]\d*", name[:_LONGEST_NAME]))) for _, name in known])


def _known_names(schema: LogSchema) -> list[tuple[int, str]]:
    return [(slot, name) for slot, c in enumerate(schema.columns) if c.is_field for name in (c.name, *c.aliases)]


class _Index:
    """Names by their parts. Only those of one `group` are compared."""

    def __init__(self, names: list[tuple[int, str]], groups: Sequence[tuple[int, ...]]) -> None:
        self._by_part = collections.defaultdict(list)
        for (slot, name), group in zip(names, groups, strict=True):
            for part in _parts(name):
                self._by_part[group, part].append((slot, _stem(name), frozenset(_words(name))))

    def likeness(self, name: str, group: tuple[int, ...]) -> dict[int, float]:
        sharing = (self._by_part.get((group, part), ()) for part in _parts(name))
        others = {other for found in sharing if len(found) <= _MOST_COMPARED for other in found}
        stem, words = _stem(name), _words(name)
        scores = [(max(_likeness(stem, other), _SHARED_WORD * bool(words & own)), slot) for slot, other, own in others]
        return {slot: score for score, slot in sorted(scores) if score}


def _stem(name: str) -> str:
    """Its letters, without RecBole's type or a last `id`."""
    letters = re.sub(r"[\W\d_]", "", name[:_LONGEST_NAME].casefold().split(":")[0])
    return letters.removesuffix("id") if len(letters) > 2 else letters


def _words(name: str) -> set[str]:
    """Of os_name or osName, os and name. A single letter, or `id`, tells nothing."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:_LONGEST_NAME].split(":")[0])
    return set(re.findall(r"[^\W\d_]{2,}", spaced.casefold())) - {"id"}


def _parts(name: str) -> set[str]:
    stem = _stem(name)
    return {stem, *(stem[start : start + 2] for start in range(len(stem) - 1)), *_words(name)}


def _places_in_series(names: Sequence[str]) -> list[tuple[int, int]]:
    """Each name's place among the names that differ from it in their numbers, and how many they are.

    So cat_0 of cat_0 to cat_25 is compared with the first of a series of 26, and Spark's _c1 of 40 is not C1.
    """
    series = collections.defaultdict(list)
    for index in sorted(range(len(names)), key=lambda n: [int(run) for run in re.findall(r"\d{1,18}", names[n])]):
        series[_stem(names[index])].append(index)
    places = {index: (place, len(members)) for members in series.values() for place, index in enumerate(members)}
    return [places[index] for index in range(len(names))]


def _likeness(one: str, other: str) -> float:
    short, long = sorted((one, other), key=len)
    if len(short) < 3:
        return float(short == long != "")
    if long.startswith(short) or long.endswith(short) or (len(short) > 3 and short in long):
        return _SIMILAR + (1 - _SIMILAR) * len(short) / len(long)
    if 2 * len(short) < len(long) or len(set(short) - set(long)) > 2:  # spares most pairs the slow comparison
        return 0.0
    ratio = difflib.SequenceMatcher(None, short, long).ratio()
    return ratio if ratio >= _SIMILAR else 0.0
