"""The options of a run, checked when built. Nothing here needs torch."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hotset.schemas import SettingsError, records

PLACEMENTS = ("staged", "fae", "hybrid", "resident")
ORDERS = ("mixed", "interleaved", "adaptive")
SKIP_MODES = ("stale", "stale-updates", "random", "off")
SKIP_RULES = ("weighted", "paper")
DRIFTS = ("max", "l2")
PRECISIONS = ("tf32", "bf16", "fp32")
KERNELS = ("auto", "fused", "plain")
LEARNING_RATES = {"adagrad": 0.01, "sgd": 0.3}
_TBSM_RATES = {"adagrad": 0.05}
"""Its paper's. At the DLRM's rate it learns several times as slowly."""


@dataclass(frozen=True)
class Shape:
    """All that makes a model besides its dataset. `bottom` and `top` are the hidden layers of those MLPs."""

    dim: int
    bottom: tuple[int, ...]
    top: tuple[int, ...]
    layer_norm: bool = False
    architecture: str = "dlrm"

    def options(self) -> dict[str, object]:
        """By the names that a user knows."""
        return {
            "the architecture": self.architecture,
            "--embedding-dim": self.dim,
            "--bottom": ",".join(map(str, self.bottom)) or "''",
            "--top": ",".join(map(str, self.top)) or "''",
            "--layer-norm": self.layer_norm,
        }


PRESETS = {
    "kaggle": Shape(16, (512, 256, 64), (512, 256)),
    "terabyte": Shape(64, (512, 256), (512, 512, 256)),
    "avazu": Shape(16, (512, 256, 64), (512, 256)),
    "small": Shape(16, (64,), (64,)),
    "tbsm": Shape(16, (), (60,), architecture="tbsm"),
}


@dataclass(frozen=True, kw_only=True)
class Skipping:
    """What is skipped once rows have gone stale. docs/skipping.md describes each option."""

    mode: str = "stale"
    share: float = 0.3
    rule: str = "weighted"
    drift: str = "max"
    alpha: int | None = None
    guard: bool = True

    def __post_init__(self) -> None:
        one_of("--skip", self.mode, SKIP_MODES)
        one_of("--skip-rule", self.rule, SKIP_RULES)
        one_of("--skip-drift", self.drift, DRIFTS)
        if not 0 <= self.share < 1:
            raise SettingsError(f"--skip-share is {self.share}, but must be at least 0 and below 1.")
        at_least(1, **{"--skip-alpha": self.alpha})

    @property
    def active(self) -> bool:
        return self.mode != "off" and self.share > 0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `fit`. docs/training.md describes each."""

    model: str = "kaggle"
    embedding_dim: int | None = None
    bottom: tuple[int, ...] | None = None
    top: tuple[int, ...] | None = None
    layer_norm: bool = False
    optimizer: str = "adagrad"
    lr: float | None = None
    batch_size: int = 1024
    epochs: int = 1
    seed: int = 0
    order: str | None = None
    skip: Skipping | None = None
    checks: int = 10
    patience: int | None = None

    # On the same batches these change the result only by rounding.
    placement: str = "staged"
    device: str = "auto"
    precision: str = "tf32"
    compile: bool = False
    staging_rows: int = 1 << 19
    kernels: str = "auto"

    def __post_init__(self) -> None:
        one_of("--model", self.model, list(PRESETS))
        one_of("--optimizer", self.optimizer, list(LEARNING_RATES))
        one_of("--order", self.order or ORDERS[0], ORDERS)
        one_of("--placement", self.placement, PLACEMENTS)
        one_of("--precision", self.precision, PRECISIONS)
        one_of("--kernels", self.kernels, KERNELS)
        counts = ("embedding_dim", "batch_size", "epochs", "checks", "patience", "staging_rows")
        at_least(1, **{flag(name): getattr(self, name) for name in counts})
        at_least(0, **{"--seed": self.seed})
        learning_rate(self.optimizer, self.lr)
        for name in ("bottom", "top"):
            _check_widths(flag(name), getattr(self, name))
        if self.layer_norm and self.shape.architecture == "tbsm":
            raise SettingsError("--layer-norm is for the DLRM. --model tbsm scales each event to length 1 itself.")
        if self.placement == "fae" and self.order == "mixed":
            raise SettingsError("--placement fae needs pure batches: use --order interleaved or adaptive.")
        if self.placement == "hybrid" and self.skipping.active:
            raise SettingsError(
                f"--skip {self.skipping.mode} needs hot rows on the device, and --placement hybrid keeps "
                "none there. Use --skip off or another placement."
            )

    def resolved(self) -> "Settings":
        """With every default spelt out, so that a checkpoint means the same when a default changes."""
        own_rates = _TBSM_RATES if self.shape.architecture == "tbsm" else {}
        return replace(
            self,
            embedding_dim=self.shape.dim,
            lr=learning_rate(self.optimizer, self.lr or own_rates.get(self.optimizer)),
            order=self.order or ("adaptive" if self.placement == "fae" else "mixed"),
            skip=self.skipping,
        )

    @property
    def skipping(self) -> Skipping:
        """`hybrid` cannot skip, and TBSM loses too much by it: see docs/tbsm.md."""
        off = self.placement == "hybrid" or self.shape.architecture == "tbsm"
        return self.skip or Skipping(mode="off" if off else "stale")

    @property
    def shape(self) -> Shape:
        preset = PRESETS[self.model]
        return replace(
            preset,
            dim=self.embedding_dim or preset.dim,
            bottom=preset.bottom if self.bottom is None else tuple(self.bottom),
            top=preset.top if self.top is None else tuple(self.top),
            layer_norm=self.layer_norm,
        )


def _check_widths(name: str, widths: object) -> None:
    fit = isinstance(widths, tuple | list) and all(isinstance(width, int) and width >= 1 for width in widths)
    if widths is not None and not fit:
        raise SettingsError(f"{name} is {widths!r}, but must be a tuple of widths, each at least 1.")


def as_json(settings: Settings) -> dict[str, Any]:
    """As they come back from a JSON file, which has no tuples."""
    return dict(json.loads(records.dumps(settings)))


def learning_rate(optimizer: str, lr: float | None) -> float:
    one_of("--optimizer", optimizer, list(LEARNING_RATES))
    if lr is not None and not 0 < lr < math.inf:
        raise SettingsError(f"--lr is {lr}, but must be a finite number above 0.")
    return lr or LEARNING_RATES[optimizer]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def one_of(name: str, value: str, known: Sequence[str]) -> None:
    if value not in known:
        raise SettingsError(f"{name} is {value!r}, but must be one of: {', '.join(known)}.")


def at_least(least: int, **numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < least:
            raise SettingsError(f"{name} is {number}, but must be at least {least}.")
