"""A model on held-out samples: during a run, and through `predict` and `evaluate` after it.

Those two take the weights that the run stands for: its best ones under --patience, and otherwise its last.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, layout, storage
from hotset.schemas.outputs import check_outside_datasets, local_folder
from hotset.schemas.shards import DATA_PAGE_VERSION, as_arrow, shard_schema
from hotset.trainer import metrics
from hotset.trainer.checkpoint import compatibility, files
from hotset.trainer.checkpoint.index import read_index
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.reader import ShardReader
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.errors import RunError, writing
from hotset.trainer.models import Model, build_model

_MARK = {b"written_by": b"hotset-train predict"}
_ROW_GROUP_BATCHES = 64
_PATIENCE_SAMPLES = 1 << 18


@dataclass(frozen=True)
class Scorer:
    """Several ranks each score their share, and call every method together, since they read one another's rows."""

    embedding: HotEmbedding
    model: Model
    ranks: Ranks

    @torch.no_grad()
    def logits(self, batch: Batch) -> NDArray[np.float32]:
        numbering = self.embedding.numbering
        vectors = self.embedding.look_up(numbering.number(numbering.lay_out(batch.ids, batch.lists)))
        if not len(batch):
            return np.empty(0, np.float32)
        lengths = np.column_stack([batch.ids[:, :0], *(batch.lists[name].lengths for name in numbering.columns.lists)])
        dense, lengths_bl = (torch.from_numpy(values).to(vectors.device) for values in (batch.dense, lengths))
        logits: NDArray[np.float32] = self.model(dense, vectors, lengths_bl).cpu().numpy()
        return logits

    def of_batches(self, batches: Iterable[Batch]) -> dict[str, Any]:
        logits, clicks, _, weights = self._scored(batches)
        return metrics.summarise(logits, clicks, weights)

    def of_split(self, manifest: Manifest, split: str) -> dict[str, Any]:
        """The metrics of a split, overall and by kind. A split that the dataset lacks has no samples."""
        batches: Iterable[Batch] = ()
        if manifest.shards_of(split):
            batches = ShardReader(
                str(manifest.location),
                split,
                batch_size=_batch_size_of(manifest),
                rank=self.ranks.rank,
                world_size=self.ranks.size,
                kept=False,
            )
        logits, clicks, hot, weights = self._scored(batches)
        found = metrics.summarise(logits, clicks, weights)
        if not math.isfinite(found["log_loss"] or 0):
            raise RunError(f"The loss on the {split} split is not finite. Lower --lr, or check its dense values.")
        for kind, chosen in (("hot", hot), ("cold", ~hot)):
            found[kind] = metrics.summarise(
                logits[chosen], clicks[chosen], None if weights is None else weights[chosen]
            )
        return found

    def _scored(
        self, batches: Iterable[Batch]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], NDArray[np.float32] | None]:
        """Over all ranks: logits, clicks, whether the batch was hot, and any weights: 6 or 10 bytes a sample."""
        no_floats = np.empty(0, np.float32)
        parts: list[tuple[Any, ...]] = [(no_floats, np.empty(0, bool), np.empty(0, bool), no_floats)]
        for batch in batches:
            given = no_floats if batch.weights is None else batch.weights
            parts.append((self.logits(batch), batch.labels == 1, np.full(len(batch), batch.is_hot), given))
        everyone = [part for theirs in self.ranks.all_gather_object(parts) for part in theirs]
        logits, clicks, hot, weights = map(np.concatenate, zip(*everyone, strict=True))
        return logits, clicks, hot, weights if len(weights) else None


class Validation:
    """Fixed samples of the validation split, to score at each check. Without that split there are no scores."""

    def __init__(self, scorer: Scorer, manifest: Manifest, *, patient: bool) -> None:
        self._scorer = scorer
        self.has_samples = bool(manifest.shards_of("validation"))
        few = min(max(manifest.splits["train"].samples // 256, 2048), 1 << 15)
        self._probe = self._sample(manifest, few) if self.has_samples else None
        self._for_patience = self._sample(manifest, _PATIENCE_SAMPLES) if patient else None

    def probe(self) -> dict[str, Any]:
        """Small, so that it costs little. It guards and steers under --patience too, which so changes no step."""
        return self._scorer.of_batches(self._probe) if self._probe else {}

    def for_patience(self) -> dict[str, Any]:
        """Large enough to stop by."""
        scores = self._scorer.of_batches(self._for_patience) if self._for_patience else {}
        if scores and scores["log_loss"] is None:
            raise RunError("--patience stops by the validation loss, but all validation samples have weight 0.")
        return scores

    def _sample(self, manifest: Manifest, samples: int) -> list[Batch]:
        """This rank's share. Every rank gets as many batches."""
        ranks = self._scorer.ranks
        reader = ShardReader(str(manifest.location), "validation", batch_size=samples, order="mixed", kept=False)
        sample = next(iter(reader))
        ours = sample[np.arange(ranks.rank, len(sample), ranks.size)]
        size = _batch_size_of(manifest)
        longest = -(-len(sample) // ranks.size)
        return [ours[start : start + size] for start in range(0, longest, size)]


def predict(
    run: storage.PathLike,
    dataset: storage.PathLike,
    out: storage.PathLike,
    *,
    split: str = "test",
    device: str = "auto",
    cold_storage: storage.PathLike | None = None,
) -> int:
    """Write a Parquet file of `row`, `probability` and any kept columns, in order of `row`. Returns its length.

    The dataset may have no labels, or another hot budget, as long as it has the run's id space.
    """
    check_outside_datasets(out)
    target = storage.locate(out)
    manifest = Manifest.load(dataset)
    reader = ShardReader(dataset, split, batch_size=_batch_size_of(manifest), order="mixed", shuffle=False)
    if storage.exists(target) and not _holds_predictions(target):
        raise RunError(f"{out} exists, and holds no predictions of hotset's. Choose another --out.")
    scorer = _restored(run, manifest, device, cold_storage)
    kept = shard_schema([column for column in manifest.columns if column.role == "keep"])
    ours = [
        pa.field(layout.ROW, pa.int64(), nullable=False),
        pa.field(layout.PROBABILITY, pa.float32(), nullable=False),
    ]
    schema = pa.schema([*ours, *kept], metadata=_MARK)

    samples = 0
    group = []
    with (
        writing(out),
        storage.open_write(target) as file,
        pq.ParquetWriter(file, schema, data_page_version=DATA_PAGE_VERSION) as writer,
    ):
        for step, batch in enumerate(reader, start=1):
            probabilities = metrics.probabilities(scorer.logits(batch))
            if np.isnan(probabilities).any():
                row = batch.rows[np.isnan(probabilities)][0]
                raise RunError(f"The prediction for row {row} is not a number. Check its dense values.")
            columns = [as_arrow(batch.rows), as_arrow(probabilities), *batch.kept.values()]
            group.append(pa.record_batch(columns, schema=schema))
            samples += len(batch)
            if len(group) == _ROW_GROUP_BATCHES or step == len(reader):
                writer.write_table(pa.Table.from_batches(group))
                group = []
    return samples


def evaluate(
    run: storage.PathLike,
    dataset: storage.PathLike,
    *,
    split: str = "test",
    device: str = "auto",
    cold_storage: storage.PathLike | None = None,
) -> dict[str, Any]:
    """What metrics.json holds for a split, on any labelled dataset in the run's id space."""
    manifest = ShardReader(dataset, split).manifest  # which refuses a split without samples
    if not manifest.labelled:
        raise DatasetError(f"{dataset} has no labels to evaluate against. `hotset-train predict` can score it.")
    scorer = _restored(run, manifest, device, cold_storage)
    return scorer.of_split(manifest, split)


def _restored(run: storage.PathLike, manifest: Manifest, device: str, cold_storage: storage.PathLike | None) -> Scorer:
    folder = local_folder(run)
    saved = read_index(folder)
    compatibility.check_dataset(saved, folder, manifest)
    embedding = HotEmbedding(
        manifest,
        dim=saved.shape.dim,
        optimizer="sgd",  # which has no state to load
        device=device,
        seed=None,
        staging_rows=1,
        kernels="plain",
        cold_storage=cold_storage,
    )
    model = build_model(saved.columns, saved.shape)
    model.load_state_dict(files.load(folder, saved, saved.result, embedding, manifest)["model"])
    return Scorer(embedding, model.to(embedding.device), Ranks())


def _batch_size_of(manifest: Manifest) -> int:
    return Columns.of(manifest).samples_within(4096, places_each=256)


def _holds_predictions(location: str) -> bool:
    try:
        with storage.open_read(location) as file:
            return bool(pq.read_schema(file).metadata == _MARK)
    except (OSError, pa.ArrowException):
        return False
