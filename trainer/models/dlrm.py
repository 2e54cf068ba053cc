"""DLRM above its embedding tables.

Shapes: b samples, c dense columns, t places for lookups, l lists, d the embedding size.
"""

import torch
from torch import Tensor, nn

from hotset.schemas.models import Shape, pairs_of
from hotset.trainer.data.columns import Columns
from hotset.trainer.models.layers import PLAIN, Layers, initialise, mlp


class DLRM(nn.Module):
    """Dense values and embedding vectors in, a logit for each sample out. A list is the mean of its vectors."""

    def __init__(self, columns: Columns, shape: Shape) -> None:
        super().__init__()
        self._singles = len(columns.ids)
        self._max_lengths = columns.max_lengths
        pairs = pairs_of(len(columns.tables))
        self.bottom = mlp([len(columns.dense), *shape.bottom, shape.dim]) if columns.dense else None
        self.norm = nn.LayerNorm(shape.dim) if shape.layer_norm else None
        self.top = mlp([shape.dim + pairs, *shape.top], outputs=1)
        initialise(self)

    def forward(self, dense_bc: Tensor, vectors_btd: Tensor, lengths_bl: Tensor, layers: Layers = PLAIN) -> Tensor:
        if self._max_lengths:
            vectors_btd = self._pooled(vectors_btd, lengths_bl)
        # Without dense columns the sum of the vectors stands in, so that single ids still reach the top.
        bottom_bd = vectors_btd.sum(dim=1) if self.bottom is None else layers.mlp(self.bottom, dense_bc)
        if self.norm is None:
            features = layers.interact(bottom_bd, vectors_btd, padded=True)
        else:
            normed = layers.interact(self.norm(bottom_bd.float()), self.norm(vectors_btd), padded=True)
            features = torch.cat([bottom_bd, normed[:, bottom_bd.shape[1] :]], dim=1)
        return layers.mlp(self.top, features).squeeze(1).float()

    def _pooled(self, vectors_btd: Tensor, lengths_bl: Tensor) -> Tensor:
        """A vector for each column. Padding is zeros, and so is the mean of an empty list."""
        singles, *lists = torch.split(vectors_btd, [self._singles, *self._max_lengths], dim=1)
        sums_bld = torch.stack([vectors.sum(dim=1) for vectors in lists], dim=1)
        return torch.cat([singles, sums_bld / lengths_bl.clamp(min=1).unsqueeze(2)], dim=1)
