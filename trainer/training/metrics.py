"""Predictions, and how good they are. A figure that the samples leave undefined is None."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hotset.schemas import Manifest, storage
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.errors import RunError
from hotset.trainer.models.choice import Model
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.columns import Columns
from hotset.trainer.reader.reader import ShardReader


def batch_size_of(manifest: Manifest) -> int:
    return Columns.of(manifest).samples_within(4096, places_each=256)


class Probe:
    """A fixed sample of the validation split, to score at every check."""

    def __init__(self, dataset: storage.PathLike, samples: int, ranks: Ranks) -> None:
        self._dataset = dataset
        self._samples = samples
        self._ranks = ranks

    @functools.cached_property
    def _batches(self) -> list[Batch]:
        reader = ShardReader(self._dataset, "validation", batch_size=self._samples, order="mixed", kept=False)
        sample = next(iter(reader))
        ours = sample[np.arange(self._ranks.rank, len(sample), self._ranks.size)]
        size = batch_size_of(reader.manifest)
        longest = -(-len(sample) // self._ranks.size)  # every rank must score as many batches
        return [ours[start : start + size] for start in range(0, longest, size)]

    def score(self, model: Model, tables: Tables) -> dict[str, Any]:
        logits, clicks, _, weights = _scored(model, tables, self._batches, self._ranks)
        return summarise(logits, clicks, weights)


@torch.no_grad()
def logits_of(model: Model, tables: Tables, batch: Batch) -> NDArray[np.float32]:
    """Several ranks call it together, since they read one another's rows. So a batch may be empty."""
    numbering = tables.numbering
    vectors = tables.read(numbering.number(numbering.lay_out(batch.ids, batch.lists))).contiguous()
    if not len(batch):
        return np.empty(0, np.float32)
    lengths = np.column_stack([batch.ids[:, :0], *(batch.lists[name].lengths for name in numbering.columns.lists)])
    dense = torch.from_numpy(batch.dense).to(tables.device)
    logits: NDArray[np.float32] = model(dense, vectors, torch.from_numpy(lengths).to(tables.device)).cpu().numpy()
    return logits


def of_split(model: Model, tables: Tables, dataset: storage.PathLike, split: str, ranks: Ranks) -> dict[str, Any]:
    """The metrics of a split, overall and by kind. A split that the dataset lacks has no samples."""
    manifest = Manifest.load(dataset)
    batches: Iterable[Batch] = ()
    if manifest.shards_of(split):
        size = batch_size_of(manifest)
        batches = ShardReader(dataset, split, batch_size=size, rank=ranks.rank, world_size=ranks.size, kept=False)
    logits, clicks, hot, weights = _scored(model, tables, batches, ranks)
    found = summarise(logits, clicks, weights)
    if not math.isfinite(found["log_loss"] or 0):
        raise RunError(f"The loss on the {split} split is not finite. Lower --lr, or check its dense values.")
    for kind, chosen in (("hot", hot), ("cold", ~hot)):
        found[kind] = summarise(logits[chosen], clicks[chosen], None if weights is None else weights[chosen])
    return found


def _scored(
    model: Model, tables: Tables, batches: Iterable[Batch], ranks: Ranks
) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], NDArray[np.float32] | None]:
    """Over all ranks: logits, clicks, whether the batch was hot, and any weights. That is 6 or 10 bytes a sample."""
    no_floats = np.empty(0, np.float32)
    parts: list[tuple[Any, ...]] = [(no_floats, np.empty(0, bool), np.empty(0, bool), no_floats)]
    for batch in batches:
        given = no_floats if batch.weights is None else batch.weights
        parts.append((logits_of(model, tables, batch), batch.labels == 1, np.full(len(batch), batch.is_hot), given))
    everyone = [part for theirs in ranks.gather(parts) for part in theirs]
    logits, clicks, hot, weights = map(np.concatenate, zip(*everyone, strict=True))
    return logits, clicks, hot, weights if len(weights) else None


@np.errstate(invalid="ignore")  # the callers report a loss that is not finite
def summarise(
    logits: NDArray[np.float32], clicks: NDArray[np.bool_], weights: NDArray[np.float32] | None = None
) -> dict[str, Any]:
    """Calibration is predicted clicks over real ones. Only `samples` is not weighted."""

    def total(values: NDArray[Any]) -> float:
        return float(np.sum(values if weights is None else values * weights, dtype=float))

    whole = total(np.ones(len(logits), bool))
    clicked = total(clicks)
    return {
        "samples": len(logits),
        "auc": auc(logits, clicks, weights),
        "log_loss": total(np.logaddexp(0, np.where(clicks, -logits, logits))) / whole if whole else None,
        "accuracy": total((logits > 0) == clicks) / whole if whole else None,
        "calibration": total(probabilities(logits)) / clicked if clicked else None,
    }


def auc(
    scores: NDArray[np.float32], clicks: NDArray[np.bool_], weights: NDArray[np.float32] | None = None
) -> float | None:
    """The chance that a click outscores a non-click, each drawn by its weight, exactly; a tie counts half."""
    positives, of_positives = _ascending(scores, clicks, weights)
    negatives, of_negatives = _ascending(scores, ~clicks, weights)
    weight_before = np.concatenate([[0], np.cumsum(of_negatives, dtype=float)])
    pairs = of_positives.sum(dtype=float) * weight_before[-1]
    if not pairs:
        return None
    below = weight_before[np.searchsorted(negatives, positives, side="left")]
    not_above = weight_before[np.searchsorted(negatives, positives, side="right")]
    return float(np.sum((below + not_above) * of_positives) / (2 * pairs))


def _ascending(
    scores: NDArray[np.float32], chosen: NDArray[np.bool_], weights: NDArray[np.float32] | None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Some scores in order, and their weights. To sort is several times as fast as to find an order."""
    scores = scores[chosen]
    if weights is None:
        return np.sort(scores), np.ones(len(scores), np.float32)
    order = np.argsort(scores)
    return scores[order], weights[chosen][order]


def probabilities(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    return torch.from_numpy(logits).sigmoid().numpy()
