"""Each fused kernel against the plain one: Numba's, and Triton's on a GPU or under its interpreter."""

import importlib
import json
import os

import pytest
import torch
from torch import nn

from hotset.trainer.kernels import fused, plain
from hotset.trainer.kernels.interface import PADDING, Lookups, Rows, Rule
from tests.trainer.reference import finished, python

SIZES = [(1, 1), (4, 3), (16, 26), (17, 32), (70, 66)]
"""Embedding sizes and id columns: below, at and past the kernels' blocks and tiles."""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def kernels(request):
    if request.param == "gpu":
        pytest.importorskip("triton")
    torch.manual_seed(0)
    with torch.device("cuda" if request.param == "gpu" and torch.cuda.is_available() else "cpu"):
        yield fused.kernels_of(importlib.import_module(f"hotset.trainer.kernels.{request.param}"))


def assert_same(work, kernels):
    results = []
    for each in (kernels, plain.KERNELS):
        torch.manual_seed(1)
        results.append(work(each))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def interaction(kernels, samples, dim, columns, *, read=False, slot_type=torch.int32):
    first = torch.randn(samples, dim, requires_grad=True)
    lookups = Lookups.of(torch.randn(50, 2 * dim), torch.randint(50, (samples, columns), dtype=slot_type), dim)
    outputs = kernels.interact(first, plain.read(lookups) if read else lookups)
    return outputs, torch.autograd.grad(outputs, [first, lookups.vectors_btd], torch.randn(outputs.shape))


def perceptron(kernels, samples, widths):
    layers = nn.Sequential(nn.Linear(3, widths[0]), nn.ReLU(), nn.Linear(*widths), nn.ReLU(), nn.Linear(widths[1], 1))
    outputs = kernels.mlp(layers, torch.randn(samples, 5)[:, :3])
    return outputs, torch.autograd.grad(outputs, list(layers.parameters()), torch.randn(samples, 1))


def update(kernels, rule, lookups, dim, *, watched=20, slot_type=torch.int32):
    rows = Rows(
        torch.rand(300, dim + rule.state_size(dim)),
        claims=torch.randint(40, (300,), dtype=torch.int32),
        uses=torch.zeros(watched + 1, dtype=torch.int32),
        frozen=(torch.rand(watched + 1) < 0.3) & (torch.arange(watched + 1) < watched),
    )
    for _ in range(2):
        slots = (300 * torch.rand(lookups) ** 3).to(slot_type)
        slots[1::7] = PADDING
        gradients = torch.randn(lookups, dim) * (torch.rand(lookups, 1) < 0.8) * (torch.rand(lookups, dim) < 0.5)
        kernels.update_rows(rule, rows, slots, gradients, torch.tensor(0.1))
    return rows.records, rows.uses[:-1]


def descent(kernels, rule, size):
    weights = torch.randn(size)
    state = torch.rand(size * (rule != Rule.SGD)).round()
    kernels.descend(rule, weights, state, torch.randn(size).round(), torch.tensor(0.1))
    return weights, state


@pytest.mark.parametrize(("dim", "columns"), SIZES)
def test_lookup_and_interaction_both_ways(kernels, dim, columns):
    samples = 19 if dim < 16 else 2
    assert_same(lambda each: interaction(each, samples, dim, columns), kernels)


@pytest.mark.parametrize("options", [{"read": True}, {"slot_type": torch.int64}])
def test_interaction_of_vectors_in_hand_and_of_wide_slots(kernels, options):
    assert_same(lambda each: interaction(each, 3, 4, 3, **options), kernels)


@pytest.mark.parametrize(("samples", "widths"), [(1, (1, 1)), (300, (40, 16))])
def test_an_mlp_both_ways(kernels, samples, widths):
    assert_same(lambda each: perceptron(each, samples, widths), kernels)


@pytest.mark.parametrize("samples", [1, 1500])
def test_the_loss_even_of_extreme_logits(kernels, samples):
    def loss(each):
        totals = torch.ones(2, dtype=torch.float64)
        values = torch.rand(samples, 2).round() * torch.tensor([1, 2.5])
        logits = torch.randn(samples) * 10.0 ** torch.randint(4, (samples,))
        return each.loss_gradient(logits, values[:, 0], values[:, 1], 0.25, totals), totals

    assert_same(loss, kernels)


@pytest.mark.parametrize("rule", Rule)
@pytest.mark.parametrize("dim", [1, 16, 70])
def test_the_sparse_update_with_padding_and_repeated_and_frozen_rows(kernels, rule, dim):
    assert_same(lambda each: update(each, rule, 150, dim), kernels)
    assert_same(lambda each: update(each, rule, 1, dim, watched=0, slot_type=torch.int64), kernels)


@pytest.mark.parametrize("rule", Rule)
def test_padding_reads_counts_and_updates_no_row(kernels, rule):
    slots = torch.full((2, 3), PADDING, dtype=torch.int32)
    for each in (kernels, plain.KERNELS):
        memory = torch.ones(7, 8)  # the rows lie inside, so that a write just before them shows
        uses = torch.zeros(7, dtype=torch.int32)
        rows = Rows(memory[1:6], torch.zeros(7, dtype=torch.int32)[1:6], uses[1:], torch.zeros(7, dtype=bool)[1:])
        each.update_rows(rule, rows, slots.flatten(), torch.full((6, 4), torch.nan), torch.tensor(0.1))
        assert memory.eq(1).all()
        assert not uses.any()
        lookups = Lookups.of(torch.full((5, 8), torch.nan), slots, 4, padded=True)
        assert not each.interact(torch.ones(2, 4), lookups)[:, 4:].any()


@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_the_sums_of_a_batchs_distinct_rows(kernels):
    def summed(each):
        frozen = (torch.rand(21) < 0.3) & (torch.arange(21) < 20)
        rows = Rows(None, None, torch.zeros(21, dtype=torch.int32), frozen)
        slots = torch.randint(PADDING, 40, (150,), dtype=torch.int32)
        gradients = torch.randn(150, 5) * (torch.rand(150, 1) < 0.8)
        totals = torch.ones(150, 5)
        each.sum_rows(rows, slots, slots.unique(return_inverse=True)[1].int(), gradients, totals)
        return totals, rows.uses[:-1]

    assert_same(summed, kernels)


@pytest.mark.parametrize("rule", Rule)
def test_the_dense_update(kernels, rule):
    assert_same(lambda each: descent(each, rule, 2500), kernels)


@pytest.mark.parametrize("l2", [False, True])
@pytest.mark.parametrize("kernels", ["cpu"], indirect=True)
def test_the_snapshot_of_used_rows(kernels, l2):
    def renewed(each):
        rows = Rows(torch.randn(9000, 14), None, torch.randint(3, (8001,), dtype=torch.int32), None)
        snapshot = torch.randn(8000, 7)
        moved = torch.zeros(8000)
        each.renew_snapshot(rows, snapshot, l2, moved)
        assert ((moved > 0) == (rows.uses[:-1] > 0)).all()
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
            update(kernels, Rule.ADAGRAD, 4000, 16),
            descent(kernels, Rule.ADAGRAD, 50_001),
        )

    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(results(3), results(1), rtol=0, atol=0)
        torch.set_num_threads(3)
        assert_same(lambda each: perceptron(each, 1300, (40, 16)), kernels)
    finally:
        torch.set_num_threads(before)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90])
def test_every_triton_kernel_compiles(architecture, tmp_path):
    pytest.importorskip("triton")
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": os.fspath(tmp_path)}
    code, output = finished(python("-m", "tests.trainer.kernels.ahead_of_time", architecture, **environment))
    assert code == 0, output
    cubin_bytes = json.loads(output.splitlines()[-1])
    assert len(cubin_bytes) == 8
    assert min(cubin_bytes.values()) > 1000
