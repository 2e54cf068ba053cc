"""The shapes of the trainer's models. They are here so that their memory can be told without torch."""

from dataclasses import dataclass

EVENT_WIDTH = 15
"""The numbers that stand for an event in a TBSM, and the width of its hidden layers. They are the paper's."""


@dataclass(frozen=True)
class Shape:
    """All that makes a model besides its dataset. `bottom` and `top` are the hidden layers of those MLPs.

    A `robust` model standardises its dense inputs, has no ReLU at the end of its bottom MLP, and calibrates its logits.
    """

    dim: int
    bottom: tuple[int, ...]
    top: tuple[int, ...]
    layer_norm: bool = False
    architecture: str = "dlrm"
    top_vectors: bool = False
    robust: bool = False

    def options(self) -> dict[str, object]:
        """By the names that a user knows."""
        return {
            "the architecture": self.architecture,
            "--embedding-dim": self.dim,
            "--bottom": ",".join(map(str, self.bottom)) or "''",
            "--top": ",".join(map(str, self.top)) or "''",
            "--layer-norm": self.layer_norm,
            "--top-vectors": self.top_vectors,
        }


PRESETS = {
    "standard": Shape(16, (256, 64), (256,), top_vectors=True),
    "kaggle": Shape(16, (512, 256, 64), (512, 256)),
    "terabyte": Shape(64, (512, 256), (512, 512, 256)),
    "avazu": Shape(16, (512, 256, 64), (512, 256)),
    "small": Shape(16, (64,), (64,)),
    "tbsm": Shape(16, (), (60,), architecture="tbsm"),
}


def pairs_of(vectors: int) -> int:
    """Among so many looked-up vectors and a bottom MLP's output."""
    return vectors * (vectors + 1) // 2
