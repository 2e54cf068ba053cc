"""What people do to a layer in loops of their own: mixed precision, copies, states, several layers."""

import copy
import io
import warnings

import pytest
import torch

from hotset.trainer import ShardReader, Skipper
from tests.trainer.reference import PLACEMENTS, assert_same_to_rounding, layer


def train(embedding, ids, factor=1.0):
    (factor * (embedding(ids) - 1).square().mean()).backward()
    embedding.step()


def assert_same_rows(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("unscale_first", [False, True])
def test_under_a_grad_scaler_gradients_are_unscaled_and_overflows_left_out(short_dataset, unscale_first):
    scaled, exact = (layer(short_dataset, optimizer="sgd") for _ in range(2))
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for step, batch in enumerate(scaled.prefetch(ShardReader(short_dataset, batch_size=48))):
        overflows = step == 2
        scaler.scale((scaled(batch) - 1).square().mean() * (torch.inf if overflows else 1)).backward()
        if unscale_first:
            scaler.unscale_(scaled)
        scaler.step(scaled)
        scaler.update()
        if not overflows:
            train(exact, batch.source.ids)
    assert scaler.get_scale() == 512
    assert_same_to_rounding(scaled.state_dict(), exact.state_dict())


@pytest.mark.parametrize("factor", [torch.inf, torch.nan])
def test_a_step_with_overflowed_gradients_is_left_out_with_a_warning(dataset, factor):
    embedding = layer(dataset)
    with pytest.warns(UserWarning, match=r"not finite.*scaler\.step\(layer\)"):
        train(embedding, next(ShardReader(dataset).stream("cold")).ids, factor)
    assert_same_rows(embedding, layer(dataset))


def test_a_forgotten_step_warns_once_and_gradients_still_add_up(dataset):
    forgetful, exact = (layer(dataset, optimizer="sgd", lr=0.01) for _ in range(2))
    ids = next(ShardReader(dataset, batch_size=4).stream("cold")).ids
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for lookup in range(100):
            assert len(caught) == (lookup > 64)
            (forgetful(ids) - 1).square().mean().backward()
    assert "without a step()" in str(caught[0].message)
    forgetful.step()
    train(exact, ids, 100)
    assert_same_to_rounding(forgetful.state_dict(), exact.state_dict())


def through_a_file(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_copy_has_the_latest_rows_and_a_life_of_its_own(short_dataset, placement, duplicate):
    model = torch.nn.Sequential(layer(short_dataset, placement=placement, lr=0.2))
    original = model[0]
    reader = ShardReader(short_dataset, batch_size=24)
    for step, batch in enumerate(original.prefetch(reader, window_samples=50)):
        train(original, batch)
        if step == 6:
            twin = duplicate(model)[0]
            assert_same_rows(twin, original)
        elif step > 6:
            assert not twin.state_dict()["C1.weight"].equal(original.state_dict()["C1.weight"])
            train(twin, batch.source.ids)
    assert_same_rows(twin, original)


def test_a_skipper_copied_with_its_layer_watches_the_copy(dataset):
    embedding = layer(dataset)
    twin, skipper = copy.deepcopy((embedding, Skipper(embedding)))
    reader = ShardReader(dataset, order="mixed")
    for batch in reader:
        skipper.measure()
        train(twin, batch.ids)
    assert sum(map(len, skipper.filter(reader, batch_size=100))) < 1800


@pytest.mark.parametrize("both_prefetch", [False, True])
def test_two_layers_over_one_reader(dataset, both_prefetch):
    deep, wide, exact = layer(dataset), layer(dataset, dim=1), layer(dataset, dim=1)
    reader = ShardReader(dataset, batch_size=48)
    pairs = ((batch, batch) for batch in deep.prefetch(reader))
    if both_prefetch:
        pairs = zip(deep.prefetch(reader), wide.prefetch(reader), strict=True)
    for deep_batch, wide_batch in pairs:
        train(deep, deep_batch)
        train(wide, wide_batch)
        train(exact, deep_batch.source.ids)
    assert_same_rows(wide, exact)
    assert reader.state_dict()["step"] == len(reader)
