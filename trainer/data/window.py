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
from hotset.trainer import host
from hotset.trainer.data.batch import Batch, check_shapes, concatenate, take
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.ragged import bounds_of

T = TypeVar("T")


def window_samples_of(columns: Columns) -> int:
    """The most that a window should hold once its lists are padded."""
    return columns.samples_within(WINDOW_SAMPLES, places_each=WINDOW_PLACES)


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
    set_step: Callable[[int], None] = lambda step: None
    """Sets that position. Whoever gives out the batches calls it, since windows are drawn ahead."""

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Window":
        bounds = bounds_of([len(batch) for batch in batches])
        hot = np.array([batch.is_hot for batch in batches], bool)
        return cls(parts=batches, order=np.arange(bounds[-1]), bounds=bounds, hot=hot, steps=np.zeros_like(bounds))

    def __len__(self) -> int:
        """The number of batches."""
        return len(self.hot)

    def __iter__(self) -> Iterator[Batch]:
        for index in range(len(self)):
            self.set_step(int(self.steps[index]))
            yield self.batch(index)
        self.set_step(int(self.steps[-1]))

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        """[parts + 1]: the number of each part's first sample."""
        return bounds_of([len(part) for part in self.parts])

    @functools.cached_property
    def positions(self) -> NDArray[np.int64]:
        """For each sample of the parts, where it stands in `order`, or -1."""
        positions = np.full(self.starts[-1], -1)
        positions[self.order] = np.arange(len(self.order))
        return positions

    def batch(self, index: int) -> Batch:
        return self.gather(self.order[self.bounds[index] : self.bounds[index + 1]], bool(self.hot[index]))

    def labelled(self, index: int) -> bool:
        """Whether a batch has labels."""
        first = self.order[self.bounds[index] : self.bounds[index + 1]][:1]
        part = int(self.starts.searchsorted(first[0], side="right")) - 1 if len(first) else 0
        return self.parts[part].labels is not None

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

        return list(itertools.chain.from_iterable(host.spread(on_share, int(self.starts[-1]))))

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
        set_step=windows[-1].set_step,
    )


class Batches(Iterator[Batch]):
    """An iterator over batches that are made a window at a time, so that `windows_of` can take the windows whole.

    `read` is called once, with the samples wanted in a window. That is `samples` if a batch is asked for first.
    """

    def __init__(self, read: Callable[[int], Generator[Window, None, None]], samples: int = WINDOW_SAMPLES) -> None:
        self._read = read
        self._samples = samples
        self._windows: Generator[Window, None, None] | None = None
        self._in_hand: Iterator[Batch] = iter(())

    def __next__(self) -> Batch:
        while (batch := next(self._in_hand, None)) is None:
            self._in_hand = iter(next(self._started(self._samples)))
        return batch

    def close(self) -> None:
        self._started(self._samples).close()
        self._in_hand = iter(())

    def windows(self, samples: int) -> Iterator[Window]:
        """All that is left."""
        return itertools.chain(_collected(self._in_hand, samples), self._started(samples))

    def _started(self, samples: int) -> Generator[Window, None, None]:
        if self._windows is None:
            self._windows = self._read(samples)
        return self._windows


def windows_of(batches: Iterable[Batch], samples: int) -> Iterator[Window]:
    """Anyone's batches, in windows of about `samples`."""
    source = iter(batches)
    return source.windows(samples) if isinstance(source, Batches) else _collected(source, samples)


def _collected(batches: Iterator[Batch], samples: int) -> Iterator[Window]:
    parts = []
    collected = 0
    for batch in batches:
        check_shapes(batch)
        parts.append(batch)
        collected += len(batch)
        if collected >= samples:
            yield Window.of(parts)
            parts = []
            collected = 0
    if parts:
        yield Window.of(parts)
