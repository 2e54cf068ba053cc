"""A layer in a user's own data-parallel loop: every rank has whole tables, and applies the same mean gradients."""

import warnings
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.errors import RunError
from hotset.trainer.kernels.interface import PADDING


def require_alike(group: Any, **options: object) -> None:
    everyone = [options] * dist.get_world_size(group)
    dist.all_gather_object(everyone, options, group=group)
    for name, ours in options.items():
        if any(theirs[name] != ours for theirs in everyone):
            found = [theirs[name] for theirs in everyone]
            raise RunError(f"The layers of a process_group must be built alike, but their {name} is {found}.")


def pool(group: Any, rows: NDArray[np.int64], gradients: Tensor) -> tuple[NDArray[np.int64], Tensor]:
    """All ranks' lookups, with gradients whose sum for a row is the ranks' mean. Padding fills the shorter ones."""
    size = dist.get_world_size(group)
    most = torch.tensor(len(rows), device=gradients.device)
    dist.all_reduce(most, dist.ReduceOp.MAX, group=group)
    missing = int(most) - len(rows)
    own_rows = torch.from_numpy(np.pad(rows, (0, missing), constant_values=PADDING)).to(gradients.device)
    own_gradients = torch.nn.functional.pad(gradients / size, (0, 0, 0, missing))
    return _from_all(group, own_rows).cpu().numpy(), _from_all(group, own_gradients)


def _from_all(group: Any, ours: Tensor) -> Tensor:
    parts = [torch.empty_like(ours) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, ours, group=group)
    return torch.cat(parts)


def warn_if_among_ranks() -> None:
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        warnings.warn(
            f"This HotEmbedding is in one of {dist.get_world_size()} processes, and learns from that one's batches "
            "alone, so their tables drift apart. Pass process_group=torch.distributed.group.WORLD to keep them equal.",
            stacklevel=3,
        )
