"""Windows give the batches that one batch at a time would, whoever draws them."""

import pyarrow as pa
import pytest

from hotset.trainer import ShardReader
from tests.trainer.generated import write_dataset
from tests.trainer.reference import assert_same_batches, layer


def through_windows(dataset, batches, samples):
    return [batch.source for batch in layer(dataset).prefetch(batches, window_samples=samples)]


@pytest.mark.parametrize("order", ["interleaved", "mixed"])
@pytest.mark.parametrize("samples", [1, 100, 777, 10_000])
def test_windows_of_any_size_hold_the_readers_batches(dataset, order, samples):
    reader = ShardReader(dataset, batch_size=48, order=order, shuffle_samples=1)
    assert_same_batches(through_windows(dataset, reader, samples), reader)


def test_an_iterator_that_has_begun_gives_the_rest_as_windows(dataset):
    reader = ShardReader(dataset, batch_size=48)
    expected = list(reader)
    batches = iter(reader)
    assert_same_batches([next(batches), *through_windows(dataset, batches, 500)], expected)
    assert reader.state_dict()["step"] == len(reader)


def test_the_readers_iterator_can_be_closed(dataset):
    batches = iter(ShardReader(dataset, batch_size=48))
    next(batches)
    batches.close()
    assert list(batches) == []


def test_a_batch_does_not_keep_its_block_alive(dataset):
    assert next(iter(ShardReader(dataset, batch_size=48))).ids.base is None


def test_a_window_that_is_spread_over_threads_has_each_sample_once(tmp_path):
    dataset = write_dataset(tmp_path, train=60_000, part_samples=25_000, group_samples=25_000)
    reader = ShardReader(dataset, batch_size=7000, shuffle_samples=1)
    embedding = layer(dataset).eval()
    tables = embedding.to_module()
    threads = pa.cpu_count()
    pa.set_cpu_count(3)
    try:
        for batch in embedding.prefetch(reader):
            assert batch.dense.tolist() == batch.source.dense.tolist()
            assert embedding(batch).equal(tables(batch.dense.new_tensor(batch.source.ids).long()))
    finally:
        pa.set_cpu_count(threads)
