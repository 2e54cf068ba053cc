"""What the models are made of."""

import itertools
from collections.abc import Sequence

from torch import nn


def mlp(sizes: Sequence[int], *, outputs: int | None = None) -> nn.Sequential:
    """Linear layers from each size to the next, each with a ReLU; and then one to `outputs`, without."""
    layers = nn.Sequential()
    for inputs, width in itertools.pairwise(sizes):
        layers.extend([nn.Linear(inputs, width), nn.ReLU()])
    if outputs:
        layers.append(nn.Linear(sizes[-1], outputs))
    return layers


def initialise(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
