"""A layer in a user's own data-parallel loop."""

import copy

import pytest
import torch
import torch.distributed as dist

from hotset.trainer import RunError, ShardReader, Skipper, Skipping
from tests.trainer.reference import PLACEMENTS, concatenate, layer, run_ranks


def loss_of(embedding, batch):
    vectors = embedding(batch)
    if isinstance(vectors, tuple):
        vectors = torch.cat([vectors[0], *(listed for listed, _ in vectors[1].values())], dim=1)
    return (vectors.sum(dim=(1, 2)) - 1).square().sum() / 50


def ends_as_one_process_does(dataset, own_group, *, prefetching=True, clip=None, **options):
    """Rank 1's batches are shorter, so its windows hold more of them; and at one step it has no gradient."""
    rank = dist.get_rank()
    by_rank = [list(ShardReader(dataset, batch_size=50 - 20 * r, rank=r, world_size=2))[:8] for r in range(2)]
    rule = {"optimizer": options.pop("optimizer", "sgd"), "lr": 0.05}
    ours = layer(dataset, **rule, **options)
    batches = ours.prefetch(by_rank[rank], window_samples=120) if prefetching else by_rank[rank]
    for step, batch in enumerate(batches):
        loss = loss_of(ours, batch)
        if (rank, step) != (1, 3):
            loss.backward()
        if clip:
            ours.clip_grad_norm_(clip)
        ours.step()

    alone = layer(dataset, **rule, process_group=own_group)
    for step, batches in enumerate(zip(*by_rank, strict=True)):
        (loss_of(alone, concatenate(batches[: 1 if step == 3 else 2])) / 2).backward()
        if clip:
            assert alone.clip_grad_norm_(clip) > clip
        alone.step()
    torch.testing.assert_close(copy.deepcopy(ours).state_dict(), alone.state_dict(), rtol=0, atol=1e-5)
    assert not torch.equal(ours.state_dict()["C3.weight"], layer(dataset).state_dict()["C3.weight"])


def assert_equal_on_both(embedding):
    states = [None, None]
    dist.all_gather_object(states, dict(embedding.state_dict()))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def skips_and_stays_equal(dataset, embedding):
    reader = ShardReader(dataset, batch_size=20, order="mixed", rank=dist.get_rank(), world_size=2)
    skipper = Skipper(embedding, Skipping(share=0.5))
    for step, batch in enumerate(embedding.prefetch(skipper.filter(reader, batch_size=20), window_samples=40)):
        loss_of(embedding, batch).backward()
        embedding.step()
        if step % 8 == 7:
            skipper.measure()
    assert skipper.report()["samples_skipped"] > 200
    assert_equal_on_both(embedding)
    if dist.get_rank() == 0:  # one rank alone may evaluate and save
        with torch.no_grad():
            assert sum(len(embedding(batch)) for batch in embedding.prefetch(ShardReader(dataset, "test"))) == 300
        embedding.state_dict()


def refuses_what_would_drift(dataset):
    rank = dist.get_rank()
    (batch,) = ShardReader(dataset, "test", order="mixed")

    def step(embedding):
        loss_of(embedding, batch).backward()
        embedding.step()

    with pytest.raises(RunError, match=r"their origin is \['seed 0', 'seed 1'\]"):
        layer(dataset, seed=rank, process_group=dist.group.WORLD)
    with pytest.raises(RunError, match=r"their lr is \[1.0, 2.0\]"):
        step(layer(dataset, lr=1 + rank))
    embedding = layer(dataset)
    if rank == 0:
        embedding.load_state_dict(layer(dataset, seed=5).state_dict())
    with pytest.raises(RunError, match="built and loaded alike"):
        step(embedding)
    embedding.load_state_dict(layer(dataset, seed=5).state_dict())
    step(embedding)
    assert_equal_on_both(embedding)
    with pytest.raises(RunError, match="different numbers of batches"):
        list(embedding.prefetch([batch] * (1 + rank)))
    batches = embedding.eval().prefetch([batch])
    in_hand = next(batches)
    loss_of(embedding.train(), in_hand).backward()
    with pytest.raises(RunError, match="without the other ranks"):
        embedding.step()


def main(dataset, list_dataset):
    built_before = layer(dataset)
    dist.init_process_group("gloo")
    own_group, _ = dist.new_subgroups(group_size=1)
    for placement in PLACEMENTS:
        ends_as_one_process_does(dataset, own_group, placement=placement)
    ends_as_one_process_does(dataset, own_group, prefetching=False, clip=0.1, process_group=dist.group.WORLD)
    ends_as_one_process_does(dataset, own_group, prefetching=False, shard=True)
    ends_as_one_process_does(dataset, own_group, shard=True, staging_rows=70, clip=0.1)
    ends_as_one_process_does(list_dataset, own_group, optimizer="rowwise-adagrad")
    skips_and_stays_equal(dataset, built_before)
    refuses_what_would_drift(dataset)
    dist.destroy_process_group()


@pytest.mark.slow
def test_the_ranks_tables_stay_equal_or_the_layer_refuses(dataset, list_dataset):
    script = "import sys; from tests.trainer.embedding.test_groups import main; main(*sys.argv[1:])"
    endings = run_ranks(2, script, dataset, list_dataset)
    assert [code for code, _ in endings] == [0, 0], "\n".join(output for _, output in endings)
