"""An optimiser: its rule, the state that it keeps beside a weight, and its learning rate."""

import torch
from torch import Tensor

from hotset.trainer.device import HOST
from hotset.trainer.kernels.interface import Rule
from hotset.trainer.settings import learning_rate

RULES = {"sgd": Rule.SGD, "adagrad": Rule.ADAGRAD, "rowwise-adagrad": Rule.ROWWISE_ADAGRAD}


class Optimizer:
    def __init__(self, name: str, lr: float | None, device: torch.device) -> None:
        self._lr = learning_rate(name, lr)
        self._lr_tensors = {
            place: torch.full((), self._lr, dtype=torch.float32, device=place) for place in (device, HOST)
        }
        self.rule = RULES[name]

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = lr
        for tensor in self._lr_tensors.values():
            tensor.fill_(lr)

    def lr_on(self, device: torch.device) -> Tensor:
        """Kernels read the rate from here, so a captured step follows a change."""
        return self._lr_tensors[device]
