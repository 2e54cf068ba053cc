"""A model together with its tables, in PyTorch's own operations alone, for serving and export."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hotset.schemas import DatasetError
from hotset.trainer.models.choice import Model
from hotset.trainer.reader.columns import Columns


class WholeModel(nn.Module):
    """`dense` [samples, dense columns] and `ids` [samples, id columns] in, a logit for each sample out.

    `lists` has for each list column its ids, [samples, at most max_length] and padded with anything, and their
    lengths [samples]. An id that its table lacks is an error.
    """

    def __init__(self, columns: Columns, tables: Mapping[str, Tensor], model: Model) -> None:
        super().__init__()
        self.tables = nn.ModuleList(map(nn.Embedding.from_pretrained, tables.values()))
        self.model = model
        self._columns = columns
        self._table_numbers = {column: list(tables).index(table) for column, table in columns.tables.items()}

    def forward(self, dense: Tensor, ids: Tensor, lists: Mapping[str, tuple[Tensor, Tensor]] | None = None) -> Tensor:
        columns = self._columns
        lists = lists or {}
        self._check(dense, ids, lists)
        vectors = [self._look_up(name, ids[:, place, None]) for place, name in enumerate(columns.ids)]
        lengths = [ids[:, :0].long()]
        for name, column in columns.lists.items():
            padded, its_lengths = lists[name]
            inside = (its_lengths >= 0) & (its_lengths <= padded.shape[1])
            torch._assert_async(inside.all(), f"A length of {name} is negative, or more than its padded ids hold.")
            padded = pad(padded, (0, column.max_length - padded.shape[1]))
            present = torch.arange(column.max_length, device=padded.device) < its_lengths.unsqueeze(1)
            vectors.append(self._look_up(name, padded * present) * present.unsqueeze(2))
            lengths.append(its_lengths.unsqueeze(1).long())
        logits: Tensor = self.model(dense, torch.cat(vectors, dim=1), torch.cat(lengths, dim=1))
        return logits

    def _look_up(self, column: str, ids: Tensor) -> Tensor:
        vectors: Tensor = self.tables[self._table_numbers[column]](ids)
        return vectors

    def _check(self, dense: Tensor, ids: Tensor, lists: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        columns = self._columns
        for name, given, wanted in (("dense", dense, len(columns.dense)), ("ids", ids, len(columns.ids))):
            if given.shape[1:] != (wanted,):
                raise DatasetError(f"{name} must have the shape [samples, {wanted}], not {list(given.shape)}.")
        if set(lists) != set(columns.lists):
            raise DatasetError(f"The model takes the lists {list(columns.lists)}, but {list(lists)} were given.")
        for name, (padded, _) in lists.items():
            limit = columns.lists[name].max_length
            if padded.ndim != 2 or padded.shape[1] > limit:
                raise DatasetError(f"{name} must have the shape [samples, at most {limit}], not {list(padded.shape)}.")
