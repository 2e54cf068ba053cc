"""Batches in, fewer batches out: Slipstream's skipping, a rule of our own, and the random control."""

import dataclasses
import json
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import SettingsError, records
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.reader.batch import Batch, concatenate
from hotset.trainer.settings import Skipping, at_least
from hotset.trainer.skipping import threshold as thresholds
from hotset.trainer.skipping.drift import Drift
from hotset.trainer.skipping.threshold import Threshold

_SAMPLE_SIZE = 1 << 14
_THINNED_SHARE = 0.9
"""The weighted rule thins this share of the hot non-clicks. Fewer would need larger, noisier weights."""
_MAX_CHANCE = 0.8
_STALE_TABLE_SHARE = 0.95
_GUARD_MARGIN = 1.005


@dataclass(kw_only=True)
class _State:
    snapshots: int = 0
    threshold: Threshold | None = None
    threshold_due: bool = False
    chance: float = 1.0
    best_loss: float | None = None
    halvings: int = 0
    back_offs: int = 0
    hot_samples_after_warm_up: int = 0
    samples_skipped: int = 0
    clicks_skipped: int = 0
    updates_after_warm_up: int = 0
    updates_skipped: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class Skipper:
    """Skips work on the stale rows of a HotEmbedding. Pass batches through `filter`, and call `measure` now
    and then: skipping starts with the second call.

    Where layers in several processes must skip alike, `agree` overwrites an array with the first process's.
    """

    def __init__(
        self,
        embedding: HotEmbedding,
        options: Skipping | None = None,
        *,
        seed: int = 0,
        agree: Callable[[NDArray[Any]], None] = lambda values: None,
    ) -> None:
        self.options = options = options or Skipping()
        self._numbering, self._seed, self._agree = embedding._placement.numbering, seed, agree
        tables, self._weighted = len(self._numbering.tables), options.rule == "weighted"
        self._alpha = options.alpha or (math.ceil(0.9 * tables) if self._weighted else tables)
        if self._alpha > tables:
            raise SettingsError(f"--skip-alpha is {self._alpha}, but the dataset has only {tables} tables.")
        if options.active and embedding._placement.name == "hybrid":
            raise SettingsError("Skipping needs hot rows on the device, and placement hybrid keeps none there.")
        self._state, self._drift = _State(), None
        if options.active and options.mode != "random":
            self._drift = Drift(embedding._placement, norm=options.drift, per_use=self._weighted)

    def measure(self, *, validation_loss: float | None = None) -> None:
        """Snapshot the hot rows, and decide anew what is stale. The guard needs `validation_loss`."""
        state = self._state
        if not self.options.active:
            return
        if self.options.guard and validation_loss is not None:
            self._guard(validation_loss)
        state.snapshots += 1
        if self._drift:
            uses = self._drift.measure(first=state.snapshots == 1, agree=self._agree)
            state.updates_after_warm_up += int(uses.sum()) if state.snapshots > 2 else 0
            state.updates_skipped += int(uses[self._drift.frozen].sum())
            if self._warm and self.options.mode == "stale-updates":
                self._freeze(self._drift, uses)
            state.threshold_due = self._warm and self.options.mode == "stale"

    @property
    def _warm(self) -> bool:
        """Whether there have been two snapshots."""
        return self._state.snapshots >= 2

    def filter(self, batches: Iterable[Batch], *, batch_size: int) -> Generator[Batch, None, None]:
        """Drop hot samples, and refill batches to `batch_size`. The loss must use a batch's `weights`."""
        at_least(1, batch_size=batch_size)
        held: dict[bool, list[Batch]] = {True: [], False: []}
        for batch in self._with_threshold(iter(batches)):
            hot = self._hot(batch) if self._warm and self.options.mode != "stale-updates" else None
            if hot is None or not hot.any():
                yield batch
                continue
            parts = held[batch.is_hot]
            parts.append(self._drop(batch, hot))
            while sum(map(len, parts)) >= batch_size:
                whole = concatenate(parts)
                parts[:] = [whole[batch_size:]]
                yield whole[:batch_size]
        yield from filter(len, (concatenate(parts) for parts in held.values() if parts))

    def report(self) -> dict[str, Any]:
        """What has been skipped so far, and in `history` each threshold and the stale rows of each table."""
        state, skipped, updates = self._state, self._state.samples_skipped, self._state.updates_skipped
        reached, offered = skipped, state.hot_samples_after_warm_up
        if self._drift and self._warm and self.options.mode == "stale-updates":
            uses = self._drift.uses()
            updates += int(uses[self._drift.frozen].sum())
            reached, offered = updates, state.updates_after_warm_up + int(uses.sum())
        return {
            **dataclasses.asdict(self.options),
            "alpha": self._alpha,
            "share_reached": reached / offered if offered else None,
            "samples_skipped": skipped,
            "click_rate_of_skipped": state.clicks_skipped / skipped if skipped else None,
            "updates_skipped": updates,
            "back_offs": state.back_offs,
            "history": list(state.history),
        }

    def state_dict(self) -> dict[str, Any]:
        """Tensors, and one string under "state". Samples that `filter` holds back are not in it."""
        return {"state": records.dumps(self._state), **(self._drift.state_dict() if self._drift else {})}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = records.restore(_State, json.loads(state["state"]))
        if self._drift:
            self._drift.load_state_dict(state)

    @property
    def _share(self) -> float:
        return self.options.share / (1 << self._state.halvings)

    def _guard(self, loss: float) -> None:
        """Halve the share while the loss is clearly above its best, and double it again at each new best."""
        state = self._state
        if state.best_loss is None or loss < state.best_loss:
            state.best_loss, state.halvings = loss, max(state.halvings - 1, 0)
        elif self._warm and loss > state.best_loss * _GUARD_MARGIN:
            state.halvings, state.back_offs = min(state.halvings + 1, 10), state.back_offs + 1

    def _hot(self, batch: Batch) -> NDArray[np.bool_]:
        self._numbering.check_shape(batch.ids)
        hot: NDArray[np.bool_] = thresholds.all_below(batch.ids, self._numbering.hot_sizes)
        return hot

    def _candidates(self, batch: Batch, hot: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return hot & (batch.labels == 0) if self._weighted else hot

    def _with_threshold(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Pass batches on. When a threshold is due, find it first, on samples not yet trained on."""
        for batch in batches:
            ahead, samples = [batch], len(batch)
            if self._drift and self._state.threshold_due and self._hot(batch).any():
                while samples < _SAMPLE_SIZE and (more := next(batches, None)) is not None:
                    ahead.append(more)
                    samples += len(more)
                sample = concatenate([dataclasses.replace(part, weights=None) for part in ahead])
                self._find_threshold(self._drift, sample[self._hot(sample)])
            yield from ahead

    def _find_threshold(self, drift: Drift, sample: Batch) -> None:
        state, candidates = self._state, self._candidates(sample, np.ones(len(sample), bool))
        rows = self._numbering.number(sample.ids[candidates])
        scores, wanted = thresholds.scores(rows, drift.distance, self._alpha), self._share * len(sample)
        if self._weighted:
            thinned = min(_THINNED_SHARE * len(scores), int(np.isfinite(scores).sum()))
            state.chance = min(wanted / max(thinned, 1), _MAX_CHANCE)
        found = thresholds.find(scores, wanted / state.chance / max(len(scores), 1))
        state.threshold, state.threshold_due = found, False
        expected = found.share * state.chance * len(scores) / len(sample) if found else 0.0
        self._record(drift.distance <= (found.value if found else -1), expected)

    def _drop(self, batch: Batch, hot: NDArray[np.bool_]) -> Batch:
        state = self._state
        chance: NDArray[Any] = np.zeros(len(batch))
        if self._drift is None:
            chance = hot * self._share
        elif found := state.threshold:
            offsets, candidates = self._numbering.hot_offsets, self._candidates(batch, hot)
            rule = self._alpha, found.value, found.tie_share
            chance = state.chance * thresholds.staleness(batch.ids, offsets, candidates, self._drift.distance, *rule)
        dropped = thresholds.coin(batch.rows, self._seed, state.snapshots) < chance
        state.hot_samples_after_warm_up += int(np.count_nonzero(hot))
        state.samples_skipped += int(np.count_nonzero(dropped))
        state.clicks_skipped += 0 if batch.labels is None else int(batch.labels[dropped].sum())
        if self._weighted and self._drift:
            # A survivor stands in for those dropped, so the expected gradient, and calibration, are kept.
            weights = (1 if batch.weights is None else batch.weights) / (1 - chance)
            batch = dataclasses.replace(batch, weights=weights.astype(np.float32))
        return batch[np.flatnonzero(~dropped)]

    def _freeze(self, drift: Drift, uses: NDArray[np.int32]) -> None:
        """Freeze the stillest rows, up to the share of all uses; then tables that are all but frozen."""
        numbering, known = self._numbering, np.flatnonzero(np.isfinite(drift.distance))
        known = known[np.argsort(drift.distance[known], kind="stable")]
        stale = known[np.cumsum(uses[known]) <= self._share * uses.sum()]
        frozen = np.zeros(len(uses), bool)
        frozen[stale] = True
        total, still = (np.add.reduceat(counts, numbering.hot_offsets, dtype=int) for counts in (uses, uses * frozen))
        whole = (numbering.hot_sizes == numbering.sizes) & (total > 0) & (still >= _STALE_TABLE_SHARE * total)
        drift.freeze(frozen | np.repeat(whole, numbering.hot_sizes))
        value = float(drift.distance[stale[-1]]) if len(stale) else None
        self._state.threshold = None if value is None else Threshold(value, 1.0, value, value, self._share)
        self._record(drift.frozen, float(uses[drift.frozen].sum() / max(uses.sum(), 1)))

    def _record(self, stale: NDArray[np.bool_], expected_share: float) -> None:
        numbering, found = self._numbering, self._state.threshold
        counts = [np.count_nonzero(rows) for rows in np.split(stale, numbering.hot_offsets[1:])]
        self._state.history.append(
            {
                "snapshot": self._state.snapshots,
                "threshold": found and found.value,
                "threshold_interval": found and [found.low, found.high],
                "target_share": self._share,
                "expected_share": expected_share,
                "stale_rows": {table.name: int(n) for table, n in zip(numbering.tables, counts, strict=True)},
            }
        )
