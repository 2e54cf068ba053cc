"""`evaluate --by`: a split's samples in groups by one column's value, and the metrics within those."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotset.schemas import MISSING_ID, UNSEEN_ID, Manifest, SettingsError
from hotset.schemas.shards import as_arrow, as_numpy
from hotset.trainer import metrics
from hotset.trainer.data import vocabulary
from hotset.trainer.data.batch import Batch
from hotset.trainer.scoring import Scorer

_MOST_SLICES = 50


def check_column(manifest: Manifest, name: str) -> None:
    choices = [column.name for column in manifest.columns if column.role in ("keep", "id")]
    if name not in choices:
        raise SettingsError(f"--by is {name!r}, but must be a kept or id column: {', '.join(choices[:100])}.")


def by_column(scorer: Scorer, manifest: Manifest, split: str, name: str) -> dict[str, Any]:
    """The samples with an unseen id have many values, so they are a slice, but no group of the GAUC."""
    is_id = name in manifest.id_columns
    parts = []

    def noting_values() -> Iterator[Batch]:
        for batch in scorer.batches_of(manifest, split, kept=not is_id):
            parts.append(as_arrow(batch.ids[:, manifest.id_columns.index(name)]) if is_id else batch.kept[name])
            yield batch

    scores = scorer.score(noting_values())
    column = pa.chunked_array(parts)
    values = column.unique().sort()
    groups = as_numpy(pc.index_in(column, values))
    sizes = np.bincount(groups)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_SLICES]
    names = _names(manifest, name, values.take(as_arrow(largest)))
    is_known = as_numpy(column) != UNSEEN_ID if is_id else np.ones(len(groups), bool)
    known = scores[is_known]
    return {
        **scores.by_kind(),
        "gauc": metrics.gauc(known.logits[:, 0], known.clicks[:, 0], known.weights, groups[is_known]),
        "slices": {text: scores[groups == group].by_kind() for text, group in zip(names, largest, strict=True)},
    }


def _names(manifest: Manifest, name: str, values: pa.Array) -> list[str]:
    """Raw values as text. What has none is named in as many angle brackets as no raw value has."""
    column = next(column for column in manifest.columns if column.name == name)
    if column.role == "id":
        texts = vocabulary.values_of(manifest, str(column.table), as_numpy(values))
        words = [{MISSING_ID: "missing", UNSEEN_ID: "unseen"}.get(id_) for id_ in values.to_pylist()]
    else:
        texts = values.cast(pa.string()).to_pylist()
        words = ["missing"] * len(texts)
    names = []
    for text, word in zip(texts, words, strict=True):
        own = f"<{word}>"
        while own in texts:
            own = f"<{own}>"
        names.append(own if text is None else text)
    return names
