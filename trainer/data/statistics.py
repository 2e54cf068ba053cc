"""What a model needs to know of the training split before its first step: the click rate, and each dense column's size.

It reads a few shards from all over the split. Further ones are read only for what has had one value so far.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, layout
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import as_numpy, by_part, open_parquet

_PARTS = 4
_SAMPLES = 1 << 17
_TAIL = 0.001
"""This share of a column's values at either end is pulled in, so that a few wild ones do not set its scale."""


@dataclass(frozen=True)
class Statistics:
    """A column with one value throughout has a deviation of 0."""

    click_rates: list[float]
    """Of each label."""
    mean_weight: float
    means: NDArray[np.float64]
    deviations: NDArray[np.float64]


def statistics_of(manifest: Manifest) -> Statistics:
    """Raises a DatasetError if the split has nothing to learn from."""
    parts = by_part(manifest.shards_of("train"))
    chosen = set(np.linspace(0, len(parts) - 1, _PARTS).round().astype(int).tolist())
    first = [shard for number in sorted(chosen) for shard in parts[number]]
    rest = [shard for number, part in enumerate(parts) if number not in chosen for shard in part]
    columns = [_mean_and_deviation(manifest, name, first, rest) for name in manifest.dense_columns]
    means, deviations = np.array(columns).reshape(-1, 2).T
    rates, weights = zip(
        *(_click_rate_and_weight(manifest, name, first, rest) for name in manifest.label_columns), strict=True
    )
    return Statistics(list(rates), weights[0], means, deviations)


def _click_rate_and_weight(
    manifest: Manifest, label: str, first: list[Shard], rest: list[Shard]
) -> tuple[float, float]:
    weight = next((column.name for column in manifest.columns if column.role == "weight"), None)
    totals = np.zeros(2)
    samples = 0
    for number, shard in enumerate([*first, *rest], start=1):
        clicks = _read(manifest, shard, label) == 1
        totals += np.bincount(clicks, _read(manifest, shard, weight) if weight else None, minlength=2)
        samples += shard.rows
        if number >= len(first) and totals.all():
            return float(totals[1] / totals.sum()), float(totals.sum() / samples)
    fault = f"has the weight 0 in {weight}"
    if totals.any():
        fault = f"{f'whose {weight} is above 0 ' if weight else ''}has the label {int(totals.argmax())}"
        fault += f" in {label}" * (label != layout.LABEL)
    raise DatasetError(
        f"Every training sample of {manifest.location} {fault}, so there is nothing to learn. Check the schema, and "
        "what was held out."
    )


def _mean_and_deviation(manifest: Manifest, name: str, first: list[Shard], rest: list[Shard]) -> tuple[float, float]:
    stride = -(-sum(shard.rows for shard in first) // _SAMPLES)
    drawn = []
    extremes = []
    for shard in first:
        values = _read(manifest, shard, name)
        drawn.append(values[::stride].astype(np.float64))
        extremes += [float(values.min()), float(values.max())]
    sample = np.sort(np.concatenate(drawn))
    tail = int(_TAIL * len(sample))
    sample = sample.clip(sample[tail], sample[-1 - tail])
    if sample[0] < sample[-1]:
        return float(sample.mean()), float(sample.std())
    for shard in rest:  # nearly all values are one, so the others' range has to do
        if min(extremes) == max(extremes):
            values = _read(manifest, shard, name)
            extremes += [float(values.min()), float(values.max())]
    return float(sample[0]), max(extremes) - min(extremes)


def _read(manifest: Manifest, shard: Shard, name: str) -> NDArray[np.float32]:
    with open_parquet(str(manifest.location), shard) as parquet:
        if name not in parquet.schema_arrow.names:
            raise DatasetError(f"{manifest.location}/{shard.path} is damaged: it has no column {name}.")
        return as_numpy(parquet.read([name], use_threads=False)[name])
