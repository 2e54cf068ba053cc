import sys

import pytest

from hotset.trainer import RunError, fit
from hotset.trainer.kernels import choice, cpu
from tests.trainer.reference import OFF, assert_equals_plain_pytorch, layer, on_a_gpu, small


@pytest.fixture(autouse=True)
def untried():
    choice._fused_kernels.cache_clear()
    yield
    choice._fused_kernels.cache_clear()


def test_auto_takes_the_fused_kernels_in_silence(short_dataset, tmp_path):
    metrics = fit(short_dataset, tmp_path, small(kernels="auto", skip=OFF))
    assert (metrics["kernels"], metrics["notes"]) == ("fused", [])


@pytest.mark.filterwarnings("ignore:The fused kernels")
@pytest.mark.parametrize("kernel", ["look_up", "interact", "interact_backward", "update_rows"])
def test_auto_notices_a_kernel_that_is_wrong(short_dataset, tmp_path, monkeypatch, kernel):
    right = getattr(cpu, kernel)

    def wrong(*arguments):
        results = right(*arguments)
        (arguments[1] if results is None else results[0]).mul_(1.2)
        return results

    monkeypatch.setattr(cpu, kernel, wrong)
    metrics = assert_equals_plain_pytorch(short_dataset, tmp_path, small(kernels="auto", skip=OFF))
    assert metrics["kernels"] == "plain"
    assert "on a trial batch are not PyTorch's" in metrics["notes"][0]


@on_a_gpu
def test_without_triton_auto_says_why_and_fused_refuses(short_dataset, tmp_path, monkeypatch, device):
    monkeypatch.delitem(sys.modules, "hotset.trainer.kernels.gpu", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(RunError, match=r"^The fused kernels cannot run on cuda:0: .*triton.*Use --kernels plain\.$"):
        fit(short_dataset, tmp_path, small(kernels="fused", device=device))
    metrics = fit(short_dataset, tmp_path, small(kernels="auto", device=device, skip=OFF))
    assert (metrics["kernels"], len(metrics["notes"])) == ("plain", 1)
    with pytest.warns(UserWarning, match="triton.*The plain ones"):
        layer(short_dataset, kernels="auto", device=device)
