import sys

import pytest

from hotset.trainer import RunError, fit
from hotset.trainer.kernels import choice, cpu
from tests.trainer.reference import OFF, assert_equals_plain_pytorch, layer, small


@pytest.fixture(autouse=True)
def untried():
    choice._tried.cache_clear()
    yield
    choice._tried.cache_clear()


def test_auto_takes_the_fused_kernels_in_silence(short_dataset, tmp_path):
    metrics = fit(short_dataset, tmp_path, small(kernels="auto", skip=OFF))
    assert (metrics["kernels"], metrics["notes"]) == ("fused", [])


@pytest.mark.parametrize("kernel", ["interact", "interact_backward", "relu_backward", "descend", "update_rows"])
def test_auto_notices_a_kernel_that_is_wrong(short_dataset, tmp_path, monkeypatch, kernel):
    right = getattr(cpu, kernel)

    def wrong(*arguments):
        right(*arguments)
        result = {"descend": arguments[1], "update_rows": getattr(arguments[1], "records", None)}
        result.get(kernel, arguments[-1]).mul_(1.05)

    monkeypatch.setattr(cpu, kernel, wrong)
    metrics = assert_equals_plain_pytorch(short_dataset, tmp_path, small(kernels="auto", skip=OFF))
    assert metrics["kernels"] == "plain"
    assert "on a trial batch are not PyTorch's" in metrics["notes"][0]


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_without_triton_auto_says_why_and_fused_refuses(short_dataset, tmp_path, monkeypatch, device):
    monkeypatch.delitem(sys.modules, "hotset.trainer.kernels.gpu", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(RunError, match=r"^The fused kernels cannot run on cuda:0: .*triton.*Use --kernels plain\.$"):
        fit(short_dataset, tmp_path, small(kernels="fused", device=device))
    metrics = fit(short_dataset, tmp_path, small(kernels="auto", device=device, skip=OFF))
    assert (metrics["kernels"], len(metrics["notes"])) == ("plain", 1)
    with pytest.warns(UserWarning, match="triton.*The plain ones"):
        layer(short_dataset, kernels="auto", device=device)
