"""`make gpu-check` has one chance on a GPU, so its own parts run here first."""

import pytest

from hotset.trainer import Settings
from tests.benchmarks import devices, gpu_check, kernels, peers
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, needs_stand_in, small
from tests.trainer.stand_in import standing_in

PASSING = ("Dates", 100, ["calendar", 2024, 2])


@pytest.mark.parametrize(
    ("part", "ending"),
    [
        (("Second", 100, ["calendar", 2024, 3]), "Passed"),
        (("Second", 100, ["calendar", "never"]), "Failed"),
        (("Second", 0, ["timeit", "while True: pass"]), "Stopped for lack of time"),
    ],
)
def test_it_fails_if_a_part_fails_or_is_stopped_and_keeps_the_others(tmp_path, part, ending):
    assert gpu_check.check([PASSING, part, PASSING], tmp_path / "new/page.md") == (ending == "Passed")
    _, first, second, third = (tmp_path / "new/page.md").read_text().split("\n## ")
    assert "February 2024" in first
    assert f"\n{ending}, after" in second
    assert "February 2024" in third


@needs_stand_in
@pytest.mark.slow
def test_the_comparison_of_devices_passes_and_can_fail(tmp_path, monkeypatch):
    dataset = write_dataset(tmp_path / "dataset", train=400)
    settings = small(device="cuda", order="mixed", batch_size=8)
    with standing_in():
        assert devices.compare(dataset, tmp_path / "same", settings) == []
    monkeypatch.setattr(devices, "MOST_AUC_DIFFERENCE", -1)
    assert devices.compare(dataset, tmp_path / "strict", small(order="mixed", batch_size=8)) == [
        "The AUC differs by 0.0000."
    ]


@needs_stand_in
@pytest.mark.slow
def test_the_profile_and_the_baseline_run(short_dataset, tmp_path):
    with standing_in():
        profiled = kernels.profile_steps(short_dataset, tmp_path, small(device="cuda", skip=OFF, batch_size=23))
    assert any("addmm" in name and launches >= 1 for name, launches, _ in profiled)
    rate, _ = peers.textbook(short_dataset, Settings(model="small", batch_size=20, device="cpu"))
    assert rate > 0
