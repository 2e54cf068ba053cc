"""DLRM above its embedding tables. Shapes: b samples, c dense columns, t id columns, d the embedding size."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hotset.schemas import Manifest
from hotset.trainer.kernels import plain
from hotset.trainer.kernels.interface import Kernels, Lookups
from hotset.trainer.settings import Shape


class DLRM(nn.Module):
    """Dense values and embedding vectors in, a logit for each sample out."""

    def __init__(self, dense_columns: int, id_columns: int, shape: Shape) -> None:
        super().__init__()
        self.bottom = _mlp([dense_columns, *shape.bottom, shape.dim]) if dense_columns else None
        self.norm = nn.LayerNorm(shape.dim) if shape.layer_norm else None
        self.top = _mlp([shape.dim + pairs_of(id_columns), *shape.top]).append(nn.Linear(shape.top[-1], 1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, dense_bc: Tensor, vectors_btd: Tensor | Lookups, kernels: Kernels = plain.KERNELS) -> Tensor:
        if self.bottom is None:  # the sum of the vectors stands in, so that single ids still reach the top
            vectors_btd = plain.read(vectors_btd)
            bottom_bd = vectors_btd.sum(dim=1)
        else:
            bottom_bd = kernels.mlp(self.bottom, dense_bc)
        if self.norm is None:
            features = kernels.interact(bottom_bd, vectors_btd)
        else:
            normed = kernels.interact(self.norm(bottom_bd.float()), self.norm(plain.read(vectors_btd)))
            features = torch.cat([bottom_bd, normed[:, bottom_bd.shape[1] :]], dim=1)
        return kernels.mlp(self.top, features).squeeze(1).float()


def pairs_of(id_columns: int) -> int:
    """Among a sample's vectors and its bottom MLP's output."""
    return id_columns * (id_columns + 1) // 2


def build(manifest: Manifest, shape: Shape, seed: int = 0) -> DLRM:
    """The same weights for the same seed, whatever the state of torch's own generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return DLRM(len(manifest.dense_columns), len(manifest.id_columns), shape)


def _mlp(sizes: Sequence[int]) -> nn.Sequential:
    layers = ((nn.Linear(inputs, outputs), nn.ReLU()) for inputs, outputs in itertools.pairwise(sizes))
    return nn.Sequential(*itertools.chain.from_iterable(layers))
