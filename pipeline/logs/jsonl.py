"""JSON Lines to batches. Polars gives each wanted value as a string, and those are read as any other log's are."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotset.pipeline.jit import kernel
from hotset.pipeline.logs import arrays, halving, kernels, lines, plain, tokenizer
from hotset.pipeline.logs.batch import FatalLine, LineBatch
from hotset.pipeline.logs.columns import read_arrays
from hotset.pipeline.logs.default_schema import refuse_strangers
from hotset.pipeline.logs.delimited import texts_between
from hotset.pipeline.logs.draft import Draft
from hotset.pipeline.logs.finishing import finish
from hotset.pipeline.logs.form import BadForm, Form, match_columns, mismatch, slots_by_name, some
from hotset.pipeline.logs.splitting import lines_between
from hotset.pipeline.logs.wanted import Wanted
from hotset.pipeline.values import text_buffers
from hotset.schemas.shards import as_arrow

MAX_NESTING = 128

_LINES_TRIED = 40
_OBJECT = rb'(\xef\xbb\xbf)?\s*\{\s*".*\}\s*'
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_LARGE_FLOAT = r"-?(\d{16,}[.eE]|\d+(\.\d+)?[eE]\+?0*(1[5-9]|[2-9]\d))"


def is_json(line: str) -> bool:
    """Whether a line is an object, in JSON's quotes or Python's, or an array. Their commas would pass for CSV's."""
    record = line.strip().removesuffix(",")
    if re.fullmatch(r"""\[?\s*\{\s*("[^"]*"|'[^']*')\s*:.*[\]}]""", record):
        return True
    with contextlib.suppress(ValueError, RecursionError):
        return record.startswith("[") and len(json.loads(record)) > 1
    return False


def detect(head: Sequence[bytes], wanted: Wanted) -> Form:
    """Keys come and go, so one that the first lines lack is still looked for, under each name that the schema has."""
    objects = (re.fullmatch(_OBJECT, line, re.DOTALL) for line in head[:_LINES_TRIED])
    if not any(objects) or b"".join(head[:_LINES_TRIED]).lstrip().startswith(b"["):
        raise BadForm("is JSON, but not JSON Lines: each line must be one object, with its keys in double quotes")
    seen = _first_values(head, wanted)
    columns = wanted.schema.columns
    slots = tuple(slots_by_name(list(seen), wanted.schema))
    refuse_strangers(list(seen), [], wanted.schema)
    if not any(slot >= 0 for slot in slots):
        raise BadForm(mismatch("has none of the schema's columns among its keys", list(seen), wanted.schema))
    unmet = wanted.lacking(slots)
    header = [*seen, *(columns[slot].name for slot in unmet)]
    form = match_columns(header, [], wanted)
    keys = dict(zip(header, form.slots, strict=True))
    keys |= {alias: slot for slot in unmet for alias in columns[slot].aliases}
    keys = {key: slot for key, slot in keys.items() if slot >= 0 and columns[slot].is_read}
    note = [f"no key {some([columns[slot].name for slot in unmet])} in its first lines"] if unmet else []
    return replace(
        form,
        notes=("JSON Lines", *form.notes[1:], *note),
        header=tuple(keys),
        slots=tuple(keys.values()),
        json_lists=tuple(
            key
            for key, slot in keys.items()
            if columns[slot].is_list and not (columns[slot].separator and isinstance(seen.get(key), str))
        ),
        unmet=tuple(unmet),
    )


def _first_values(head: Sequence[bytes], wanted: Wanted) -> dict[str, object]:
    """A value for each key, from as many lines as it takes to find one for every column."""
    seen: dict[str, object] = {}
    for line in head:
        with contextlib.suppress(ValueError, RecursionError, AttributeError):  # the parse proper says what is wrong
            new = {key: value for key, value in json.loads(line).items() if seen.get(key) is None}
            seen |= new
            filled = [key for key, value in seen.items() if value is not None] if new else []
            if set(wanted.slots) <= set(slots_by_name(filled, wanted.schema)):
                break
    return seen


class JsonParser:
    def __init__(self, form: Form, batch: LineBatch) -> None:
        self.form = form
        self.batch = batch
        self._dtypes = {key: pl.List(pl.String) if key in (form.json_lists or ()) else pl.String for key in form.header}

    def parse(self, block: bytes, *, is_last: bool = True) -> Iterator[None]:
        """Parse whole lines followed by padding. No record spans two blocks, so the last is like any other."""
        batch = self.batch
        size = len(block) - kernels.PADDING
        ends = np.empty(len(block), np.uint32)
        count, _ = tokenizer.find_ends(np.frombuffer(block, np.uint8), size - 1, ord("\n"), ends)
        bounds = np.concatenate([[0], ends[:count] + np.int64(1), [size]])
        too_long = np.flatnonzero(np.diff(bounds) > plain.MAX_LINE_BYTES)
        bounds = bounds[: too_long[0] + 1] if len(too_long) else bounds
        while len(bounds) > 1:
            if not batch.room:
                yield
            draft = batch.draft()
            self._fill(draft, lines_between(block, bounds[: batch.room + 1]))
            finish(batch, draft, self.form)
            batch.accept(draft, texts_between(block, bounds[0], bounds[draft.size]))
            batch.cursor += int(bounds[draft.size] - bounds[0])
            bounds = bounds[draft.size :]
        if len(too_long):
            raise FatalLine(batch.lines + 1, lines.too_long(batch.schema))

    def _fill(self, draft: Draft, records: pa.Array) -> None:
        draft.size = len(records)
        offsets, text = text_buffers(records)
        odd = np.flatnonzero(text[offsets[:-1]] != ord("{"))
        draft.blanks = odd[arrays.flags(pc.match_substring_regex(records.take(as_arrow(odd)), r"^\s*$"))].tolist()
        for place in _too_deep(records):
            draft.fail(place, plain.BadLine(f"it is nested more deeply than the limit of {MAX_NESTING}"))
        draft.prune()
        try:
            frame = self._read(_left_of(records, draft))
        except halving.FAILURES:
            self._find_bad_lines(draft, records)
            frame = self._read(_left_of(records, draft))
        found = {key: frame[key].to_arrow(compat_level=pl.CompatLevel.oldest()) for key in self.form.header}
        self._refuse_large_floats(draft, found, records)
        columns: dict[int, pa.Array] = {}
        for slot, values in zip(self.form.slots, found.values(), strict=True):
            columns[slot] = pc.coalesce(columns[slot], values) if slot in columns else values
        read_arrays(self.batch, draft, columns)

    def _read(self, records: pa.Array) -> pl.DataFrame:
        if not len(records):
            return pl.DataFrame(schema=self._dtypes)
        frame = pl.read_ndjson(text_buffers(records)[1].tobytes(), schema=self._dtypes)
        if len(frame) != len(records):
            raise pl.exceptions.ComputeError("a line holds no object, or more than one")
        return frame

    def _find_bad_lines(self, draft: Draft, records: pa.Array) -> None:
        """After the most faults that a draft may have, the rest of the lines are left for the next."""
        left = _left_of(records, draft)
        places = draft.places
        for index, words in halving.culprits(lambda start, stop: self._read(left[start:stop]), 0, len(left)):
            draft.fail(index, plain.BadLine(_cause(left[index].as_py(), words)))
            if len(draft.faults) >= self.batch.most_faults:
                draft.cut(int(places[index]) + 1)
                break
        draft.prune()

    def _refuse_large_floats(self, draft: Draft, found: dict[str, pa.Array], records: pa.Array) -> None:
        """Polars spells 1e20 as digits, which would pass for an exact id."""
        columns = {key: self.batch.schema.columns[slot] for key, slot in zip(found, self.form.slots, strict=True)}
        ids = [key for key, c in columns.items() if c.role != "dense" and c.type in ("integer", "hex", "string")]
        long = [key for key in ids if _longest(found[key]) >= 16]
        left = _left_of(records, draft)
        if not long or not pc.any(pc.match_substring_regex(left, rf"[:\[,]\s*{_LARGE_FLOAT}")).as_py():
            return
        for key in long:
            pattern = rf'"{re.escape(key)}"\s*:\s*(\[([^\]"]*,)?\s*)?{_LARGE_FLOAT}'
            for index in np.flatnonzero(arrays.flags(pc.match_substring_regex(left, pattern.encode()))).tolist():
                draft.fail(index, plain.BadLine(f"its value {plain.INEXACT}", columns[key].name))


def _longest(values: pa.Array) -> int:
    """In bytes, of strings or lists of them."""
    texts = values.flatten() if arrays.is_list(values.type) else values
    return int(np.diff(text_buffers(texts)[0]).max(initial=0)) if len(texts) else 0


def _left_of(records: pa.Array, draft: Draft) -> pa.Array:
    return records if len(draft.places) == len(records) else records.take(draft.places)


def _too_deep(records: pa.Array) -> Iterator[int]:
    """Polars' parser goes down by recursion, and would overflow its stack."""
    openings = np.empty(len(records), np.int64)
    _count_openings(*text_buffers(records), openings)
    for place in np.flatnonzero(openings > MAX_NESTING).tolist():
        marks = np.frombuffer(re.sub(_STRING, b"", records[place].as_py()), np.uint8) | 0x20
        if np.cumsum((marks == ord("{")).astype(int) - (marks == ord("}"))).max() > MAX_NESTING:
            yield place


@kernel
def _count_openings(offsets: NDArray[np.int64], text: kernels.Bytes, openings: NDArray[np.int64]) -> None:
    for line in range(len(openings)):
        own = text[offsets[line] : offsets[line + 1]]
        count = 0
        for place in range(len(own)):
            count += own[place] | 0x20 == ord("{")  # [ is { less that bit
        openings[line] = count


def _cause(line: bytes, words: str) -> str:
    """Python's parser says it better, where it too finds a fault."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is no JSON value; write null")

    try:
        record = json.loads(line.decode(), parse_constant=refuse)
    except UnicodeDecodeError:
        return f"it {plain.NOT_UTF8}"
    except json.JSONDecodeError as error:
        return f"it is not JSON, or is cut off: {error.msg.removesuffix(' at').lower()} at character {error.colno}"
    except ValueError as error:
        return f"it is not JSON: {error}"
    if not isinstance(record, dict):
        return "it is no JSON object"
    return "a key that the schema reads as a list holds none" if "List" in words else f"it cannot be read: {words}"
