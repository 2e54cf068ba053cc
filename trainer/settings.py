"""The options of a run, checked when built. Nothing here needs torch."""

import json
import math
import os
from dataclasses import dataclass, replace
from typing import Any

from hotset.schemas import SettingsError, memory, records
from hotset.schemas.memory import SKIP_MODES
from hotset.schemas.models import Shape
from hotset.schemas.options import at_least, flag, one_of

ORDERS = ("mixed", "interleaved", "adaptive")
SKIP_RULES = ("weighted", "paper")
DRIFTS = ("max", "l2")
KERNELS = ("auto", "fused", "plain")
LEARNING_RATES = {"adagrad": 0.01, "rowwise-adagrad": 0.01, "sgd": 0.3}
_TBSM_RATES = {"adagrad": 0.05, "rowwise-adagrad": 0.05}
"""Its paper's. At the DLRM's rate it learns several times as slowly."""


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
    unseen_share: float | None = None

    # On the same batches these change the result only by rounding.
    placement: str = "staged"
    device: str = "auto"
    precision: str = "tf32"
    compile: bool = False
    staging_rows: int = 1 << 19
    kernels: str = "auto"
    cold_storage: str | None = None

    def __post_init__(self) -> None:
        self.for_memory()  # which checks its own
        one_of("--order", self.order or ORDERS[0], ORDERS)
        one_of("--kernels", self.kernels, KERNELS)
        at_least(1, **{flag(name): getattr(self, name) for name in ("epochs", "checks", "patience")})
        at_least(0, **{"--seed": self.seed})
        learning_rate(self.optimizer, self.lr)
        if self.unseen_share is not None and not 0 <= self.unseen_share < 1:
            raise SettingsError(f"--unseen-share is {self.unseen_share}, but must be at least 0 and below 1.")
        if self.cold_storage is not None and self.placement == "resident":
            raise SettingsError("--cold-storage is for rows on the host, and --placement resident keeps none there.")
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
            cold_storage=None if self.cold_storage is None else os.fspath(self.cold_storage),
        )

    def for_memory(self, ranks: int = 1) -> memory.Options:
        return memory.Options(
            model=self.model,
            embedding_dim=self.embedding_dim,
            bottom=self.bottom,
            top=self.top,
            optimizer=self.optimizer,
            batch_size=self.batch_size,
            skip=self.skip.mode if self.skip else None,
            placement=self.placement,
            precision=self.precision,
            staging_rows=self.staging_rows,
            cold_storage=self.cold_storage is not None,
            ranks=ranks,
        )

    @property
    def skipping(self) -> Skipping:
        return self.skip or Skipping(mode=self.for_memory().skip_mode)

    @property
    def shape(self) -> Shape:
        return replace(self.for_memory().shape, layer_norm=self.layer_norm)


def as_json(settings: Settings) -> dict[str, Any]:
    """As they come back from a JSON file, which has no tuples."""
    return dict(json.loads(records.dumps(settings)))


def learning_rate(optimizer: str, lr: float | None) -> float:
    one_of("--optimizer", optimizer, list(LEARNING_RATES))
    if lr is not None and not 0 < lr < math.inf:
        raise SettingsError(f"--lr is {lr}, but must be a finite number above 0.")
    return lr or LEARNING_RATES[optimizer]
