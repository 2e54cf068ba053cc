"""A layer's `state_dict` knows whose rows it holds."""

import dataclasses
import io

import pytest
import safetensors.torch
import torch

from hotset.schemas import Manifest
from hotset.trainer import HotEmbedding, RunError, ShardReader
from tests.trainer.generated import shuffled_parents, write_child, write_dataset
from tests.trainer.reference import layer


def through_torch(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


WAYS = {
    "torch.save": through_torch,
    "dict": dict,
    "safetensors": lambda state: safetensors.torch.load(safetensors.torch.save(state)),
    "bfloat16": lambda state: {name: tensor.bfloat16() for name, tensor in state.items()},
}


@pytest.mark.parametrize("way", WAYS)
def test_rows_of_another_id_space_are_refused(dataset, tmp_path, way):
    manifest = dataclasses.replace(Manifest.load(dataset), id_space="another")
    state = torch.nn.Sequential(HotEmbedding(manifest, dim=4, device="cpu", seed=1)).state_dict()
    assert set(state) == {"0.id_space", *(f"0.C{t}.{field}" for t in (1, 2, 3) for field in ("squares", "weight"))}
    model = torch.nn.Sequential(layer(dataset))
    for strict in (True, False):
        with pytest.raises(RunError, match="another id space"):
            model.load_state_dict(WAYS[way](state), strict=strict)
    torch.testing.assert_close(model[0].state_dict(), layer(dataset).state_dict(), rtol=0, atol=0)
    layer(write_dataset(tmp_path, split_by=(2, 33, 7))).load_state_dict(WAYS[way](model[0].state_dict()))


@pytest.mark.parametrize("placement", ["staged", "fae"])
def test_last_weeks_state_loads_into_a_dataset_that_extends_its_own(short_dataset, tmp_path, placement):
    old = layer(short_dataset, seed=1)
    for batch in ShardReader(short_dataset):
        old(batch).sum().backward()
        old.step()
    parents = shuffled_parents()
    new = layer(write_child(tmp_path, short_dataset, parents), placement=placement)
    before, fresh = old.state_dict(), new.state_dict()
    new.load_state_dict(WAYS["safetensors"](before))
    for name, found in new.state_dict().items():
        if name != "id_space":
            parent_ids = enumerate(parents[int(name[1]) - 1])
            expected = [fresh[name][i] if parent is None else before[name][parent] for i, parent in parent_ids]
            assert found.equal(torch.stack(expected))
    with pytest.raises(RunError, match="another id space"):
        old.load_state_dict(new.state_dict())
