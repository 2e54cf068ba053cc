"""Each fused kernel against the plain one: Numba's, and Triton's on a GPU or under its interpreter."""

import importlib
import json
import os

import pytest
import torch
from torch import nn

from hotset.trainer.kernels import plain
from hotset.trainer.kernels.fused import FusedLayers
from hotset.trainer.kernels.interface import PADDING, Optimizer
from hotset.trainer.optimizer import DenseOptimizer
from hotset.trainer.streams import Branches
from tests.trainer.reference import finished, python

SIZES = [(1, 1), (4, 3), (16, 26), (17, 32), (70, 66)]
"""Embedding sizes and id columns: below, at and past the kernels' blocks and tiles."""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def kernels(request):
    if request.param == "gpu":
        pytest.importorskip("triton")
    torch.manual_seed(0)
    with torch.device("cuda" if request.param == "gpu" and torch.cuda.is_available() else "cpu"):
        yield importlib.import_module(f"hotset.trainer.kernels.{request.param}")


def assert_same(work, kernels):
    results = []
    for each in (kernels, plain):
        torch.manual_seed(1)
        results.append(work(each))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def interaction(kernels, samples, dim, columns, *, padding=0, slot_type=torch.int32):
    first = torch.randn(samples, dim)
    vectors = kernels.look_up(
        torch.randn(50, 2 * dim), torch.randint(PADDING, 50, (samples, columns)).to(slot_type), dim
    )
    outputs = kernels.interact(first, vectors, dim + columns * (columns + 1) // 2 + padding)
    return vectors, outputs, kernels.interact_backward(torch.randn(outputs.shape), first, vectors)


def relu(kernels, samples, width, dtype=torch.float32):
    grad_bias = torch.ones(width)
    gradient, outputs = torch.randn(2, samples, width).to(dtype)
    return kernels.relu_backward(gradient, outputs.relu(), grad_bias), grad_bias


def update(kernels, optimizer, lookups, dim, *, slot_type=torch.int32):
    records = torch.rand(300, dim + optimizer.state_size(dim))
    claims = torch.randint(40, (300,), dtype=torch.int32)
    uses = torch.zeros(20, dtype=torch.int32)
    for _ in range(2):
        slots = (300 * torch.rand(lookups) ** 3).to(slot_type)
        slots[1::7] = PADDING
        gradients = torch.randn(lookups, dim) * (torch.rand(lookups, 1) < 0.8) * (torch.rand(lookups, dim) < 0.5)
        kernels.count_uses(uses, slots, gradients)
        kernels.update_rows(optimizer, records, claims, slots, gradients, torch.tensor(0.1))
    return records, uses


def descent(kernels, optimizer, size):
    weights = torch.randn(size)
    state = torch.rand(size * (optimizer != Optimizer.SGD)).round()
    gradients = torch.randn(size).round()
    kernels.update_dense(optimizer, weights, state, gradients, torch.tensor(0.1))
    return weights, state, gradients


def adam(kernels, size, step):
    weights, moments, averages, gradients = torch.randn(4, size)
    squares = torch.rand(size)
    kernels.adam(weights, moments, squares, averages, gradients, torch.tensor(0.1), torch.tensor([step, step + 1.0]))
    return weights, moments, squares, averages, gradients


@pytest.mark.parametrize(("dim", "columns"), SIZES)
def test_lookup_and_interaction_both_ways(kernels, dim, columns):
    samples = 19 if dim < 16 else 2
    assert_same(lambda each: interaction(each, samples, dim, columns), kernels)


@pytest.mark.parametrize("options", [{"padding": 7}, {"slot_type": torch.int64}], ids=["padded", "wide slots"])
def test_and_with(kernels, options):
    assert_same(lambda each: interaction(each, 3, 4, 3, **options), kernels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("samples", "width"), [(1, 1), (70, 70)])
def test_a_relu_backwards(kernels, samples, width, dtype):
    assert_same(lambda each: relu(each, samples, width, dtype), kernels)


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize(("samples", "widths"), [(1, (1, 1)), (300, (40, 15))])
def test_an_mlp_adds_autograds_gradients_to_its_parameters(kernels, samples, widths, needs_gradient):
    layers = nn.Sequential(nn.Linear(3, widths[0]), nn.ReLU(), nn.Linear(*widths), nn.ReLU(), nn.Linear(widths[1], 1))
    inputs = torch.randn(samples, 3, requires_grad=needs_gradient)
    wanted = [*layers.parameters(), *([inputs] if needs_gradient else [])]
    expected = torch.autograd.grad(layers(inputs).sin().sum(), wanted)
    optimizer = DenseOptimizer(layers.parameters(), "sgd", 0.1, kernels)
    assert layers[0].weight.stride(0) == 8
    branches = Branches(inputs.device)
    FusedLayers(kernels, optimizer.weights, torch.float32, branches).mlp(layers, inputs).sin().sum().backward()
    branches.join()
    torch.testing.assert_close([tensor.grad for tensor in wanted], expected, rtol=1e-4, atol=1e-4)
    assert optimizer.gradients.count_nonzero() == sum(each.grad.count_nonzero() for each in layers.parameters())


@pytest.mark.parametrize("samples", [1, 1500])
def test_the_loss_even_of_extreme_logits(kernels, samples):
    def loss(each):
        totals = torch.ones(2, dtype=torch.float64)
        values = torch.rand(samples, 2).round() * torch.tensor([1, 2.5])
        logits = torch.randn(samples) * 10.0 ** torch.randint(4, (samples,))
        return each.loss_backward(logits, values[:, 0], values[:, 1], 0.25, totals), totals

    assert_same(loss, kernels)


@pytest.mark.parametrize("optimizer", Optimizer)
@pytest.mark.parametrize("dim", [1, 16, 70])
def test_the_sparse_update_with_padding_and_repeated_rows(kernels, optimizer, dim):
    assert_same(lambda each: update(each, optimizer, 150, dim), kernels)
    assert_same(lambda each: update(each, optimizer, 1, dim, slot_type=torch.int64), kernels)


@pytest.mark.parametrize("optimizer", Optimizer)
def test_padding_reads_counts_and_updates_no_row(kernels, optimizer):
    slots = torch.full((6,), PADDING, dtype=torch.int32)
    gradients = torch.full((6, 4), torch.nan)
    for each in (kernels, plain):
        memory = torch.ones(7, 8)  # the rows lie inside, so that a write just before them shows
        claims, uses = torch.zeros(2, 7, dtype=torch.int32)
        each.count_uses(uses[1:6], slots, gradients)
        each.update_rows(optimizer, memory[1:6], claims[1:6], slots, gradients, torch.tensor(0.1))
        assert memory.eq(1).all()
        assert not uses.any()
        assert not each.look_up(torch.full((5, 8), torch.nan), slots, 4).any()


def test_the_sums_of_a_batchs_distinct_rows(kernels):
    def summed(each):
        totals = torch.ones(40, 5)
        each.sum_rows(torch.randint(40, (150,), dtype=torch.int32), torch.randn(150, 5), totals)
        return totals

    assert_same(summed, kernels)


@pytest.mark.parametrize("optimizer", Optimizer)
def test_the_dense_update(kernels, optimizer):
    assert_same(lambda each: descent(each, optimizer, 2500), kernels)


@pytest.mark.parametrize("step", [1, 30, 10**7])
def test_adam_and_the_average(kernels, step):
    assert_same(lambda each: adam(each, 2500, step), kernels)


@pytest.mark.parametrize("l2", [False, True])
@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_the_snapshot_of_used_rows(kernels, l2):
    def renewed(each):
        uses = torch.randint(3, (8000,), dtype=torch.int32)
        snapshot = torch.randn(8000, 7)
        moved = torch.zeros(8000)
        each.renew_snapshot(torch.randn(9000, 14), uses, snapshot, l2, moved)
        assert ((moved > 0) == (uses > 0)).all()
        return snapshot, moved

    assert_same(renewed, kernels)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_any_number_of_threads_gives_the_same_bits(kernels):
    def results(threads):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        return (
            interaction(kernels, 200, 16, 26),
            update(kernels, Optimizer.ADAGRAD, 4000, 16),
            descent(kernels, Optimizer.ADAGRAD, 50_001),
            adam(kernels, 50_001, 3),
        )

    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(results(3), results(1), rtol=0, atol=0)
        torch.set_num_threads(3)
        assert_same(lambda each: relu(each, 1300, 40), kernels)
    finally:
        torch.set_num_threads(before)


@pytest.mark.slow
def test_every_triton_kernel_compiles(tmp_path):
    pytest.importorskip("triton")
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": os.fspath(tmp_path)}
    code, output = finished(python("-m", "tests.trainer.kernels.ahead_of_time", 90, **environment))
    assert code == 0, output
    spilled_bytes = json.loads(output.splitlines()[-1])
    assert len(spilled_bytes) == 11
    assert not any(spilled_bytes.values()), "with Kaggle's and Terabyte's sizes, every value has a register"
