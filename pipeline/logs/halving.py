"""Which of many lines made a library's call fail. Polars says only that one did."""

from collections.abc import Callable, Iterator

import polars as pl

FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def culprits(attempt: Callable[[int, int], object], start: int, stop: int) -> Iterator[tuple[int, str]]:
    """Each line for which `attempt(line, line + 1)` fails, in order, with the library's words."""
    try:
        attempt(start, stop)
    except FAILURES as error:
        if stop - start == 1:
            yield start, first_sentence(error)
        else:
            middle = (start + stop) // 2
            yield from culprits(attempt, start, middle)
            yield from culprits(attempt, middle, stop)


def first_sentence(error: BaseException) -> str:
    """Polars goes on with hints for its own users, and a plan of the query."""
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:300].rstrip(".")
