"""A layer in a user's own data-parallel loop."""

import copy
import warnings

import pytest
import torch
import torch.distributed as dist

from hotset.schemas import SettingsError
from hotset.trainer import RunError, ShardReader, Skipper
from hotset.trainer.reader.batch import concatenate
from tests.trainer.reference import PLACEMENTS, layer, run_ranks


def loss_of(embedding, batch):
    vectors = embedding(batch)
    if isinstance(vectors, tuple):
        vectors = torch.cat([vectors[0], *(listed for listed, _ in vectors[1].values())], dim=1)
    return (vectors.sum(dim=(1, 2)) - 1).square().sum() / 50


def work(dataset, placement, lists):
    """Rank 1's batches are shorter, and at one step it looks nothing up."""
    rank = dist.get_rank()
    by_rank = [list(ShardReader(dataset, batch_size=50 - 20 * r, rank=r, world_size=2))[:8] for r in range(2)]
    options = {"optimizer": "rowwise-adagrad" if lists else "sgd", "lr": 0.05}
    ours = layer(dataset, placement=placement, process_group=dist.group.WORLD, **options)
    for step, batch in enumerate(ours.prefetch(by_rank[rank])):
        if (rank, step) != (1, 3):
            loss_of(ours, batch).backward()
        ours.step()

    alone = layer(dataset, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step, batches in enumerate(zip(*by_rank, strict=True)):
            (loss_of(alone, concatenate(batches[: 1 if step == 3 else 2])) / 2).backward()
            alone.step()
    assert ["drift apart" in str(warning.message) for warning in caught] == [True]
    torch.testing.assert_close(copy.deepcopy(ours).state_dict(), alone.state_dict(), rtol=0, atol=1e-5)
    assert not torch.equal(ours.state_dict()["C3.weight"], layer(dataset).state_dict()["C3.weight"])
    return ours


def main(dataset, list_dataset):
    dist.init_process_group("gloo")
    for placement in PLACEMENTS:
        work(dataset, placement, lists=False)
    embedding = work(list_dataset, "staged", lists=True)
    with pytest.raises(SettingsError, match="different numbers of steps"):
        Skipper(embedding)
    with pytest.raises(RunError, match=r"their seed is \[0, 1\]"):
        layer(dataset, seed=dist.get_rank(), process_group=dist.group.WORLD)
    dist.destroy_process_group()


@pytest.mark.slow
def test_every_rank_ends_with_the_tables_of_one_process_on_the_mean_loss(dataset, list_dataset):
    script = "import sys; from tests.trainer.embedding.test_groups import main; main(*sys.argv[1:])"
    endings = run_ranks(2, script, dataset, list_dataset)
    assert [code for code, _ in endings] == [0, 0], endings
