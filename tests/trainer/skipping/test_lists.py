"""A list is one lookup, with the largest drift of its rows."""

import numpy as np
import pytest
import torch

from hotset.trainer import ShardReader, Skipper, Skipping
from tests.trainer.reference import as_python, concatenate, layer


def planted(dataset, **options):
    """All hot rows are used and still, but for those of C3 from id 10 on."""
    embedding = layer(dataset, optimizer="sgd", lr=1, seed=None)
    skipper = Skipper(embedding, Skipping(**options))
    skipper.measure()
    batch = next(iter(ShardReader(dataset, batch_size=60)))
    batch.ids[:] = np.arange(60)[:, None] % [5, 20, 30]
    moves = np.full((60, 3, 1), 2.0**-10)
    moves[batch.ids[:, 2] >= 10, 2] = 1
    (embedding(batch)[0] * torch.as_tensor(moves)).sum().backward()
    embedding.step()
    skipper.measure()
    return skipper


def survivors(skipper, dataset):
    return concatenate(list(skipper.filter(ShardReader(dataset, batch_size=50, order="mixed"), batch_size=50)))


@pytest.mark.parametrize("alpha", [5, 4])
def test_a_list_is_stale_when_all_its_rows_are_or_it_has_none(list_dataset, alpha):
    whole = concatenate(list(ShardReader(list_dataset)))
    hot = np.isin(whole.rows, concatenate(list(ShardReader(list_dataset).stream("hot"))).rows)
    moving = np.array([max(ids, default=0) >= 10 for ids in as_python(whole.lists["seen"])], int)
    stale = hot & (5 - moving - (whole.ids[:, 2] >= 10) >= alpha)
    assert (stale & (whole.lists["seen"].lengths == 0)).any()
    skipper = planted(list_dataset, rule="paper", alpha=alpha, share=stale.sum() / hot.sum())
    kept = survivors(skipper, list_dataset)
    assert sorted(kept.rows) == sorted(whole.rows[~stale])
    by_row = dict(zip(whole.rows, as_python(whole.lists["seen"]), strict=True))
    assert as_python(kept.lists["seen"]) == [by_row[row] for row in kept.rows]


def test_the_datasets_weights_multiply_with_skippings(list_dataset):
    kept = survivors(planted(list_dataset, share=0.3), list_dataset)
    given = kept.rows % 5 / 2
    assert not kept.weights[given == 0].any()
    factors = np.unique((kept.weights[given > 0] / given[given > 0]).round(4))
    assert factors[0] == 1 < factors[-1]
    assert len(factors) <= 3, "for samples above, at and below the threshold"
    assert kept.weights.sum() == pytest.approx(1000, rel=0.05)
