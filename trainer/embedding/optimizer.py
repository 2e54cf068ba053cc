"""The rows' sparse optimiser: from the lookups' gradients, over the ranks' mean, to one update of the store."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hotset.trainer import device as devices
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.exchange import plan_exchanges
from hotset.trainer.embedding.feed import DeviceBatch
from hotset.trainer.embedding.gradients import LookupGradient
from hotset.trainer.embedding.store import Slots, Store
from hotset.trainer.streams import NonFiniteAlarm


@dataclass
class Usage:
    """What skipping needs of each step: the hot rows' uses are counted, and `frozen` ones are not updated."""

    uses: Tensor
    """[hot rows] int32: this rank's lookups with a gradient other than zero."""
    frozen: Tensor | None
    """[hot rows + 1] bool. The last entry is False, and stands for all other slots."""

    def without_frozen(self, slots_n: Tensor, gradients_nd: Tensor) -> Tensor:
        if self.frozen is None:
            return gradients_nd
        is_frozen = self.frozen.index_select(0, slots_n.clamp(0, len(self.uses)))
        return gradients_nd.masked_fill(is_frozen.unsqueeze(1), 0)


class SparseOptimizer:
    def __init__(self, store: Store, *, check_finite: bool) -> None:
        self._store = store
        self._alarm = NonFiniteAlarm(store.link) if check_finite else None

    def step(
        self,
        lookups: Sequence[LookupGradient],
        ranks: Ranks,
        batch: DeviceBatch | None,
        *,
        usage: Usage | None,
        scale: Tensor | None,
        expects_overflows: bool,
    ) -> None:
        """While prefetching, the lookups are all of the `batch` in hand. Their gradients are divided by `scale`."""
        store = self._store
        slots, gradients = self._joined(lookups)
        if usage and lookups:
            with devices.current(store.device):
                store.kernels.count_uses(usage.uses, store.on_device(slots), gradients)
        if ranks.size > 1:
            slots, gradients = self._mean(slots, gradients, ranks, batch)
        if not len(gradients):
            return
        if scale is not None:
            gradients = gradients / scale.to(store.device)
        if self._alarm:
            total = gradients.sum()
            gradients = torch.where(total.abs() < math.inf, gradients, 0.0)
            if not expects_overflows and self._alarm.watch(total):
                warnings.warn(
                    "HotEmbedding left out a step, because its gradients are not finite. Under a GradScaler, "
                    "call scaler.step(layer) in place of layer.step(), or they are applied still scaled.",
                    stacklevel=3,
                )
        if usage:
            gradients = usage.without_frozen(store.on_device(slots), gradients)
        store.update(slots, gradients)

    def clip_grad_norm_(
        self,
        lookups: Sequence[LookupGradient],
        ranks: Ranks,
        batch: DeviceBatch | None,
        max_norm: float,
        parameters: Iterable[Tensor],
    ) -> Tensor:
        """A row counts with the sum of its gradients, as it does in an `nn.Embedding`."""
        slots, gradients = self._joined(lookups)
        if ranks.size > 1:
            slots, gradients = self._mean(slots, gradients, ranks, batch)
        ascending, order = self._store.on_device(slots).sort()
        by_row = torch.zeros_like(gradients).index_add_(0, torch.searchsorted(ascending, ascending), gradients[order])
        others = list(parameters)
        norm = torch.nn.utils.get_total_norm([by_row, *(other.grad for other in others if other.grad is not None)])
        torch.nn.utils.clip_grads_with_norm_(others, max_norm, norm)
        factor = (max_norm / (norm + 1e-6)).clamp(max=1)  # as torch has it
        for lookup in lookups:
            lookup.gradient = lookup.gradient * factor
        return norm

    def _joined(self, lookups: Sequence[LookupGradient]) -> tuple[Slots, Tensor]:
        """[lookups] and [lookups, dim]."""
        dim = self._store.dim
        slots = [lookup.slots.reshape(-1) for lookup in lookups]
        gradients = [lookup.gradient.reshape(-1, dim) for lookup in lookups]
        if len(lookups) == 1:
            return slots[0], gradients[0].contiguous()
        all_gradients = torch.cat([self._store.records.new_empty(0, dim), *gradients])
        if on_device := [each for each in slots if isinstance(each, Tensor)]:
            return torch.cat(on_device), all_gradients
        return np.concatenate([np.empty(0, np.int64), *slots]), all_gradients

    def _mean(self, slots: Slots, gradients: Tensor, ranks: Ranks, batch: DeviceBatch | None) -> tuple[Slots, Tensor]:
        exchange = plan_exchanges([np.asarray(slots, np.int64)], ranks)[0] if batch is None else batch.exchange
        assert exchange
        all_slots = exchange.slots.flatten()
        are_on_device = batch is not None and isinstance(batch.slots, Tensor)
        gradients = exchange.mean(ranks, self._store, gradients)
        return self._store.on_device(all_slots) if are_on_device else all_slots, gradients
