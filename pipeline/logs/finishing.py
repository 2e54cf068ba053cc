"""From a draft to samples: what is done to the lines of any log, once a reader has given each field a key.

Lists and times are read from their text, the filter and the rules are run, and weights are checked. A line that fails
on the way is bad like any other.
"""

import contextlib
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from hotset.pipeline.logs import kernels, plain
from hotset.pipeline.logs.arrays import read_arrays
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.draft import Draft, Lists
from hotset.pipeline.logs.form import Form
from hotset.schemas.logs import LogColumn


def finish(batch: LineBatch, draft: Draft, form: Form) -> None:
    """Leave the lines that are samples in the draft, with a value in every column."""
    draft.prune()
    present = {*form.slots, *(slot for slot, _ in form.constants)}
    if batch.label_slot not in present:
        draft.keys[batch.label_slot] = 0
    if not batch.schema.features and not form.constants:
        return

    columns = batch.schema.columns
    texts = {
        slot: batch.texts(draft.keys[slot])
        for slot in form.slots
        if slot >= 0 and slot not in draft.finished and (columns[slot].is_list or columns[slot].type == "timestamp")
    }
    constants = {slot: pa.repeat(value, len(draft.places)).dictionary_encode() for slot, value in form.constants}
    read_arrays(batch, draft, texts | constants)
    _leave_out(batch, draft, (slot for slot in range(len(columns)) if slot not in present))
    for slot in present:
        if slot >= 0:
            _mark_missing(draft.lists[slot].keys if slot in draft.lists else draft.keys[slot], columns[slot])
    draft.prune()
    _check_weights(batch, draft)
    _check_required(batch, draft, present)
    draft.prune()


def _leave_out(batch: LineBatch, draft: Draft, slots: Iterable[int]) -> None:
    for slot in slots:
        if batch.schema.columns[slot].is_list:
            draft.lists[slot] = Lists(np.empty(0, np.uint64), np.zeros(len(draft.places), np.int32))
        elif slot != batch.label_slot:
            draft.keys[slot] = kernels.MISSING


def _mark_missing(keys: kernels.Keys, column: LogColumn) -> None:
    """A number that `missing` names is missing however it is spelt or stored: -1 as -1.0 too."""
    for spelling in column.missing if column.type in ("integer", "float") else ():
        with contextlib.suppress(ValueError):
            keys[keys == plain.key_of(plain.read_number(spelling, column), column)] = kernels.MISSING


def _check_weights(batch: LineBatch, draft: Draft) -> None:
    for slot in batch.schema.slots("weight"):
        weights = batch.numbers(draft.keys[slot])
        for index in np.flatnonzero(weights < 0).tolist():
            fault = plain.bad_field(f"{weights[index]:g}", "is a negative weight", batch.schema.columns[slot])
            draft.fail(index, fault)


def _check_required(batch: LineBatch, draft: Draft, slots: Collection[int]) -> None:
    for slot, column in enumerate(batch.schema.columns):
        if column.required and slot in slots:
            for index in np.flatnonzero(draft.keys[slot] == kernels.MISSING).tolist():
                draft.fail(index, plain.BadLine("its value is missing, and every row needs one", column.name))
