"""How much a header's names resemble a schema's. This only ever leads to a refusal, never to a match."""

import collections
import difflib
import functools
import re
from collections.abc import Sequence

from hotset.schemas.logs import LogSchema

SIMILAR = 0.8
_SHARED_WORD = 0.5


@functools.lru_cache(maxsize=8)  # the work is quadratic in the columns, and a log's many files share one header
def likenesses(header: tuple[str, ...], schema: LogSchema) -> list[dict[int, float]]:
    """For each name, the slots of the columns that it resembles, and how much: above 0, and up to 1."""
    known = [(slot, name) for slot, c in enumerate(schema.columns) if not c.sql for name in (c.name, *c.aliases)]
    by_place = collections.defaultdict(list)
    for (slot, name), (stem, place) in zip(known, _in_series([name for _, name in known]), strict=True):
        by_place[place].append((slot, stem, _words(name)))
    found = []
    for name, (stem, place) in zip(header, _in_series(header), strict=True):
        words = _words(name)
        scores = sorted(
            (max(_likeness(stem, other), _SHARED_WORD * bool(words & its_words)), slot)
            for slot, other, its_words in by_place[place]
        )
        found.append({slot: score for score, slot in scores if score})
    return found


def _words(name: str) -> set[str]:
    """Of os_name or osName, os and name. A single letter, or `id`, tells nothing."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.split(":")[0])
    return set(re.findall(r"[^\W\d_]{2,}", spaced.casefold())) - {"id"}


def _in_series(names: Sequence[str]) -> list[tuple[str, tuple[int, int]]]:
    """Each name's letters, its place among the names that differ from it in their numbers, and how many they are.

    So cat_0 of cat_0 to cat_25 is compared with the first of a series of 26, and Spark's _c1 of 40 is not C1.
    """
    stems = [re.sub(r"[\W\d_]", "", name.casefold().split(":")[0]) for name in names]
    stems = [stem.removesuffix("id") if len(stem) > 3 else stem for stem in stems]
    series = collections.defaultdict(list)
    for index in sorted(range(len(names)), key=lambda n: [int(run) for run in re.findall(r"\d{1,18}", names[n])]):
        series[stems[index]].append(index)
    places = {index: (place, len(members)) for members in series.values() for place, index in enumerate(members)}
    return [(stem, places[index]) for index, stem in enumerate(stems)]


def _likeness(one: str, other: str) -> float:
    short, long = sorted((one, other), key=len)
    if len(short) < 3:
        return float(short == long != "")
    if long.startswith(short) or long.endswith(short) or (len(short) > 3 and short in long):
        return SIMILAR + (1 - SIMILAR) * len(short) / len(long)
    if 2 * len(short) < len(long) or len(set(short) - set(long)) > 2:  # spares most pairs the slow comparison
        return 0.0
    ratio = difflib.SequenceMatcher(None, short, long).ratio()
    return ratio if ratio >= SIMILAR else 0.0
