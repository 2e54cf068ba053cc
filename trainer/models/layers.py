"""What the models are made of."""

import itertools
from collections.abc import Sequence
from typing import Protocol, cast

from torch import Tensor, nn

from hotset.trainer.kernels import plain


class Layers(Protocol):
    """How a model's layers are computed: by `PlainLayers`, or in training by `FusedLayers`."""

    def mlp(self, layers: nn.Sequential, inputs: Tensor) -> Tensor: ...

    def interact(self, first_bd: Tensor, vectors_btd: Tensor, *, padded: bool = False) -> Tensor:
        """`first_bd`, and the dot product of each pair among it and the vectors.

        If `padded`, zeros may follow, which `mlp` takes too.
        """


class PlainLayers:
    def mlp(self, layers: nn.Sequential, inputs: Tensor) -> Tensor:
        return cast(Tensor, layers(inputs[:, : cast(nn.Linear, layers[0]).in_features]))

    def interact(self, first_bd: Tensor, vectors_btd: Tensor, *, padded: bool = False) -> Tensor:
        return plain.interact(first_bd, vectors_btd)


PLAIN = PlainLayers()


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
