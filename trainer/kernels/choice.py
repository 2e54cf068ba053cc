"""Which kernels a device gets. The fused ones must first give the plain ones' results on one small batch."""

import functools
import importlib
import warnings
from typing import cast

import torch
from torch import Tensor

from hotset.trainer import device as devices
from hotset.trainer.errors import RunError, SlowPathWarning
from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import Kernels, Optimizer

PLAIN: Kernels = plain


def choose(name: str, device: torch.device) -> Kernels:
    if name == "plain":
        return PLAIN
    found = _fused_kernels(device)
    if not isinstance(found, str):
        return found
    fault = f"The fused kernels cannot run on {device}: {found}."
    if name == "fused":
        raise RunError(f"{fault} Use --kernels plain.")
    warnings.warn(f"{fault} The plain ones, which are slower, take their place.", SlowPathWarning, stacklevel=3)
    return PLAIN


@functools.cache
def _fused_kernels(device: torch.device) -> Kernels | str:
    """Or the reason why there are none."""
    try:
        kernels = cast(Kernels, importlib.import_module(f"{__package__}.{'gpu' if device.type == 'cuda' else 'cpu'}"))
        with devices.current(device), torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            pairs = zip(_trial(kernels, device), _trial(PLAIN, device), strict=True)
            # TF32 is this rough.
            agree = all((found - expected).abs().max() <= 0.01 * expected.abs().max() for found, expected in pairs)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # a missing module or compiler, or an old GPU: each raises a kind of its own
        return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].rstrip(".")
    return kernels if agree else "their results on a trial batch are not PyTorch's"


def _trial(kernels: Kernels, device: torch.device) -> list[Tensor]:
    """A step of four samples, each with three lookups among five rows of size 16."""
    records = torch.linspace(0, 1, 5 * 32, dtype=torch.float32, device=device).view(5, 32)
    slots = torch.arange(12, dtype=torch.int32, device=device) % 5
    first = records[1:, 16:].contiguous()
    vectors = kernels.look_up(records, slots.view(4, 3), 16)
    outputs = kernels.interact(first, vectors, 24)
    grad_first, grad_vectors = kernels.interact_backward(outputs, first, vectors)
    claims = slots.new_zeros(5)
    kernels.update_rows(Optimizer.SGD, records, claims, slots, grad_vectors.flatten(0, 1), records.new_ones(()))
    return [outputs, grad_first, records]
