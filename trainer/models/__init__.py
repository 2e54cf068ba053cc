"""The models above the embedding tables. Each takes dense values, a vector for each lookup, and the lists' lengths."""

import torch

from hotset.schemas.models import Shape
from hotset.trainer.data.columns import Columns
from hotset.trainer.models.dlrm import DLRM
from hotset.trainer.models.tbsm import TBSM

Model = DLRM | TBSM


def build_model(columns: Columns, shape: Shape, seed: int = 0) -> Model:
    """The same weights for the same seed, whatever the state of torch's own generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return TBSM(columns, shape) if shape.architecture == "tbsm" else DLRM(columns, shape)
