"""From a draft to samples: what is done to the lines of any log, once a reader has given each field a key.

Lists and times are read from their text, the filter and the rules are run, and weights are checked. A line that fails
on the way is bad like any other.
"""

import contextlib
import functools
from collections.abc import Collection, Iterable

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from hotset.pipeline.logs import halving, kernels, plain, rules
from hotset.pipeline.logs.arrays import flags, from_polars
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.columns import read_arrays
from hotset.pipeline.logs.draft import Draft, Lists
from hotset.pipeline.logs.form import Form
from hotset.pipeline.logs.lists import read_in_heap
from hotset.pipeline.logs.rules import Rule
from hotset.schemas.logs import LogColumn
from hotset.schemas.shards import as_arrow


def finish(batch: LineBatch, draft: Draft, form: Form) -> None:
    """Leave the lines that are samples in the draft, with a value in every column."""
    draft.prune()
    present = {*form.slots, *(slot for slot, _ in form.constants)}
    if batch.label_slot not in present:
        draft.keys[batch.label_slot] = 0
    if not batch.schema.features and not form.constants:
        return

    columns = batch.schema.columns
    for slot in sorted(set(form.slots) - draft.finished):
        if slot >= 0 and (columns[slot].is_list or columns[slot].type == "timestamp"):
            _read_text(batch, draft, slot)
    firsts = as_arrow(np.zeros(len(draft.places), np.int32))
    constants = {slot: pa.DictionaryArray.from_arrays(firsts, pa.repeat(value, 1)) for slot, value in form.constants}
    read_arrays(batch, draft, constants)
    _leave_out(batch, draft, (slot for slot in range(len(columns)) if slot not in present))
    for slot in present:
        if slot >= 0:
            _mark_missing(draft.lists[slot].keys if slot in draft.lists else draft.keys[slot], columns[slot])
    draft.prune()
    present |= _run_rules(batch, draft, present)
    _check_weights(batch, draft)
    _check_required(batch, draft, present)
    draft.prune()


def _read_text(batch: LineBatch, draft: Draft, slot: int) -> None:
    """Of a list or a time, which the parser left as text."""
    column = batch.schema.columns[slot]
    if column.is_list and (lists := read_in_heap(batch, draft.keys[slot], column)):
        draft.lists[slot] = lists
    else:
        read_arrays(batch, draft, {slot: batch.texts(draft.keys[slot])})


def _run_rules(batch: LineBatch, draft: Draft, present: set[int]) -> set[int]:
    """Returns the slots that were computed. A rule that needs the label is left out where there is none."""
    where = batch.rules.where
    if where and where.inputs <= present:
        draft.prune(flags(_results(batch, draft, [where])[0]))
    if runnable := [rule for rule in batch.rules.columns if rule.inputs <= present]:
        slots = [rule.slot or 0 for rule in runnable]
        results = dict(zip(slots, _results(batch, draft, runnable), strict=True))
        for slot, array in results.items():
            _refuse_gaps(draft, array, batch.schema.columns[slot])
        read_arrays(batch, draft, results)
        draft.prune()
        return set(slots)
    return set()


def _results(batch: LineBatch, draft: Draft, chosen: list[Rule]) -> list[pa.Array]:
    """For the lines that are left once those on which a rule fails are out."""
    try:
        return list(map(from_polars, rules.run(chosen, _inputs(batch, draft, chosen))))
    except halving.FAILURES:
        pass
    frame = _inputs(batch, draft, chosen)
    sound = np.ones(len(frame), np.bool_)
    for rule in chosen:
        name = None if rule.slot is None else batch.schema.columns[rule.slot].name
        for index, words in halving.culprits(functools.partial(_attempt, rule, frame), 0, len(frame)):
            cause = f"{'its sql' if name else '`where`'} fails on this row: {words}"
            draft.fail(index, plain.BadLine(cause, name, kind=rule.sql))
            if not batch.skip_bad_lines:  # the run ends at this line or before it, so the rest do not matter
                sound[index:] = False
                break
    draft.prune(sound)
    return list(map(from_polars, rules.run(chosen, _inputs(batch, draft, chosen))))


def _attempt(rule: Rule, frame: pl.DataFrame, start: int, stop: int) -> None:
    rules.run([rule], frame[start:stop])


def _inputs(batch: LineBatch, draft: Draft, chosen: list[Rule]) -> pl.DataFrame:
    """It has one column more, so that a rule without inputs has rows."""
    frame = {"": pl.Series(draft.places)}
    for slot in {slot for rule in chosen for slot in rule.inputs}:
        column = batch.schema.columns[slot]
        if lists := draft.lists.get(slot):
            offsets = as_arrow(np.append(0, np.cumsum(lists.lengths)))
            array = pa.LargeListArray.from_arrays(offsets, batch.values_of(lists.keys, column))
        else:
            array = batch.values_of(draft.keys[slot], column)
        frame[column.name] = pl.Series(array.cast(pa.timestamp("us")) if column.type == "timestamp" else array)
    return pl.DataFrame(frame)


def _refuse_gaps(draft: Draft, result: pa.Array, column: LogColumn) -> None:
    """In a log a NaN is a missing value, but a rule gives one only where its arithmetic has failed."""
    if pa.types.is_floating(result.type):
        for index in np.flatnonzero(flags(pc.invert(pc.is_finite(result)))).tolist():
            draft.fail(index, plain.BadLine(f"its sql gives {result[index].as_py()} for this row", column.name))
    if column.role == "label":
        for index in np.flatnonzero(flags(result.is_null())).tolist():
            cause = "its sql gives NULL for this row, as a value that it uses is missing. COALESCE or `where` can help"
            draft.fail(index, plain.BadLine(cause, column.name))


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
