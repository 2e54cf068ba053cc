"""Lists through the embedding layer, in someone else's model."""

import dataclasses

import numpy as np
import pytest
import torch

from hotset.schemas import DatasetError
from hotset.trainer import ShardReader, Skipper
from hotset.trainer.data.ragged import IdLists
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    PLACEMENTS,
    assert_same_to_rounding,
    layer,
    plain_lookup,
    plain_mean,
    plain_optimizer,
    plain_tables,
)


@pytest.mark.parametrize("prefetching", [False, True])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_the_layer_equals_nn_embedding_bag(list_dataset, placement, prefetching, device):
    embedding = layer(list_dataset, placement=placement, device=device, staging_rows=200)
    reader = ShardReader(list_dataset, "test", batch_size=48)
    tables = plain_tables(embedding)
    optimizer = plain_optimizer("adagrad", tables.parameters())
    for item in embedding.prefetch(reader, window_samples=100) if prefetching else reader:
        batch = item.source if prefetching else item
        singles, lists = embedding(item)
        assert [tuple(vectors.shape[1:]) for vectors, _ in lists.values()] == [(5, 4), (3, 4)]
        found = singles.sum(dim=1)
        for name, (vectors, lengths) in lists.items():
            assert lengths.tolist() == batch.lists[name].lengths.tolist()
            found = found + vectors.sum(dim=1) / lengths.clamp(min=1).unsqueeze(1)  # which gives padding a gradient
        expected = plain_lookup(tables, batch.ids).sum(dim=1)
        expected = expected + plain_mean(tables[2], batch.lists["seen"]) + plain_mean(tables[1], batch.lists["tags"])
        optimizer.zero_grad()
        for outputs in (found.cpu(), expected):
            (outputs - torch.from_numpy(batch.dense[:, :1]) - 1).square().mean().backward()
        embedding.step()
        optimizer.step()
    assert_same_to_rounding(plain_tables(embedding).state_dict(), tables.state_dict())


@pytest.mark.parametrize("placement", ["staged", "fae"])
def test_each_entry_counts_as_a_use_and_no_padding_does(list_dataset, placement):
    embedding = layer(list_dataset, placement=placement)
    skipper = Skipper(embedding)
    reader = ShardReader(list_dataset, batch_size=48)
    uses = np.zeros(300, int)
    for batch in embedding.prefetch(reader):
        assert batch.dense.shape[1] == 2
        _, lists = embedding(batch)
        vectors, lengths = lists["seen"]
        (vectors.sum(dim=(1, 2)) / lengths).nan_to_num().sum().backward()  # for an empty list, no finite gradient
        embedding.step()
        uses += np.bincount(batch.source.lists["seen"].values, minlength=300)
    assert skipper.state_dict()["uses"].tolist() == [0] * 25 + uses[:30].tolist()


@pytest.mark.parametrize(
    ("values", "lengths", "message"),
    [
        ([300], [1, 0], "C3 has 300 rows, and no id 300"),
        ([-1], [1, 0], "C3 has no id -1, which a list of seen holds"),
        ([2] * 6, [6, 0], "seen has a max_length of 5, and a list of 6"),
        ([2], [2, 0], "add up to the number of values"),
        ([2], [2, -1], "none below 0"),
        ([2], [1], "need as many lengths"),
        ([2.0], [1, 0], "values of float64"),
    ],
)
def test_lists_that_do_not_fit_are_refused(list_dataset, values, lengths, message):
    embedding = layer(list_dataset)
    batch = next(iter(ShardReader(list_dataset, batch_size=2)))
    batch = dataclasses.replace(batch, lists={**batch.lists, "seen": IdLists(np.array(values), np.array(lengths))})
    with pytest.raises(DatasetError, match=message):
        embedding(batch.ids, batch.lists)
    with pytest.raises(DatasetError, match=message):
        list(embedding.prefetch([batch]))


def test_lists_cannot_be_forgotten_nor_an_id_pass_for_padding(list_dataset):
    embedding = layer(list_dataset)
    batch = next(iter(ShardReader(list_dataset, batch_size=2)))
    with pytest.raises(DatasetError, match=r"has the lists \['seen', 'tags'\], but \[\] were given"):
        embedding(batch.ids)
    batch.ids[1, 2] = -1
    for look_up in (embedding, lambda batch: list(embedding.prefetch([batch]))):
        with pytest.raises(DatasetError, match="no id -1"):
            look_up(batch)


def test_lists_may_come_padded(list_dataset):
    embedding = layer(list_dataset)
    batch = next(iter(ShardReader(list_dataset, batch_size=20)))
    padded = {name: (torch.tensor(ids.padded(9, -5)), torch.tensor(ids.lengths)) for name, ids in batch.lists.items()}
    torch.testing.assert_close(embedding(torch.tensor(batch.ids), padded), embedding(batch), rtol=0, atol=0)
    ids, lengths = padded["seen"]
    for misfit in ((ids[:, :1], lengths), (ids[:3], lengths)):
        with pytest.raises(DatasetError, match="The lists seen"):
            embedding(batch.ids, {**padded, "seen": misfit})


def test_long_lists_shorten_the_window(tmp_path):
    dataset = write_dataset(tmp_path, train=1, validation=0, test=0, lists={"seen": (2, 4093)})
    (sample,) = ShardReader(dataset)
    batches = iter([sample[np.zeros(512, int)]] * 20)
    next(layer(dataset).prefetch(batches))
    assert 20 - len(list(batches)) == 2 * 2048 // 512, "two windows are read ahead"
