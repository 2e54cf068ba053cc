"""`load_model` gives what `predict` does."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hotset.schemas import DatasetError
from hotset.trainer import ShardReader, fit, load_model, predict
from tests.trainer.reference import small


def inputs_of(batch, length=None):
    """Lists are padded to their longest, with an id that no table has."""
    lists = {
        name: (torch.from_numpy(ids.padded(length or ids.lengths.max(), fill=999)), torch.from_numpy(ids.lengths))
        for name, ids in batch.lists.items()
    }
    return torch.from_numpy(batch.dense), torch.from_numpy(batch.ids), *([lists] if lists else [])


@pytest.fixture(scope="module", params=["without lists", "small", "tbsm"])
def trained(request, short_dataset, list_dataset, tmp_path_factory):
    """The model, the test split, and `predict`'s probabilities."""
    run = tmp_path_factory.mktemp("run")
    dataset, name = (short_dataset, "small") if request.param == "without lists" else (list_dataset, request.param)
    fit(dataset, run, small(model=name, lr=0.1))
    predict(run, dataset, run / "scores", device="cpu")
    (batch,) = ShardReader(dataset, "test", order="mixed", shuffle=False)
    return load_model(run), batch, pq.read_table(run / "scores")["probability"].to_numpy()


def test_the_module_gives_predicts_probabilities(trained):
    model, batch, expected = trained
    assert not model.training
    assert expected.std() > 0.005
    np.testing.assert_allclose(model(*inputs_of(batch)).sigmoid(), expected, atol=1e-6)
    for i in range(20):
        np.testing.assert_allclose(model(*inputs_of(batch[i : i + 1])).sigmoid(), expected[i : i + 1], atol=1e-6)


@pytest.mark.slow
def test_torch_export_takes_it_for_any_batch_size(trained, tmp_path):
    model, batch, expected = trained
    example = inputs_of(batch[:20])
    any_size = {0: torch.export.Dim("samples", max=1 << 30)}
    sizes = (any_size, any_size, dict.fromkeys(batch.lists, (any_size, any_size)))[: len(example)]
    torch.export.save(torch.export.export(model, example, dynamic_shapes=sizes), tmp_path / "model.pt2")
    exported = torch.export.load(tmp_path / "model.pt2").module()
    np.testing.assert_allclose(exported(*inputs_of(batch)).sigmoid(), expected, atol=1e-6)


@pytest.mark.parametrize("trained", ["small"], indirect=True)
def test_inputs_that_do_not_fit_are_refused(trained):
    model, batch, _ = trained
    dense, ids, lists = inputs_of(batch)
    for arguments, error, message in (
        ((dense, ids), DatasetError, r"takes the lists \['seen', 'tags'\]"),
        ((dense, ids.repeat(1, 2), lists), DatasetError, r"ids must have the shape \[samples, 3\]"),
        (inputs_of(batch, length=5), DatasetError, r"tags must have the shape \[samples, at most 3\]"),
        ((dense, ids, {**lists, "seen": (lists["seen"][0][:, :2], lists["seen"][1])}), RuntimeError, "length of seen"),
        ((dense, ids + 5, lists), IndexError, "out of range"),
    ):
        with pytest.raises(error, match=message):
            model(*arguments)
