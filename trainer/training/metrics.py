"""Predictions, and how good they are. A figure that the samples leave undefined is None."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hotset.schemas import Manifest, storage
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.models.dlrm import DLRM
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.training.ranks import Ranks

EVALUATION_BATCH = 4096


def held_out(dataset: storage.PathLike, manifest: Manifest, split: str, ranks: Ranks) -> Iterable[Batch]:
    if not manifest.shards_of(split):
        return ()
    return ShardReader(dataset, split, batch_size=EVALUATION_BATCH, rank=ranks.rank, world_size=ranks.size)


class Probe:
    """A fixed sample of the validation split, small enough to score at every check."""

    def __init__(self, dataset: storage.PathLike, manifest: Manifest, ranks: Ranks) -> None:
        self.available, self._dataset, self._ranks = bool(manifest.shards_of("validation")), dataset, ranks
        self._samples = min(max(manifest.splits["train"].samples // 256, 2048), 1 << 15)

    @functools.cached_property
    def _batches(self) -> list[Batch]:
        sample = next(iter(ShardReader(self._dataset, "validation", batch_size=self._samples, order="mixed")))
        ours = sample[np.arange(self._ranks.rank, len(sample), self._ranks.size)]
        return [ours[start : start + EVALUATION_BATCH] for start in range(0, len(ours), EVALUATION_BATCH)]

    def loss(self, model: DLRM, embedding: HotEmbedding) -> float:
        return float(evaluate(model, embedding, self._batches, self._ranks)["log_loss"])


@torch.no_grad()
def logits_of(model: DLRM, embedding: HotEmbedding, batch: Batch) -> NDArray[np.float32]:
    dense = torch.from_numpy(batch.dense).to(embedding.device)
    logits: NDArray[np.float32] = model(dense, embedding(batch.ids)).cpu().numpy()
    return logits


def evaluate(model: DLRM, embedding: HotEmbedding, batches: Iterable[Batch], ranks: Ranks) -> dict[str, Any]:
    """The metrics of all ranks' pure batches, overall and by kind. Holds 6 bytes for each sample."""
    parts: list[tuple[Any, Any, Any]] = [(np.empty(0, np.float32), np.empty(0, bool), np.empty(0, bool))]
    for batch in filter(len, batches):
        parts.append((logits_of(model, embedding, batch), batch.labels == 1, np.full(len(batch), batch.is_hot)))
    everyone = [part for theirs in ranks.gather(parts) for part in theirs]
    logits, clicks, hot = map(np.concatenate, zip(*everyone, strict=True))
    return {
        **summarise(logits, clicks),
        "hot": summarise(logits[hot], clicks[hot]),
        "cold": summarise(logits[~hot], clicks[~hot]),
    }


@np.errstate(invalid="ignore")  # the callers report a loss that is not finite
def summarise(logits: NDArray[np.float32], clicks: NDArray[np.bool_]) -> dict[str, Any]:
    """Calibration is predicted clicks over real ones."""
    some = len(logits) > 0
    return {
        "samples": len(logits),
        "auc": auc(logits, clicks),
        "log_loss": float(np.logaddexp(0, np.where(clicks, -logits, logits)).mean(dtype=float)) if some else None,
        "accuracy": float(np.mean((logits > 0) == clicks)) if some else None,
        "calibration": float(probabilities(logits).sum(dtype=float) / clicks.sum()) if clicks.any() else None,
    }


def auc(scores: NDArray[np.float32], clicks: NDArray[np.bool_]) -> float | None:
    """The chance that a click outscores a non-click, exactly; a tie counts half."""
    positives, negatives = np.sort(scores[clicks]), np.sort(scores[~clicks])
    if not len(positives) or not len(negatives):
        return None
    below = int(np.searchsorted(negatives, positives, side="left").sum())
    not_above = int(np.searchsorted(negatives, positives, side="right").sum())
    return (below + not_above) / (2 * len(positives) * len(negatives))


def probabilities(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    return torch.from_numpy(logits).sigmoid().numpy()
