"""Many batches as one, which is how they pass from the reader through skipping to the device.

A window holds no batch. It holds large arrays of samples, and says which of them make up each batch:

    parts    [a b c d e] [f g h]
    order    0 1 5 6 3 4
    bounds   0 2 4 6                the batches are ab, fg and de; c and h are in none

So to interleave, drop or regroup samples is to work on `order`, and a sample is copied only once, on its way
to the device. A `Batch` is made when someone asks for it.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.memory import WINDOW_PLACES, WINDOW_SAMPLES
from hotset.trainer import threads
from hotset.trainer.reader.batch import Batch, check_shapes, concatenate, take
from hotset.trainer.reader.columns import Columns
from hotset.trainer.reader.ragged import bounds_of

T = TypeVar("T")


def window_samples_of(columns: Columns) -> int:
    """The most that a window should hold once its lists are padded."""
    return columns.samples_within(WINDOW_SAMPLES, places_each=WINDOW_PLACES)


def tell_nobody(step: int) -> None:
    pass


@dataclass(frozen=True, kw_only=True, eq=False)
class Window:
    parts: Sequence[Batch]
    """At least one."""
    order: NDArray[np.int64]
    """Samples, numbered through the parts."""
    bounds: NDArray[np.int64]
    """[batches + 1]: where each batch starts in `order`."""
    hot: NDArray[np.bool_]
    """[batches]: each one's `is_hot`."""
    steps: NDArray[np.int64]
    """[batches + 1]: the source's position once each batch has been given out, and once all have."""
    tell: Callable[[int], None] = tell_nobody
    """Sets that position. Whoever gives out the batches calls it, since windows are drawn ahead."""

    @classmethod
    def of(cls, batch: Batch) -> "Window":
        check_shapes(batch)
        return cls(
            parts=[batch],
            order=np.arange(len(batch)),
            bounds=np.array([0, len(batch)]),
            hot=np.array([batch.is_hot], bool),
            steps=np.zeros(2, np.int64),
        )

    def __len__(self) -> int:
        """The number of batches."""
        return len(self.hot)

    def __iter__(self) -> Iterator[Batch]:
        for index in range(len(self)):
            self.tell(int(self.steps[index]))
            yield self.batch(index)
        self.tell(int(self.steps[-1]))

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        """[parts + 1]: the number of each part's first sample."""
        return bounds_of([len(part) for part in self.parts])

    def batch(self, index: int) -> Batch:
        return self.gather(self.order[self.bounds[index] : self.bounds[index + 1]], bool(self.hot[index]))

    def labelled(self, index: int) -> bool:
        """Whether a batch that is not empty has labels."""
        part = self.starts.searchsorted(self.order[self.bounds[index]], side="right") - 1
        return self.parts[int(part)].labels is not None

    def gather(self, samples: NDArray[np.int64], is_hot: bool) -> Batch:
        """Some samples, by their numbers. If they are a whole part, it is that very object."""
        if (samples[1:] < samples[:-1]).any():
            ascending = np.sort(samples)
            return take(self.gather(ascending, is_hot), ascending.searchsorted(samples), is_hot)
        cuts = samples.searchsorted(self.starts)
        pieces = []
        for number in (cuts[1:] > cuts[:-1]).nonzero()[0].tolist():
            part = self.parts[number]
            chosen = samples[cuts[number] : cuts[number + 1]] - self.starts[number]
            whole = len(chosen) == len(part) and part.is_hot == is_hot
            pieces.append(part if whole else take(part, chosen, is_hot))
        return concatenate(pieces or [take(self.parts[0], samples, is_hot)])

    def cut(self, first: int, end: int) -> "Window":
        """The batches from `first` to `end`."""
        return dataclasses.replace(
            self,
            order=self.order[self.bounds[first] : self.bounds[end]],
            bounds=self.bounds[first : end + 1] - self.bounds[first],
            hot=self.hot[first:end],
            steps=np.append(self.steps[first:end], self.steps[-1 if end == len(self) else end - 1]),
        )

    def in_parallel(self, work: Callable[[Batch, slice], T]) -> list[T]:
        """Call `work` on pieces that cover the parts, with the numbers of each piece's samples."""

        def on_share(share: slice) -> list[T]:
            results = []
            for part, start in zip(self.parts, self.starts.tolist(), strict=False):
                first = max(share.start, start)
                end = min(share.stop, start + len(part))
                if first < end:
                    results.append(work(part[first - start : end - start], slice(first, end)))
            return results

        return list(itertools.chain.from_iterable(threads.spread(on_share, int(self.starts[-1]))))

    def sum_by_batch(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """`values` has a count for each entry of `order`."""
        return np.diff(bounds_of(values)[self.bounds])


def join(windows: Sequence[Window]) -> Window:
    """Windows that follow one another in one source, as one."""
    if len(windows) == 1:
        return windows[0]
    firsts = bounds_of([window.starts[-1] for window in windows])
    return Window(
        parts=[part for window in windows for part in window.parts],
        order=np.concatenate([window.order + first for window, first in zip(windows, firsts, strict=False)]),
        bounds=bounds_of(np.concatenate([np.diff(window.bounds) for window in windows])),
        hot=np.concatenate([window.hot for window in windows]),
        steps=np.concatenate([*(window.steps[:-1] for window in windows), windows[-1].steps[-1:]]),
        tell=windows[-1].tell,
    )


class Windowed(Generator[Batch, None, None]):
    """A generator of batches that can give them as windows instead, to those who know to ask.

    `start` is called once, with the samples wanted in a window: `samples`, if batches are asked for first.
    """

    def __init__(self, start: Callable[[int], Generator[Window, None, None]], samples: int) -> None:
        self._start = start
        self._samples = samples
        self._windows: Iterator[Window] | None = None
        self._in_hand: Iterator[Batch] = iter(())

    def windows(self, samples: int) -> Generator[Window, None, None]:
        """What is left. To close the result leaves this generator open."""
        return (window for window in itertools.chain(map(Window.of, self._in_hand), self._started(samples)))

    def send(self, value: None) -> Batch:
        while (batch := next(self._in_hand, None)) is None:
            self._in_hand = iter(next(self._started(self._samples)))
        return batch

    def throw(self, kind: Any, value: Any = None, traceback: Any = None) -> Batch:
        """`close` comes here too."""
        if isinstance(self._windows, Generator):
            self._windows.close()
        self._windows = iter(())
        self._in_hand = iter(())
        raise value or kind

    def _started(self, samples: int) -> Iterator[Window]:
        if self._windows is None:
            self._windows = self._start(samples)
        return self._windows


def windows_of(batches: Iterable[Batch], samples: int) -> Generator[Window, None, None]:
    """Windows of about `samples` where the source has them. Any other source gives one for each batch."""
    source = iter(batches)
    if isinstance(source, Windowed):
        return source.windows(samples)
    return (Window.of(batch) for batch in source)
