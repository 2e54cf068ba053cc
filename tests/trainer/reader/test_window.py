"""Windows give the batches that one batch at a time would, whoever draws them."""

import itertools
from collections.abc import Generator

import numpy as np
import pytest

from hotset.trainer import Batch, ShardReader, threads
from hotset.trainer.reader.batch import concatenate
from hotset.trainer.reader.window import Window, join, windows_of
from tests.trainer.reference import assert_same_batches


@pytest.mark.parametrize("order", ["interleaved", "mixed"])
@pytest.mark.parametrize("samples", [1, 100, 777, 10_000])
def test_windows_of_any_size_hold_the_readers_batches(dataset, order, samples):
    reader = ShardReader(dataset, batch_size=48, order=order, shuffle_samples=1)
    windows = list(windows_of(reader, samples))
    assert len(windows[0]) == min(-(-samples // 48), len(reader))
    assert_same_batches(itertools.chain(*windows), reader)
    whole = join(windows)
    assert_same_batches([*whole.cut(0, 5), *whole.cut(5, 5), *whole.cut(5, len(whole))], reader)


def test_an_iterator_that_has_begun_gives_the_rest_as_windows(dataset):
    reader = ShardReader(dataset, batch_size=48)
    expected = list(reader)
    batches = iter(reader)
    assert_same_batches([next(batches), *itertools.chain(*windows_of(batches, 500))], expected)
    assert reader.state_dict()["step"] == len(reader)


def test_the_readers_iterator_is_a_generator(dataset):
    batches = iter(ShardReader(dataset, batch_size=48))
    assert isinstance(batches, Generator)
    assert isinstance(batches.send(None), Batch)
    batches.close()
    assert list(batches) == []
    with pytest.raises(KeyError):
        iter(ShardReader(dataset)).throw(KeyError("mine"))


def test_a_batch_does_not_keep_its_block_alive(dataset):
    assert next(iter(ShardReader(dataset, batch_size=48))).ids.base is None


def test_samples_are_gathered_in_any_order_across_parts(dataset):
    batches = list(ShardReader(dataset, batch_size=48, order="mixed"))
    chosen = np.random.default_rng(0).permutation(2000)[:300]
    window = join([Window.of(batch) for batch in batches])
    assert_same_batches([window.gather(chosen, is_hot=False)], [concatenate(batches)[chosen]])
    assert window.batch(3) is batches[3]


def test_work_is_spread_over_threads_and_covers_each_sample_once(dataset, monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_SHARE", 100)
    monkeypatch.setattr(threads, "count", lambda: 7)
    (window,) = windows_of(ShardReader(dataset), 10_000)
    pieces = window.in_parallel(lambda piece, numbers: (piece.rows, np.arange(2000)[numbers]))
    rows, numbers = map(np.concatenate, zip(*pieces, strict=True))
    assert len(pieces) == 8
    assert (rows.tolist(), numbers.tolist()) == (concatenate(window.parts).rows.tolist(), list(range(2000)))
