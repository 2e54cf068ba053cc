"""A step's gradients, from each rank to all, in one collective.

A rank first sums its lookups' gradients by row, which leaves well under half of them. Its message is

    the MLPs' gradients | a total for each distinct slot | those slots

and as long as the longest of that step, which the feed found a window ahead. What comes before and after the
collective has a fixed shape.
"""

import dataclasses

import torch
from torch import Tensor

from hotset.trainer.embedding.feed import DeviceBatch
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.kernels.interface import PADDING


class Exchange:
    def __init__(self, tables: Tables, of_mlps: Tensor, slots: Tensor) -> None:
        """`of_mlps` and `slots` are the step's own tensors."""
        self._tables = tables
        self._of_mlps = of_mlps
        self._slots = slots
        ranks = tables.ranks.size
        lookups = slots.numel()
        self.numbers = torch.zeros_like(slots, dtype=torch.int32)
        """Each lookup's place among the batch's distinct slots."""
        self._outgoing = of_mlps.new_zeros(len(of_mlps) + lookups * (tables.dim + 1))
        self._incoming = of_mlps.new_zeros(ranks * len(self._outgoing))
        self._totals = self._outgoing[len(of_mlps) : -lookups].view(lookups, tables.dim)
        self._all_totals = of_mlps.new_zeros(ranks * lookups, tables.dim)
        self._all_slots = self.numbers.new_full((ranks * lookups,), PADDING)
        rows = tables.on_device
        self._counting = dataclasses.replace(rows, uses=torch.zeros_like(rows.uses))
        self._updating = dataclasses.replace(rows, uses=rows.uses.new_zeros(1), frozen=rows.frozen.new_zeros(1))

    def collect(self, of_lookups: Tensor) -> None:
        """Count this rank's uses of rows, and write its gradients into the message."""
        self._outgoing[: len(self._of_mlps)].copy_(self._of_mlps)
        arguments = (self._slots.flatten(), self.numbers.flatten(), of_lookups.flatten(0, 1), self._totals)
        self._tables.kernels.sum_rows(self._counting, *arguments)

    def swap(self, batch: DeviceBatch) -> None:
        """Leave the sum over all ranks in `of_mlps`, and all ranks' totals ready for `apply`."""
        tables = self._tables
        ranks = tables.ranks.size
        distinct = batch.distinct
        sizes = [len(self._of_mlps), distinct.most * tables.dim, distinct.most]
        outgoing = self._outgoing[: sum(sizes)]
        own_slots = outgoing[sum(sizes[:2]) :].view(torch.int32)
        own_slots.fill_(PADDING)
        own_slots[: len(distinct.slots)].copy_(distinct.slots)
        incoming = self._incoming[: ranks * len(outgoing)]
        tables.ranks.exchange(outgoing, incoming)
        of_mlps, totals, slots = torch.split(incoming.view(ranks, -1), sizes, dim=1)
        torch.sum(of_mlps, dim=0, out=self._of_mlps)
        count = ranks * distinct.most
        self._all_totals[:count].view_as(totals).copy_(totals)
        self._all_slots[:count].view_as(slots).copy_(slots.view(torch.int32))
        self._all_slots[count:].fill_(PADDING)

    def apply(self) -> None:
        tables = self._tables
        lr = tables.optimizer.lr_on(tables.device)
        tables.kernels.update_rows(tables.optimizer.rule, self._updating, self._all_slots, self._all_totals, lr)

    def pool_uses(self) -> None:
        """Add to the tables' counts those of all ranks since the last call."""
        self._tables.ranks.add_up(self._counting.uses)
        self._tables.on_device.uses.add_(self._counting.uses)
        self._counting.uses.zero_()
