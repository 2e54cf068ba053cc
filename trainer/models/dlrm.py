"""DLRM above its embedding tables.

Shapes: b samples, c dense columns, t places for lookups, l lists, d the embedding size.
"""

import torch
from torch import Tensor, nn

from hotset.schemas.models import Shape, pairs_of
from hotset.trainer.data.columns import Columns
from hotset.trainer.kernels.interface import ALIGNMENT
from hotset.trainer.models.layers import PLAIN, Calibration, Layers, Standardise, bottom_mlp, initialise, mlp


class DLRM(nn.Module):
    """Dense values and embedding vectors in, a logit for each sample out. A list is the mean of its vectors."""

    def __init__(self, columns: Columns, shape: Shape, dropout: float) -> None:
        super().__init__()
        self._singles = len(columns.ids)
        self._max_lengths = columns.max_lengths
        self._dropout = dropout
        self._vector_values = shape.top_vectors * len(columns.tables) * shape.dim
        self.standardise = Standardise(len(columns.dense)) if shape.robust and columns.dense else None
        self.bottom = bottom_mlp(len(columns.dense), shape) if columns.dense else None
        self.norm = nn.LayerNorm(shape.dim) if shape.layer_norm else None
        self.top = mlp(
            [self._vector_values + shape.dim + pairs_of(len(columns.tables)), *shape.top], outputs=len(columns.labels)
        )
        self.calibration = Calibration(len(columns.labels)) if shape.robust else None
        initialise(self)

    def forward(self, dense_bc: Tensor, vectors_btd: Tensor, lengths_bl: Tensor, layers: Layers = PLAIN) -> Tensor:
        if self.standardise:
            dense_bc = self.standardise(dense_bc)
        if self._max_lengths:
            vectors_btd = self._pooled(vectors_btd, lengths_bl)
        # Without dense columns the sum of the vectors stands in, so that single ids still reach the top.
        bottom_bd = vectors_btd.sum(dim=1) if self.bottom is None else layers.mlp(self.bottom, dense_bc)
        padded = self._vector_values % ALIGNMENT == 0
        if self.norm is None:
            features = layers.interact(bottom_bd, vectors_btd, padded=padded)
        else:
            normed = layers.interact(self.norm(bottom_bd.float()), self.norm(vectors_btd), padded=padded)
            features = torch.cat([bottom_bd, normed[:, bottom_bd.shape[1] :]], dim=1)
        if self._vector_values:
            features = torch.cat([vectors_btd.flatten(1), features], dim=1)
        logits_b = layers.mlp(self.top, features, self._dropout if self.training else 0).squeeze(1).float()
        return self.calibration(logits_b) if self.calibration else logits_b

    def _pooled(self, vectors_btd: Tensor, lengths_bl: Tensor) -> Tensor:
        """A vector for each column. Padding is zeros, and so is the mean of an empty list."""
        singles, *lists = torch.split(vectors_btd, [self._singles, *self._max_lengths], dim=1)
        sums_bld = torch.stack([vectors.sum(dim=1) for vectors in lists], dim=1)
        return torch.cat([singles, sums_bld / lengths_bl.clamp(min=1).unsqueeze(2)], dim=1)
