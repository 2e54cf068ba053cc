"""Weight decay in the layer, against a decay of every row at every step."""

import copy

import pytest
import torch

from hotset.schemas import SettingsError
from hotset.trainer import ShardReader
from tests.trainer.reference import PLACEMENTS, assert_same_to_rounding, layer, plain_lookup, plain_tables


def weights(embedding):
    return [table.weight for table in plain_tables(embedding)]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_it_follows_a_rate_that_changes_and_reaches_rows_that_are_never_used(short_dataset, placement):
    embedding = layer(short_dataset, placement=placement, optimizer="sgd", weight_decay=0.5, staging_rows=40)
    tables = plain_tables(embedding)
    for step, batch in enumerate(embedding.prefetch(ShardReader(short_dataset, batch_size=10))):
        embedding.lr = 0.1 / (1 + step % 3)
        embedding(batch).sin().sum().backward()
        embedding.step()
        plain_lookup(tables, batch.source.ids).sin().sum().backward()
        for table in tables:
            table.weight.data = table.weight.data * (1 - embedding.lr * 0.5) - embedding.lr * table.weight.grad
        tables.zero_grad()
    assert_same_to_rounding(weights(embedding), [table.weight for table in tables])

    for other in (layer(short_dataset, optimizer="sgd", weight_decay=rate, seed=1) for rate in (0, 0.1)):
        other(batch.source).sum().backward()
        other.step()
        other.load_state_dict(embedding.state_dict())
        torch.testing.assert_close(weights(other), weights(embedding), rtol=0, atol=0)
    torch.testing.assert_close(weights(copy.deepcopy(embedding)), weights(embedding), rtol=0, atol=0)


def test_a_step_writes_only_its_own_rows(short_dataset):
    embedding = layer(short_dataset, placement="resident", weight_decay=1)
    before = embedding.store.records.clone()
    embedding(torch.tensor([[2, 3, 200]])).sum().backward()
    embedding.step()
    assert (embedding.store.records != before).any(dim=1).sum() == 3


def test_a_long_and_strong_decay_leaves_the_rows_in_use_exact(short_dataset):
    embedding = layer(short_dataset, optimizer="sgd", lr=0.5, weight_decay=1)
    ids = torch.tensor([[2, 3, 200]])
    for _ in range(400):
        embedding(ids).sum().backward()
        embedding.step()
    torch.testing.assert_close(embedding(ids), torch.full((1, 3, 4), -1.0), rtol=0, atol=1e-4)
    assert embedding(ids + 1).abs().max() < 1e-12


def test_a_rate_that_would_wipe_out_the_rows_is_refused(short_dataset):
    with pytest.raises(SettingsError, match="its product with weight_decay must be below 1"):
        layer(short_dataset, weight_decay=1).lr = 1
