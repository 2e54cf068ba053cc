"""The embedding layer in someone else's model."""

import numpy as np
import pytest
import torch

from hotset.schemas import DatasetError
from hotset.trainer import RunError, ShardReader
from hotset.trainer import device as devices
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    PLACEMENTS,
    assert_same_to_rounding,
    layer,
    plain_lookup,
    plain_optimizer,
    plain_tables,
)


def loss_of(vectors, batch):
    return (vectors.sum(dim=1).cpu() - torch.from_numpy(batch.dense[:, :1]) - 1).square().mean()


def assert_same_tables(embedding, tables):
    assert_same_to_rounding(plain_tables(embedding).state_dict(), tables.state_dict())


@pytest.mark.parametrize("prefetching", [False, True])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_the_layer_equals_nn_embedding_even_midway(dataset, placement, prefetching, device):
    embedding, reader = (
        layer(dataset, placement=placement, device=device),
        ShardReader(dataset, batch_size=48),
    )
    tables, others = plain_tables(embedding), next(reader.stream("cold")).ids
    optimizer = plain_optimizer("adagrad", tables.parameters())
    for step, item in enumerate(embedding.prefetch(reader, window_samples=150) if prefetching else reader):
        batch, ids = (item.source, item) if prefetching else (item, torch.from_numpy(item.ids))
        optimizer.zero_grad()
        for _ in range(2):  # two lookups before one step add up
            loss_of(embedding(ids), batch).backward()
            loss_of(plain_lookup(tables, batch.ids), batch).backward()
        embedding.step()
        optimizer.step()
        if step % 11 == 10:
            with torch.no_grad():
                assert_same_to_rounding(embedding(others).cpu(), plain_lookup(tables, others))
        if step == 37:
            break
    assert_same_tables(embedding, tables)


def test_a_failing_source_loses_no_update(dataset):
    def failing():
        yield from ShardReader(dataset, batch_size=48).stream("cold")
        raise DatasetError("gone")

    def train():
        for batch in staged.prefetch(failing(), window_samples=96):
            for embedding, ids in ((staged, batch), (resident, batch.source.ids)):
                loss_of(embedding(ids), batch.source).backward()
                embedding.step()

    staged, resident = layer(dataset), layer(dataset, placement="resident")
    with pytest.raises(DatasetError, match="gone"):
        train()
    assert_same_tables(staged, plain_tables(resident))
    assert not staged.state_dict()["C3.weight"].equal(layer(dataset).state_dict()["C3.weight"])


def test_a_state_dict_loads_under_another_placement_and_budget(dataset, tmp_path):
    trained, batch = layer(dataset), next(ShardReader(dataset).stream("cold"))
    loss_of(trained(batch.ids), batch).backward()
    trained.step()
    state = torch.nn.Sequential(trained).state_dict()
    other = torch.nn.Sequential(layer(write_dataset(tmp_path, split_by=(2, 33, 7)), placement="fae", seed=1))
    other.load_state_dict(state)
    torch.testing.assert_close(other.state_dict(), state, rtol=0, atol=0)
    assert state["0.C3.squares"].any()
    with pytest.raises(RuntimeError, match=r"C1\.weight has shape \(5, 4\), not \(5, 8\)"):
        layer(dataset, dim=8).load_state_dict(trained.state_dict())


def test_first_weights_are_uniform_within_one_over_the_root_of_the_rows(dataset):
    weights = layer(dataset, dim=16).state_dict()["C3.weight"] * 300**0.5
    assert 0.99 < weights.abs().max() <= 1
    assert abs(weights.mean()) < 0.03
    assert weights.eq(0).all(dim=1).nonzero().tolist() == [[1]], "the unseen row starts as zeros"


def test_misuse_is_refused_rather_than_misread(dataset):
    embedding = layer(dataset)
    for ids, message in (
        ([[0, 0, 300]], "C3 has 300 rows, and no id 300"),
        ([[-1, 0, 0]], "no id -1"),
        ([[0]], "shape"),
    ):
        with pytest.raises(DatasetError, match=message):
            embedding(np.array(ids))
    batches = embedding.prefetch(ShardReader(dataset, batch_size=8))
    first, second = next(batches), next(batches)
    with pytest.raises(RunError, match="good only until"):
        embedding(first)
    with pytest.raises(RunError, match="pass the batch itself"):
        embedding(second.source.ids)
    with pytest.raises(RunError, match="still prefetching"):
        next(embedding.prefetch([]))
    embedding(second).sum().backward()
    with pytest.raises(RunError, match=r"step\(\) after backward"):
        next(batches)


def test_a_backward_pass_that_comes_after_its_batch_is_refused(dataset):
    embedding = layer(dataset)
    losses = [embedding(batch).sum() for batch in embedding.prefetch(ShardReader(dataset))]
    with pytest.raises(RunError, match="before taking the next batch"):
        losses[0].backward()


def test_a_hot_set_too_large_for_the_device(dataset, monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 1000)
    with pytest.raises(RunError, match=r"The largest part is the cold rows.*--cold-storage"):
        layer(dataset, staging_rows=10)
