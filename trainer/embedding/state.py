"""A layer's rows as a `state_dict`: `<table>.weight` and `<table>.squares` in order of id, and their `id_space`.

A state loads under any placement or hot budget, and into a dataset that extends its own.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import Manifest
from hotset.trainer.data import vocabulary
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.store import Store
from hotset.trainer.errors import RunError

ID_SPACE = "id_space"
"""The key of a tensor that holds the digest's text, since formats such as safetensors keep only tensors."""


def keys_of(manifest: Manifest, store: Store) -> list[str]:
    return [f"{table.name}.{field}" for table in manifest.tables for field in _fields(store)]


def state_of(manifest: Manifest, numbering: Numbering, store: Store) -> dict[str, Tensor]:
    state = {ID_SPACE: torch.tensor(list(manifest.id_space.encode()), dtype=torch.uint8)}
    fields = _fields(store)
    for number, table in enumerate(manifest.tables):
        records = store.settled(store.copy_out(numbering.of_ids(number, np.arange(table.num_embeddings))))
        for field, values in zip(fields, torch.split(records, list(fields.values()), dim=1), strict=True):
            state[f"{table.name}.{field}"] = values.contiguous()
    return state


def load(
    state: Mapping[str, Tensor], metadata: Mapping[str, Any], manifest: Manifest, numbering: Numbering, store: Store
) -> list[str]:
    """Load the tables that the state has whole. If one has another shape, it loads none and returns the faults."""
    id_space = metadata.get(ID_SPACE, manifest.id_space)  # version 0.2 kept it there, and 0.1 nowhere
    if ID_SPACE in state:
        id_space = bytes(state[ID_SPACE].to(torch.uint8).tolist()).decode(errors="replace")
    if id_space not in (manifest.id_space, manifest.parent_id_space):
        raise RunError(
            "These rows are from another id space than the layer's dataset, so they stand for other values. Encode "
            "new logs with `hotset apply`, or with `hotset preprocess --extends`, and the dataset of these rows."
        )
    is_parents = id_space != manifest.id_space
    fields = _fields(store)
    found = {}
    faults = []
    for number, table in enumerate(manifest.tables):
        keys = [f"{table.name}.{field}" for field in fields]
        if all(key in state for key in keys):
            found[number] = [state[key] for key in keys]
            rows = len(state[keys[0]]) if is_parents else table.num_embeddings
            for key, width in zip(keys, fields.values(), strict=True):
                if state[key].shape != (rows, width):
                    faults.append(f"{key} has shape {tuple(state[key].shape)}, not {(rows, width)}")
    for number, tensors in () if faults else found.items():
        records = torch.cat([tensor.detach().to("cpu", torch.float32) for tensor in tensors], dim=1)
        ids = np.arange(len(records))
        if is_parents:
            ids = vocabulary.new_ids(manifest, manifest.tables[number], len(records))
        set_records(store, numbering, number, ids, records)
    return faults


def set_records(store: Store, numbering: Numbering, table: int, ids: NDArray[np.int64], records: Tensor) -> None:
    """With as much optimiser state as the store has room for. Those whose id is DROPPED are passed over."""
    kept = ids != vocabulary.DROPPED
    if not kept.all():
        ids = ids[kept]
        records = records[torch.from_numpy(kept)]
    store.copy_in(numbering.of_ids(table, ids), records[:, : store.width])


def checksum(numbering: Numbering, store: Store) -> int:
    crc = 0
    for piece in numbering.pieces():
        crc = zlib.crc32(store.copy_out(numbering.of_piece(piece)).numpy().data, crc)
    return crc


def _fields(store: Store) -> dict[str, int]:
    squares = store.state_size
    return {"weight": store.dim, "squares": squares} if squares else {"weight": store.dim}
