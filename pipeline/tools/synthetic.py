"""A seeded log in the shape of Criteo's Kaggle data, of any size.

Each column's skew and missing share were fitted to a 0.3% sample of the real log, and its cardinality is the
real one. A line's wide columns share one popularity, and some columns determine others, as in the real log.
Labels come from a logistic model of the ids and numbers, so there is something to learn.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import kernel
from hotset.pipeline.values import scramble

# fmt: off
# The share that is missing, and the quantiles 0.25, 0.5, 0.75, 0.9 and 0.99 of the rest.
_DENSE = (
    (.451, 0, 1, 3, 9, 39), (0, 0, 3, 35, 183, 2234), (.213, 2, 6, 17, 44, 216), (.214, 2, 4, 10, 18, 41),
    (.026, 329, 2796, 10081, 33560, 345912), (.223, 8, 32, 103, 278, 1323), (.043, 1, 3, 12, 34, 219),
    (.001, 2, 7, 19, 34, 48), (.043, 10, 39, 110, 265, 1003), (.451, 0, 1, 1, 1, 3), (.043, 1, 1, 3, 6, 26),
    (.765, 0, 0, 1, 2, 19), (.214, 2, 4, 10, 20, 49),
)
# The cardinality, the share that is missing, the column that gives its popularity, how fast its tail thins
# out, and the shares of the rest that the commonest 1, 10, 100, ... values take.
_TABLES = (
    (1460, 0, 1, 1.9, (.5, .91, .9907)),
    (583, 0, 18, 2.4, (.114, .402, .864)),
    (10131227, .034, 3, 1, (.026, .107, .271, .448, .6, .705, .785)),
    (2202608, .034, 3, 1, (.037, .173, .389, .621, .79, .89, .965)),
    (305, 0, 5, 1, (.674, .979, .9996)),
    (24, .122, 6, 1, (.451, 1.)),
    (12517, 0, 11, 1.9, (.021, .088, .277, .667)),
    (633, 0, 8, 1.8, (.595, .956, .9976)),
    (3, 0, 9, 1, (.9,)),
    (93145, 0, 10, 2.6, (.222, .277, .423, .713)),
    (5683, 0, 11, 2.5, (.032, .132, .392, .824)),
    (8351593, .034, 3, 1, (.026, .122, .301, .484, .64, .745, .825)),
    (3194, 0, 11, 1.9, (.032, .15, .439, .878)),
    (27, 0, 14, 2.8, (.349, .984)),
    (14992, 0, 15, 2.8, (.015, .091, .404, .846)),
    (5461306, .034, 3, 1, (.026, .123, .336, .541, .7, .805, .885)),
    (10, 0, 17, 1, (.46,)),
    (5652, 0, 18, 2.9, (.032, .215, .601, .959)),
    (2173, .442, 19, 1, (.617, .725, .873, .9947)),
    (4, .442, 20, 1, (.34,)),
    (7046547, .034, 3, 1, (.026, .123, .317, .51, .665, .77, .85)),
    (18, .761, 22, 3.7, (.569, .9999)),
    (15, 0, 23, 4.9, (.437, .9948)),
    (286181, .034, 3, 2.5, (.055, .307, .564, .79)),
    (105, .442, 25, 4.9, (.255, .931)),
    (142572, .442, 3, 2.2, (.074, .259, .486, .757)),
)
# fmt: on
_BLOCK_LINES = 1 << 16
_QUANTILES = (0, 0.25, 0.5, 0.75, 0.9, 0.99, 1)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_MISSING = -(1 << 40)
_FOLLOWING = 0.2
# At Kaggle's size, random draws would have met only two thirds of the wide tables' values. So in a long log the
# rare ones come in turn.
_SWEEP_FROM_LINE = 10**7
_SWEEP_FROM_RANK = 10**5
_BASE_LOGIT = -1.3
_ID_EFFECT = 0.9
_DENSE_EFFECT = 0.55


def generate(lines: int, seed: int) -> Iterator[NDArray[np.uint8]]:
    """The log's text, in blocks of whole lines."""
    from dask.system import CPU_COUNT

    threads = min(CPU_COUNT, 8)
    ahead = deque[Any]()
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, lines, _BLOCK_LINES):
            ahead.append(pool.submit(_block, seed, first, min(lines - first, _BLOCK_LINES)))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _block(seed: int, first: int, lines: int) -> NDArray[np.uint8]:
    generator = np.random.default_rng([seed, first])
    fields = np.empty((1 + len(_DENSE) + len(_TABLES), _BLOCK_LINES), np.int64)
    logits = np.full(_BLOCK_LINES, _BASE_LOGIT)
    # Columns with the same missing share are missing together.
    gaps = {
        share: generator.random(_BLOCK_LINES) < share
        for share in sorted({d[0] for d in _DENSE} | {t[1] for t in _TABLES})
    }

    for index, (missing, *quantiles) in enumerate(_DENSE):
        place = generator.random(_BLOCK_LINES)
        knots = np.log1p([0, *np.add(quantiles, 0.5), 8 * quantiles[-1]])
        numbers = np.expm1(np.interp(place, _QUANTILES, knots)).astype(np.int64)
        numbers[(place < 0.103) & (index == 1)] = -1
        fields[1 + index] = np.where(gaps[missing], _MISSING, numbers)
        logits += _DENSE_EFFECT * (-1) ** index * (place - 0.5) * ~gaps[missing]

    popularity = {source: generator.random(_BLOCK_LINES) for source in sorted({table[2] for table in _TABLES})}
    # A sample with a rare item tends to be rare in its other columns too.
    follows = generator.random(_BLOCK_LINES) < _FOLLOWING
    popularity |= {source: np.where(follows, popularity[3], popularity[source]) for source in (10, 11, 15, 18)}
    for index, (cardinality, missing, source, thinning, shares) in enumerate(_TABLES):
        # Between the fitted points, the share of the commonest n values grows with log n.
        knots = np.log([1, *(10**n + 1 for n in range(len(shares))), cardinality + (not missing)])
        place = popularity[source].copy()
        tail = np.flatnonzero(popularity[source] > shares[-1])
        place[tail] = 1 - (1 - shares[-1]) * ((1 - place[tail]) / (1 - shares[-1])) ** (1 / thinning)
        ranks = np.exp(np.interp(place, [0, *shares, 1], knots)).astype(np.uint64)
        if first >= _SWEEP_FROM_LINE and cardinality > 10 * _SWEEP_FROM_RANK:
            rare = np.flatnonzero((ranks > _SWEEP_FROM_RANK) & ~gaps[missing])
            turns = int(first * (1 - shares[5]) * (1 - missing)) + np.arange(len(rare))
            ranks[rare] = _SWEEP_FROM_RANK + 1 + turns % (cardinality - _SWEEP_FROM_RANK - 1)
        hashed = scramble(ranks + np.uint64(index << 32))
        fields[1 + len(_DENSE) + index] = np.where(gaps[missing], _MISSING, (hashed >> np.uint64(32)).view(np.int64))
        logits += _ID_EFFECT * ((hashed & np.uint64(0xFFFF)) / 0xFFFF - 0.5) * ~gaps[missing]

    fields[0] = generator.random(_BLOCK_LINES) < 1 / (1 + np.exp(-logits))
    text = np.empty(lines * 10 * len(fields), np.uint8)
    return text[: _format(np.ascontiguousarray(fields[:, :lines].T), 1 + len(_DENSE), text)]


@kernel
def _format(lines: NDArray[np.int64], decimals: int, text: NDArray[np.uint8]) -> int:
    """The first `decimals` fields of each line in decimal, and the rest in hex. Returns the text's length."""
    at = 0
    for line in lines:
        for column, value in enumerate(line):
            if value != _MISSING and column >= decimals:
                for digit in range(8):
                    text[at + digit] = _HEX[value >> 28 - 4 * digit & 15]
                at += 8
            elif value != _MISSING:
                text[at] = ord("-")
                at += value < 0
                left = abs(value)
                digits = 1
                while left >= 10**digits:
                    digits += 1
                for digit in range(digits):
                    text[at + digits - 1 - digit] = _HEX[left % 10]
                    left //= 10
                at += digits
            text[at] = 9 if column < len(line) - 1 else 10  # a tab or a newline
            at += 1
    return at
