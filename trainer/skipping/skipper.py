"""Batches in, fewer batches out: Slipstream's skipping, a rule of our own, and the random control."""

import dataclasses
import functools
import json
import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import SettingsError, records
from hotset.schemas.options import COUNT, NATURAL, check_arguments
from hotset.trainer.config import Skipping
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.window import Batches, Window, join, windows_of
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.skipping import decisions
from hotset.trainer.skipping import threshold as thresholds
from hotset.trainer.skipping.drift import Drift
from hotset.trainer.skipping.guard import Guard
from hotset.trainer.skipping.refill import Refill
from hotset.trainer.skipping.threshold import Threshold

_SAMPLE_SIZE = 1 << 14
_THINNED_SHARE = 0.9
"""The weighted rule thins this share of the hot non-clicks. Fewer would need larger, noisier weights."""
_MAX_CHANCE = 0.8
_STALE_TABLE_SHARE = 0.95


@dataclass(kw_only=True)
class _State(Guard):
    snapshots: int = 0
    threshold: Threshold | None = None
    threshold_due: bool = False
    chance: float = 1.0
    hot_samples_after_warm_up: int = 0
    samples_skipped: int = 0
    clicks_skipped: int = 0
    updates_after_warm_up: int = 0
    updates_skipped: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class Skipper:
    """Skips work on the stale rows of a HotEmbedding. Pass batches through `filter`, and call `measure` now
    and then: skipping starts with the second call.

    Under torch.distributed all of the layer's ranks do both together, and then skip alike.
    """

    def __init__(self, embedding: HotEmbedding, options: Skipping | None = None, *, seed: int = 0) -> None:
        self.options = options = options or Skipping()
        self._embedding = embedding
        self._numbering = embedding.numbering
        self._seed = NATURAL.checked("seed", seed)
        self._weighted = options.rule == "weighted"
        self._freezes = options.mode == "stale-updates"
        columns = len(self._numbering.columns.tables)
        self._alpha = options.alpha or (math.ceil(0.9 * columns) if self._weighted else columns)
        if self._alpha > columns:
            raise SettingsError(
                f"--skip-alpha is {self._alpha}, but the dataset has only {columns} id and list columns."
            )
        if options.active and embedding.placement == "hybrid":
            raise SettingsError("Skipping needs hot rows on the device, and placement hybrid keeps none there.")
        self._state = _State()
        self._stale_bits: NDArray[np.uint32] | None = None
        """The rows against the state's threshold, once a window has needed it."""
        self._drift = None
        if options.active and options.mode != "random":
            self._drift = Drift(embedding, norm=options.drift, per_use=self._weighted, may_freeze=self._freezes)

    def measure(self, *, validation_loss: float | None = None) -> None:
        """Snapshot the hot rows, and decide anew what is stale. The guard needs `validation_loss`."""
        state = self._state
        if not self.options.active:
            return
        state.snapshots += 1
        if self.options.guard and validation_loss is not None:
            state.watch(state.snapshots, validation_loss)
        self._stale_bits = None
        if self._drift:
            uses = self._drift.measure(first=state.snapshots == 1)
            state.updates_after_warm_up += int(uses.sum()) if state.snapshots > 2 else 0
            if self._warm and self._freezes:
                state.updates_skipped += int(uses[self._drift.frozen].sum())
                self._freeze(self._drift, uses)
            state.threshold_due = self._warm and self.options.mode == "stale"

    @property
    def _warm(self) -> bool:
        """Whether there have been two snapshots."""
        return self._state.snapshots >= 2

    def filter(self, batches: Iterable[Batch], *, batch_size: int) -> Batches:
        """Drop hot samples, and refill batches to `batch_size`. The loss must use a batch's `weights`."""
        check_arguments(COUNT, batch_size=batch_size)
        # One batch at a time, unless `prefetch` asks for more, so that a `measure` holds from the next batch on.
        return Batches(functools.partial(self._filtered, batches, batch_size), samples=1)

    def report(self) -> dict[str, Any]:
        """What has been skipped so far, and in `history` each threshold and the stale rows of each table."""
        state = self._state
        reached = skipped = state.samples_skipped
        offered = state.hot_samples_after_warm_up
        updates = state.updates_skipped
        if self._drift and self._warm and self._freezes:
            uses = self._drift.uses()
            updates += int(uses[self._drift.frozen].sum())
            reached = updates
            offered = state.updates_after_warm_up + int(uses.sum())
        return {
            **dataclasses.asdict(self.options),
            "share": self.options.target,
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
        self._stale_bits = None
        if self._drift:
            self._drift.load_state_dict(state)

    @property
    def _share(self) -> float:
        share = self.options.target / (1 << self._state.halvings)
        return min(share, self._state.affordable_share()) if self.options.share is None else share

    def _filtered(self, batches: Iterable[Batch], batch_size: int, samples: int) -> Generator[Window, None, None]:
        windows = windows_of(batches, samples)
        refill = Refill(batch_size, self._embedding.ranks)
        window = None
        for window in windows:
            if not self._warm or self._freezes:
                yield window
                continue
            if self._drift and self._state.threshold_due:
                window = self._with_threshold(self._drift, window, windows)
            window, decided = decisions.decide(
                window, self._numbering, self._drop_rule(), self._seed, self._state.snapshots
            )
            counts = self._embedding.ranks.all_gather(decisions.count_by_batch(decided, window.bounds))
            self._state.hot_samples_after_warm_up += int(counts[..., decisions.KEPT :].sum())
            self._state.samples_skipped += int(counts[..., decisions.DROPPED :].sum())
            self._state.clicks_skipped += int(counts[..., decisions.DROPPED_CLICK].sum())
            yield refill.regroup(window, decided, counts)
        if window is not None and (rest := refill.rest(window)):
            yield rest

    def _drop_rule(self) -> decisions.DropRule:
        found = self._state.threshold
        if self._drift is None:
            return decisions.DropRule(chance=float(self._share))
        if found is None:
            return decisions.DropRule(weighted=self._weighted)
        if self._stale_bits is None:
            self._stale_bits = decisions.stale_bits(self._drift.distance, np.float32(found.value))
        return decisions.DropRule(
            chance=float(self._state.chance),
            alpha=self._alpha,
            stale_bits=self._stale_bits,
            tie_share=found.tie_share,
            weighted=self._weighted,
            of_no_drift=int(decisions.stale_bits(np.zeros(1, np.float32), np.float32(found.value))[0]),
        )

    def _with_threshold(self, drift: Drift, window: Window, later: Iterator[Window]) -> Window:
        """Find it on samples not yet trained on, from the first batch with a hot one. That may draw more windows."""
        ranks = self._embedding.ranks
        with_hot = (index for index in range(len(window)) if self._hot(window.batch(index)).any())
        first = min(ranks.all_gather_object(next(with_hot, len(window))))
        if first == len(window):
            return window
        wanted = ranks.total(int(window.bounds[first])) + _SAMPLE_SIZE
        drawn = [window]
        samples = ranks.total(len(window.order))
        while samples < wanted and (more := next(later, None)) is not None:
            drawn.append(more)
            samples += ranks.total(len(more.order))
        window = join(drawn)
        end = min(int(ranks.all_gather(window.bounds).sum(axis=0).searchsorted(wanted)), len(window))
        sample = window.gather(window.order[window.bounds[first] : window.bounds[end]], is_hot=False)
        self._find_threshold(drift, sample[self._hot(sample)])
        return window

    def _hot(self, batch: Batch) -> NDArray[np.bool_]:
        ids = self._numbering.lay_out(batch.ids, batch.lists)
        hot: NDArray[np.bool_] = np.all(batch.ids >= 0, axis=1) & np.all(
            ids < self._numbering.by_place.hot_sizes, axis=1
        )
        return hot

    def _find_threshold(self, drift: Drift, sample: Batch) -> None:
        state = self._state
        candidates = np.ones(len(sample), bool) & (sample.outcomes == 0 if self._weighted else True)
        numbering = self._numbering
        rows = numbering.number(numbering.lay_out(sample.ids, sample.lists)[candidates])
        scores = self._embedding.ranks.concatenate(
            thresholds.scores(rows, numbering.starts[:-1], drift.distance, self._alpha)
        )
        samples = self._embedding.ranks.total(len(sample))
        wanted = self._share * samples
        if self._weighted:
            thinned = min(_THINNED_SHARE * len(scores), int(np.isfinite(scores).sum()))
            state.chance = min(wanted / max(thinned, 1), _MAX_CHANCE)
        state.threshold = found = thresholds.find(scores, wanted / state.chance / max(len(scores), 1))
        state.threshold_due = False
        self._stale_bits = None
        expected = found.share * state.chance * len(scores) / samples if found else 0.0
        self._record(drift.distance <= (found.value if found else -1), expected)

    def _freeze(self, drift: Drift, uses: NDArray[np.int32]) -> None:
        """Freeze the stillest rows, up to the share of all uses; then tables that are all but frozen."""
        tables = self._numbering.by_table
        known = np.flatnonzero(np.isfinite(drift.distance))
        known = known[np.argsort(drift.distance[known], kind="stable")]
        stale = known[np.cumsum(uses[known]) <= self._share * uses.sum()]
        frozen = np.zeros(len(uses), bool)
        frozen[stale] = True
        total = np.add.reduceat(uses, tables.hot_offsets, dtype=int)
        still = np.add.reduceat(uses * frozen, tables.hot_offsets, dtype=int)
        whole = (tables.hot_sizes == tables.sizes) & (total > 0) & (still >= _STALE_TABLE_SHARE * total)
        drift.freeze(frozen | np.repeat(whole, tables.hot_sizes))
        value = float(drift.distance[stale[-1]]) if len(stale) else None
        self._state.threshold = None if value is None else Threshold(value, 1.0, value, value, self._share)
        self._record(drift.frozen, float(uses[drift.frozen].sum() / max(uses.sum(), 1)))

    def _record(self, stale: NDArray[np.bool_], expected_share: float) -> None:
        numbering = self._numbering
        found = self._state.threshold
        counts = [np.count_nonzero(rows) for rows in np.split(stale, numbering.by_table.hot_offsets[1:])]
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
