"""With lists, shared tables and weights too, every placement ends where plain PyTorch does."""

import pytest
import torch

from hotset.schemas import Manifest, SettingsError
from hotset.trainer import fit
from tests.trainer.generated import WITH_LISTS, write_dataset
from tests.trainer.reference import (
    OFF,
    PLACEMENTS,
    assert_equals_plain_pytorch,
    assert_same_to_rounding,
    on_a_gpu,
    recording_batches,
    small,
    train_plainly,
    weights_of,
)


@pytest.fixture(scope="module")
def few_lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    return write_dataset(folder, train=26, validation=5, test=5, hot_share=0.8, table_rows=(5, 24, 36), **WITH_LISTS)


@pytest.mark.parametrize(("optimizer", "kernels"), [("adagrad", "fused"), ("sgd", "fused"), ("adagrad", "plain")])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_equals_nn_embedding_bag(list_dataset, tmp_path, placement, optimizer, kernels):
    settings = small(placement=placement, optimizer=optimizer, kernels=kernels, skip=OFF, staging_rows=80)
    assert_equals_plain_pytorch(list_dataset, tmp_path, settings)


@pytest.mark.parametrize(
    ("model", "placement", "kernels"),
    [
        *(("small", placement, "plain") for placement in PLACEMENTS),
        pytest.param("small", "staged", "fused", marks=pytest.mark.slow),
        ("tbsm", "fae", "plain"),
    ],
)
@on_a_gpu
def test_and_so_it_does_on_a_gpu(few_lists, tmp_path, device, model, placement, kernels):
    options = {"model": model, "placement": placement, "kernels": kernels, "batch_size": 7, "staging_rows": 9}
    assert_equals_plain_pytorch(few_lists, tmp_path, small(device=device, skip=OFF, optimizer="sgd", **options))


def test_and_with_skipping(list_dataset, tmp_path):
    settings = small(order="mixed", staging_rows=80, epochs=2)
    with recording_batches() as trained:
        assert fit(list_dataset, tmp_path, settings)["samples_skipped"] > 50
    assert_same_to_rounding(weights_of(tmp_path), train_plainly(Manifest.load(list_dataset), settings, trained))


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("batch_size", [1, 24])
def test_a_dataset_of_one_list_alone_trains(tmp_path, placement, batch_size):
    shape = {"table_rows": (40,), "hot_rows": (9,), "dense_columns": 0, "singles": [], "lists": {"tags": (0, 2)}}
    dataset = write_dataset(tmp_path / "dataset", train=50, **shape)
    assert_equals_plain_pytorch(dataset, tmp_path / "run", small(placement=placement, batch_size=batch_size, skip=OFF))


@pytest.mark.parametrize(("placement", "kernels"), [*((name, "fused") for name in PLACEMENTS), ("staged", "plain")])
def test_tbsm_equals_one_without_padding(few_lists, tmp_path, placement, kernels):
    options = {"placement": placement, "kernels": kernels, "batch_size": 7, "staging_rows": 9}
    assert_equals_plain_pytorch(few_lists, tmp_path, small(model="tbsm", optimizer="sgd", skip=OFF, **options))


@pytest.mark.parametrize("model", ["small", "tbsm"])
def test_bf16_is_close(list_dataset, tmp_path, model):
    exact = fit(list_dataset, tmp_path / "exact", small(model=model, lr=0.01, skip=OFF))
    rough = fit(list_dataset, tmp_path / "rough", small(model=model, lr=0.01, skip=OFF, precision="bf16"))
    assert 0 < abs(rough["test"]["log_loss"] - exact["test"]["log_loss"]) < 0.02
    assert all(tensor.dtype == torch.float32 for tensor in weights_of(tmp_path / "rough").values())


def test_tbsm_names_a_list_without_a_target(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", train=10, singles=[0, 2], **WITH_LISTS)
    with pytest.raises(SettingsError, match="the table C2 of the list tags has none"):
        fit(dataset, tmp_path / "run", small(model="tbsm"))


def test_tbsm_has_its_papers_rate_and_skips_nothing_unless_told_otherwise():
    assert small(model="tbsm").skipping == OFF
    options = [{}, {"lr": 0.2}, {"optimizer": "sgd"}]
    assert [small(model="tbsm", recipe="paper", **each).learning_rate for each in options] == [0.05, 0.2, 0.3]
