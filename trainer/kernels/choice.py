"""Which kernels a run gets. The fused ones must first give the plain ones' results on one small batch."""

import functools
import importlib
from collections.abc import Callable

import torch
from torch import Tensor, nn

from hotset.trainer import device as devices
from hotset.trainer.errors import RunError
from hotset.trainer.kernels import fused, plain
from hotset.trainer.kernels.interface import PADDING, Kernels, Lookups, Rows, Rule

_SAMPLES = 5
_ROWS = 7
_MOST_COLUMNS = 64
"""More would only try the same code for longer."""

Trial = Callable[[Kernels, torch.device, Rule, int, int], list[Tensor]]


def choose(
    name: str, device: torch.device, rule: Rule, dim: int, columns: int | None, *, tell: Callable[[str], None]
) -> Kernels:
    """`columns` counts id and list columns, or is None if only `update_rows` will be used. `tell` hears why not."""
    if name == "plain":
        return plain.KERNELS
    found = _tried(device, rule, dim, columns)
    if isinstance(found, Kernels):
        return found
    if name == "fused":
        raise RunError(f"The fused kernels cannot run on {device}: {found}. Use --kernels plain.")
    tell(f"The fused kernels cannot run on {device}: {found}. The plain ones, which are slower, take their place.")
    return plain.KERNELS


@functools.cache
def _tried(device: torch.device, rule: Rule, dim: int, columns: int | None) -> Kernels | str:
    """The fused kernels, or the reason why there are none."""
    trials: list[Trial] = [_try_update] if columns is None else [_try_update, _try_model]
    sizes = (device, rule, dim, min(columns or 1, _MOST_COLUMNS))
    try:
        backend = "gpu" if device.type == "cuda" else "cpu"
        kernels = fused.kernels_of(importlib.import_module(f"{__package__}.{backend}"))
        with devices.current(device), torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            for trial in trials:
                for found, expected in zip(trial(kernels, *sizes), trial(plain.KERNELS, *sizes), strict=True):
                    if not (found - expected).abs().max() <= 0.01 * expected.abs().max():  # TF32 is this rough
                        return "their results on a trial batch are not PyTorch's"
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # a missing module or compiler, or an old GPU: each raises a kind of its own
        return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0].rstrip(".")
    return kernels


def _try_update(kernels: Kernels, device: torch.device, rule: Rule, dim: int, columns: int) -> list[Tensor]:
    draw = functools.partial(_draw, torch.Generator().manual_seed(0), device)
    records = draw(_ROWS, dim + rule.state_size(dim)).abs()
    watched = torch.arange(_ROWS - 2, device=device)
    rows = Rows(records, records.new_zeros(_ROWS, dtype=torch.int32), uses=watched.int(), frozen=watched == 1)
    slots = torch.arange(3 * _ROWS, dtype=torch.int32, device=device) % _ROWS + PADDING
    kernels.update_rows(rule, rows, slots, draw(len(slots), dim), records.new_full((), 0.5))
    return [records, rows.uses[:-1]]


def _try_model(kernels: Kernels, device: torch.device, rule: Rule, dim: int, columns: int) -> list[Tensor]:
    draw = functools.partial(_draw, torch.Generator().manual_seed(0), device)
    linear = nn.Linear(3, dim, device="meta")
    linear.weight = nn.Parameter(draw(dim, 3))
    linear.bias = nn.Parameter(draw(dim))
    slots = torch.arange(_SAMPLES * columns, dtype=torch.int32, device=device).view(_SAMPLES, columns) % _ROWS
    lookups = Lookups.of(draw(_ROWS, dim + rule.state_size(dim)), slots, dim)
    with torch.enable_grad():
        outputs = kernels.interact(kernels.mlp(nn.Sequential(linear, nn.ReLU()), draw(_SAMPLES, 3)), lookups)
    gradients = torch.autograd.grad(outputs, [lookups.vectors_btd, *linear.parameters()], draw(*outputs.shape))

    totals = outputs.new_zeros(2, dtype=torch.float64)
    logits, labels, weights = draw(3, _SAMPLES)
    of_logits = kernels.loss_gradient(logits, labels.abs(), weights.abs(), 0.5, totals)
    kernels.descend(rule, weights, labels.abs(), logits, weights.new_full((), 0.5))
    return [outputs.detach(), *gradients, totals, of_logits, weights]


def _draw(generator: torch.Generator, device: torch.device, *shape: int) -> Tensor:
    """Eighths, so that TF32 and float32 agree on which side of a ReLU a sum falls."""
    return torch.randint(-8, 9, shape, generator=generator, dtype=torch.float32, device="cpu").div(8).to(device)
