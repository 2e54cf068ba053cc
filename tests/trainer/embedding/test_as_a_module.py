"""What PyTorch users expect of any module: freezing, `zero_grad`, clipping, export and compiling."""

import pytest
import torch
from torch import nn

from hotset.schemas import HotsetError
from hotset.trainer import ShardReader
from tests.trainer.reference import assert_same_to_rounding, layer, plain_lookup, plain_tables

IDS = torch.tensor([[2, 3, 250], [2, 30, 7]])


class Model(nn.Module):
    def __init__(self, dataset):
        super().__init__()
        self.embedding = layer(dataset, optimizer="sgd", lr=1)
        self.head = nn.Linear(4, 1)

    def forward(self, ids):
        return self.head(self.embedding(ids)).sum()


def moved(model):
    """The rows of the last table that a step moves."""
    before = model.embedding.state_dict()["C3.weight"]
    model.embedding.step()
    return (model.embedding.state_dict()["C3.weight"] != before).any(dim=1).nonzero().flatten().tolist()


def freeze_each(module, requires_grad):
    for parameter in module.embedding.parameters():
        parameter.requires_grad = requires_grad


@pytest.mark.parametrize(
    "freeze",
    [lambda model, on: model.embedding.requires_grad_(on), nn.Module.requires_grad_, freeze_each],
    ids=["the layer", "the model", "each parameter"],
)
def test_frozen_rows_stay_until_they_are_thawed(dataset, freeze):
    model = Model(dataset)
    for requires_grad, rows in ((False, []), (True, [7, 250])):
        freeze(model, requires_grad)
        model.head.requires_grad_(True)
        model(IDS).backward()
        assert moved(model) == rows


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("owner", ["the layer", "the model", "an optimiser"])
def test_zero_grad_drops_the_gradients_so_far_and_no_later_ones(dataset, owner, set_to_none):
    model = Model(dataset)
    owners = {"the layer": model.embedding, "the model": model, "an optimiser": torch.optim.SGD(model.parameters())}
    for _ in range(2):
        model(IDS).backward()
        owners[owner].zero_grad(set_to_none)
        assert moved(model) == []
        model(IDS[:1]).backward()
        loss = model(IDS[1:])
        owners[owner].zero_grad(set_to_none)
        loss.backward()
        assert moved(model) == [7]


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_an_optimiser_may_step_and_clear_before_the_layer_steps(dataset, options):
    model = Model(dataset)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for _ in range(2):
        model(IDS).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, norm_type=torch.inf)
        optimizer.step()
        optimizer.zero_grad()
        assert moved(model) == [7, 250]


@pytest.mark.parametrize("max_norm", [0.5, 1e6])
def test_clipping_equals_torchs_over_plain_tables(dataset, max_norm, device):
    embedding = layer(dataset, optimizer="sgd", lr=1, device=device)
    tables = plain_tables(embedding)
    ours, theirs = (torch.ones(4, device=place, requires_grad=True) for place in (device, "cpu"))
    for batch in embedding.prefetch(ShardReader(dataset, "test", batch_size=100)):
        for _ in range(2):  # so that a row's gradients come from several lookups, in several calls
            (embedding(batch) @ ours).sin().mean().mul(9).backward()
            (plain_lookup(tables, batch.source.ids) @ theirs).sin().mean().mul(9).backward()
        expected = nn.utils.clip_grad_norm_([*tables.parameters(), theirs], max_norm)
        assert embedding.clip_grad_norm_(max_norm, [ours]).item() == pytest.approx(expected.item(), rel=1e-3)
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=1e-3, atol=1e-4)
        embedding.step()
        torch.optim.SGD(tables.parameters(), lr=1).step()
        tables.zero_grad()
        ours.grad = theirs.grad = None
        assert_same_to_rounding(plain_tables(embedding).state_dict(), tables.state_dict())
        break


def test_vectors_may_be_changed_in_place_and_share_a_gradient(dataset):
    scaled, exact = (layer(dataset, optimizer="sgd") for _ in range(2))
    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    scaler.scale((scaled(IDS).relu_() + scaled(IDS) + scaled(IDS)).square().sum()).backward()
    scaler.unscale_(scaled)
    scaler.step(scaled)
    (exact(IDS).relu() + 2 * exact(IDS)).square().sum().backward()
    exact.step()
    assert_same_to_rounding(scaled.state_dict(), exact.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("with_lists", [False, True])
def test_to_module_gives_the_layers_vectors_and_exports(dataset, list_dataset, with_lists):
    source = list_dataset if with_lists else dataset
    embedding = layer(source)
    batch = next(iter(ShardReader(source, batch_size=20, order="mixed")))
    lists = {
        name: (torch.tensor(ids.padded(3 + 2 * (name == "seen"))), torch.tensor(ids.lengths))
        for name, ids in batch.lists.items()
    }
    inputs = (torch.tensor(batch.ids), lists)[: 1 + with_lists]
    exported = torch.export.export(embedding.to_module(), inputs).module()
    torch.testing.assert_close(exported(*inputs), embedding(batch), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("export", [torch.export.export, torch.jit.trace], ids=["export", "trace"])
def test_the_layer_itself_says_how_to_export(dataset, export):
    if export is torch.export.export and not hasattr(torch.compiler, "is_exporting"):
        pytest.skip("before 2.7, torch does not tell a module that it is being exported")
    with pytest.raises(HotsetError, match=r"to_module\(\)"):
        export(Model(dataset).eval(), (IDS,))


@pytest.mark.slow
def test_a_compiled_model_trains_its_rows(dataset):
    model = Model(dataset)
    compiled = torch.compile(model, backend="eager")
    for ids, rows in ((IDS, [7, 250]), (IDS + 1, [8, 251])):
        compiled(ids).backward()
        assert moved(model) == rows
