"""What `prefetch` gives, from a reader's windows and from anyone's batches."""

import dataclasses
import threading

import numpy as np
import pytest
import torch

from hotset.schemas import DatasetError
from hotset.trainer import Batch, ShardReader
from tests.trainer.reference import PLACEMENTS, assert_same_batches, layer, plain_lookup, plain_tables


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("as_list", [False, True], ids=["reader", "list"])
@pytest.mark.parametrize("window_samples", [1, 500])
def test_device_batches_hold_their_sources(dataset, placement, as_list, window_samples):
    embedding = layer(dataset, placement=placement, staging_rows=100).eval()
    tables = plain_tables(embedding)
    reader = ShardReader(dataset, batch_size=48, shuffle_samples=1)
    sources = []
    for batch in embedding.prefetch(list(reader) if as_list else reader, window_samples=window_samples):
        sources.append(source := batch.source)
        assert len(batch) == len(source)
        np.testing.assert_array_equal(batch.dense, source.dense)
        np.testing.assert_array_equal(batch.labels, source.labels)
        assert batch.weights.eq(1).all()
        assert embedding(batch).equal(plain_lookup(tables, source.ids))
    assert_same_batches(sources, reader)


def test_no_batch_is_made_on_the_host_unless_asked_for(dataset, monkeypatch):
    monkeypatch.delattr("hotset.trainer.data.window.Window.gather")
    batches = layer(dataset).prefetch(ShardReader(dataset, batch_size=48))
    assert sum(len(batch.labels) for batch in batches) == 2000


def test_kept_columns_are_at_hand(list_dataset):
    reader = ShardReader(list_dataset, batch_size=48)
    requests = [batch.kept["request"] for batch in layer(list_dataset).prefetch(reader)]
    assert requests == [batch.kept["request"] for batch in reader]


def test_the_readers_position_is_that_of_the_batch_in_hand(dataset):
    reader = ShardReader(dataset, batch_size=48)
    batches = layer(dataset, staging_rows=100).prefetch(reader, window_samples=500)
    assert [reader.state_dict()["step"] for _ in batches] == list(range(1, len(reader) + 1))


def test_anyones_batches_come_back_as_they_are(dataset):
    first, second = (next(ShardReader(dataset, batch_size=9).stream(kind)) for kind in ("hot", "cold"))
    drawn_on = set()

    def mine():
        drawn_on.add(threading.current_thread())
        yield from batches
        drawn_on.add(threading.current_thread())

    batches = [
        dataclasses.replace(first, ids=first.ids.astype(np.int64), dense=first.dense.astype(np.float16), labels=None),
        first[:0],
        dataclasses.replace(second, is_hot=True, weights=np.arange(9.0))[::2],
    ]
    embedding = layer(dataset, placement="fae").eval()
    found = [(batch, embedding(batch)) for batch in embedding.prefetch(mine())]
    assert [batch.source for batch, _ in found] == [batches[0], batches[2]]
    assert drawn_on == {threading.current_thread()}
    assert (found[0][0].labels, found[1][0].weights.tolist()) == (None, [0, 2, 4, 6, 8])
    torch.testing.assert_close(found[0][0].dense, torch.from_numpy(first.dense), rtol=1e-3, atol=0)
    assert found[1][1].equal(plain_lookup(plain_tables(embedding), second.ids[::2])), "not hot, whatever it says"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": np.array([[0, 0, 0], [0, 40, 0]])}, "C2 has 40 rows, and no id 40"),
        ({"ids": np.array([[0, 0, 0], [0, 0, -1]])}, "no id -1"),
        ({"ids": np.zeros((2, 2), int)}, r"shape \[samples, 3\]"),
        ({"ids": np.zeros((2, 3))}, "must be integers"),
        ({"ids": np.zeros((3, 3), int)}, r"`ids` of shape \(3, 3\)"),
        ({"labels": np.zeros(1)}, r"`labels` of shape \(1,\)"),
        ({"dense": np.zeros((2, 3))}, "have 2 and 3 dense columns"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(dataset, change, message):
    good = Batch(dense=np.zeros((2, 2)), ids=np.zeros((2, 3), int), labels=np.zeros(2), rows=np.arange(2), is_hot=True)
    embedding = layer(dataset)
    with pytest.raises(DatasetError, match=message):
        list(embedding.prefetch([good, dataclasses.replace(good, **change)]))
    assert len(list(embedding.prefetch([good]))) == 1
