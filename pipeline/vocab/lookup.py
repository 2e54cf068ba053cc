"""A table's vocabulary in memory, from raw values to ids. Nothing changes it once it is built."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.vocab.stored import Vocabulary
from hotset.schemas.layout import MISSING_ID, RESERVED_ROWS, UNSEEN_ID
from hotset.schemas.logs import LogColumn

Texts = tuple[NDArray[np.int64], NDArray[np.uint8]]

_MISSING = np.uint64(values.MISSING_KEY)
_NO_TEXTS: Texts = (np.empty(0, np.int64), np.empty(0, np.uint8))


class Lookup:
    """A hash table with open addressing, half full, whose slots hold ids. It takes 16 bytes a row, and any text."""

    def __init__(self, vocabulary: Vocabulary, table: LogColumn) -> None:
        parts = [vocabulary.raw(part, table) for part in vocabulary.parts if part.table == table.name]
        known = values.concatenate(parts)
        parts.clear()
        self._keys = values.keys_of(known)
        self._texts = _texts_of(known)
        self._slots = np.zeros(2 * len(known) + 1, np.int32)
        _insert(self._keys, self._slots)

    def ids_of(self, raw: values.Values) -> NDArray[np.int32]:
        ids = np.empty(len(raw), np.int32)
        _find(values.keys_of(raw), _texts_of(raw), self._keys, self._texts, self._slots, ids)
        return ids


def _texts_of(raw: values.Values) -> Texts:
    return values.text_buffers(raw) if isinstance(raw, pa.Array) else _NO_TEXTS


@inlined
def _first_slot(key: np.uint64, slots: int) -> int:
    mixed = (key ^ key >> np.uint64(32)) * np.uint64(0x9E37_79B9_7F4A_7C15) >> np.uint64(32)
    return int(np.int64(mixed * np.uint64(slots) >> np.uint64(32)))


@kernel
def _insert(keys: NDArray[np.uint64], slots: NDArray[np.int32]) -> None:
    """The commonest values have the lowest ids, and so get their first slots."""
    for index, key in enumerate(keys):
        slot = _first_slot(key, len(slots))
        while slots[slot]:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        slots[slot] = index + RESERVED_ROWS


@kernel
def _find(
    keys: NDArray[np.uint64],
    texts: Texts,
    known_keys: NDArray[np.uint64],
    known_texts: Texts,
    slots: NDArray[np.int32],
    ids: NDArray[np.int32],
) -> None:
    has_texts = len(texts[0]) > 0
    for index, key in enumerate(keys):
        is_missing = texts[0][index] == texts[0][index + 1] if has_texts else key == _MISSING
        ids[index] = MISSING_ID if is_missing else UNSEEN_ID
        slot = _first_slot(key, len(slots))
        while not is_missing and slots[slot]:
            known = slots[slot] - RESERVED_ROWS
            if known_keys[known] == key and (not has_texts or _are_equal(texts, index, known_texts, known)):
                ids[index] = slots[slot]
                break
            slot = slot + 1 if slot + 1 < len(slots) else 0


@inlined
def _are_equal(ours: Texts, our_index: int, theirs: Texts, their_index: int) -> bool:
    our_start = ours[0][our_index]
    their_start = theirs[0][their_index]
    size = ours[0][our_index + 1] - our_start
    if size != theirs[0][their_index + 1] - their_start:
        return False
    differing = 0
    for offset in range(size):
        differing += ours[1][our_start + offset] != theirs[1][their_start + offset]
    return differing == 0
