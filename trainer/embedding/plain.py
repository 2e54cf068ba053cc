"""All of a dataset's tables in PyTorch's own operations alone, for serving and export."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hotset.schemas import DatasetError
from hotset.trainer.data.columns import Columns

PaddedLists = Mapping[str, tuple[Tensor, Tensor]]
"""For each list column its ids, [samples, at most max_length] and padded with anything, and their lengths [samples]."""


class PlainEmbedding(nn.Module):
    """Takes `ids` [samples, id columns] and any `PaddedLists`, and gives what a `HotEmbedding` does.

    An id that its table lacks is an error.
    """

    def __init__(self, columns: Columns, tables: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(map(nn.Embedding.from_pretrained, tables.values()))
        self.columns = columns
        self._table_numbers = {column: list(tables).index(table) for column, table in columns.tables.items()}

    def forward(self, ids: Tensor, lists: PaddedLists | None = None) -> Any:
        return by_column(self.columns, *self.look_up(ids, lists or {}))

    def look_up(self, ids: Tensor, lists: PaddedLists) -> tuple[Tensor, Tensor]:
        """The vectors [samples, places, dim], and the lengths [samples, lists]."""
        self._check(ids, lists)
        vectors = [self._table_of(name)(ids[:, place, None]) for place, name in enumerate(self.columns.ids)]
        lengths = [ids[:, :0].long()]
        for name, column in self.columns.lists.items():
            padded, its_lengths = lists[name]
            inside = (its_lengths >= 0) & (its_lengths <= padded.shape[1])
            torch._assert_async(inside.all(), f"A length of {name} is negative, or more than its padded ids hold.")
            padded = pad(padded, (0, column.max_length - padded.shape[1]))
            present = torch.arange(column.max_length, device=padded.device) < its_lengths.unsqueeze(1)
            vectors.append(self._table_of(name)(padded * present) * present.unsqueeze(2))
            lengths.append(its_lengths.unsqueeze(1).long())
        return torch.cat(vectors, dim=1), torch.cat(lengths, dim=1)

    def _table_of(self, column: str) -> nn.Module:
        return self.tables[self._table_numbers[column]]

    def _check(self, ids: Tensor, lists: PaddedLists) -> None:
        columns = self.columns
        if ids.shape[1:] != (len(columns.ids),):
            raise DatasetError(f"ids must have the shape [samples, {len(columns.ids)}], not {list(ids.shape)}.")
        if set(lists) != set(columns.lists):
            raise DatasetError(f"The model takes the lists {list(columns.lists)}, but {list(lists)} were given.")
        for name, (padded, _) in lists.items():
            limit = columns.lists[name].max_length
            if padded.ndim != 2 or padded.shape[1] > limit:
                raise DatasetError(f"{name} must have the shape [samples, at most {limit}], not {list(padded.shape)}.")


def by_column(columns: Columns, vectors: Tensor, lengths: Tensor) -> Any:
    """The vectors alone; or with lists the id columns' vectors, and by each list's name its vectors and lengths."""
    if not columns.lists:
        return vectors
    lists = {}
    start = len(columns.ids)
    for number, (name, column) in enumerate(columns.lists.items()):
        lists[name] = (vectors[:, start : start + column.max_length], lengths[:, number])
        start += column.max_length
    return vectors[:, : len(columns.ids)], lists
