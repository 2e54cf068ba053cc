"""DLRM above its embedding tables. Shapes: b samples, c dense columns, t tables, d the embedding size."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hotset.schemas import Manifest
from hotset.trainer.settings import Settings, Shape


class DLRM(nn.Module):
    """Dense values and embedding vectors in, a logit for each sample out."""

    pairs: Tensor

    def __init__(self, dense_columns: int, tables: int, shape: Shape, *, layer_norm: bool) -> None:
        super().__init__()
        self.bottom = _mlp([dense_columns, *shape.bottom, shape.dim]) if dense_columns else None
        self.norm = nn.LayerNorm(shape.dim) if layer_norm else nn.Identity()
        features = tables + 1
        row, column = torch.tril_indices(features, features, offset=-1)
        self.register_buffer("pairs", row * features + column, persistent=False)
        self.top = _mlp([shape.dim + len(row), *shape.top]).append(nn.Linear(shape.top[-1], 1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, dense_bc: Tensor, vectors_btd: Tensor) -> Tensor:
        # Without dense columns the sum of the vectors stands in, so that single ids still reach the top.
        bottom_bd = vectors_btd.sum(dim=1) if self.bottom is None else self.bottom(dense_bc)
        features_btd = self.norm(torch.cat([bottom_bd.unsqueeze(1), vectors_btd], dim=1))
        products = torch.bmm(features_btd, features_btd.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        logits_b: Tensor = self.top(torch.cat([bottom_bd, products], dim=1)).squeeze(1).float()
        return logits_b


def build(manifest: Manifest, settings: Settings) -> DLRM:
    """The same weights for the same seed, whatever the state of torch's own generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return DLRM(len(manifest.dense_columns), len(manifest.tables), settings.shape, layer_norm=settings.layer_norm)


def _mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = ((nn.Linear(inputs, outputs), nn.ReLU()) for inputs, outputs in itertools.pairwise(sizes))
    return nn.Sequential(*itertools.chain.from_iterable(layers))
