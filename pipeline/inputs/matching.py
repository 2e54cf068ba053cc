"""Which of a log's fields is which of the schema's columns.

It is found once for each file, from the header and the first rows. Where those allow two readings the file is
refused. Types come from the schema and are never inferred.
"""

import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from hotset.pipeline.inputs.dialect import BadForm
from hotset.pipeline.inputs.headers import INDEX_NAME, NAME_THEM, Rows
from hotset.pipeline.parse import fields
from hotset.pipeline.parse.form import DRAFT_ONE, PASSED_OVER, TRAILING, Form, some
from hotset.pipeline.parse.names import likenesses, resembled, slots_by_name
from hotset.pipeline.parse.wanted import Wanted
from hotset.schemas.logs import MAX_COLUMNS, LogSchema

BY_POSITION = "columns by position"


def check_width(count: int) -> None:
    if count > MAX_COLUMNS:
        raise BadForm(f"has {count:,} columns, and the limit is {MAX_COLUMNS:,}")


def match_columns(header: list[str], rows: Rows, wanted: Wanted) -> Form:
    """Find the schema's columns by their names where the header has any, and by position otherwise."""
    schema = wanted.schema
    slots = slots_by_name(header, schema)
    if any(slot >= 0 and schema.columns[slot].type for slot in slots) or (header and {*wanted.slots} <= {*slots}):
        form = Form(slots=tuple(slots), notes=("named columns", *_check_names(header, slots, wanted)))
    else:
        form = _match_positions(header, rows, wanted)
    _refuse_encoded(form.slots, rows, schema)
    return with_folders(replace(form, header=tuple(header)), wanted, own=form.slots)


def with_folders(form: Form, wanted: Wanted, own: tuple[int, ...]) -> Form:
    """With what the file's folders add to its `own` slots, and whether it then has labels."""
    form = replace(form, labelled=wanted.has_labels(form.slots), constants=wanted.constants)
    given = [wanted.schema.columns[each.slot].name for each in form.constants if each.slot not in own]
    traits = {
        f"{some(given)} from the folders' names": given,
        "no labels": wanted.schema.slots("label") and not form.labelled,
    }
    return replace(form, notes=(*form.notes, *(note for note, holds in traits.items() if holds)))


def _match_positions(header: list[str], rows: Rows, wanted: Wanted) -> Form:
    schema = wanted.schema
    options = [form for form in _positional_forms(rows, wanted) if len(header) in (0, len(form.slots))]
    if not options:
        raise BadForm(mismatch(f"has {len(header)} columns, not named as in the schema", header, schema))
    widths = set(map(len, rows))
    options = [option for option in options if widths == {len(option.slots)}] or options
    form = max(options, key=lambda option: _fit(option.slots, rows, schema)) if options[1:] else options[0]
    named = slots_by_name(header, schema)
    if any(by_name >= 0 and by_name != slot for by_name, slot in zip(named, form.slots, strict=False)):
        raise BadForm(mismatch("has its label elsewhere than the schema, and other names", header, schema))
    _refuse_misplaced_names(header, form.slots, schema)
    _refuse_doubtful_index(header, form.slots, rows, schema)
    return replace(form, notes=(BY_POSITION if header else "no header", *form.notes))


def _refuse_misplaced_names(header: list[str], slots: tuple[int, ...], schema: LogSchema) -> None:
    """Unknown names are taken in order, unless one is more like a column that the order gives to another."""
    alike = likenesses(tuple(header), schema)
    in_place = {slot: likeness.get(slot, 0) for slot, likeness in zip(slots, alike, strict=False)}
    for name, slot, likeness in zip(header, slots, alike, strict=False):
        for other in sorted(likeness, key=likeness.__getitem__, reverse=True):
            if likeness[other] > max(in_place[slot], in_place.get(other, 0)):
                taken = f"be read as {schema.columns[slot].name}" if slot >= 0 else "be passed over"
                raise BadForm(
                    f"has the column {name[:40]!r}, which resembles the schema's {schema.columns[other].name} but by "
                    f"its position would {taken}. Use the schema's names in the header, or list the header's in "
                    "the schema's `aliases`"
                )


def _refuse_doubtful_index(header: list[str], slots: tuple[int, ...], rows: Rows, schema: LogSchema) -> None:
    """Of one field too many, the first is the spare only if it is plainly an index, or the types leave no choice."""
    if slots[0] != PASSED_OVER or (header and not header[0].strip()):
        return
    firsts = [cells[0].strip() for cells in rows]
    if all(re.fullmatch(r"[0-9]{1,19}", cell) for cell in firsts):
        counts_up = all(int(after) == int(before) + 1 for before, after in itertools.pairwise(firsts))
        if counts_up or (header and INDEX_NAME.fullmatch(header[0].strip())):
            return
    columns = [schema.columns[slot] for slot in slots[1:]]
    field, column = max(enumerate(columns), key=lambda each: each[1].is_read)
    if 2 * sum(field < len(cells) and fields.fits(cells[field], column) for cells in rows) > len(rows):
        raise BadForm(
            f"has {len(slots)} fields, where {len(slots) - 1} are expected, and the first ({some(firsts)}) is no "
            f"integer index that counts the lines, so it is unclear which to pass over. {NAME_THEM}, or give the "
            'spare field a column with the role "ignore" in the schema'
        )


def _check_names(header: list[str], slots: list[int], wanted: Wanted) -> list[str]:
    schema = wanted.schema
    uses = collections.Counter(slots)
    for slot, column in enumerate(schema.columns):
        if uses[slot] > 1:
            twins = [name for name, other in zip(header, slots, strict=True) if other == slot]
            raise BadForm(f"has the column {column.name} more than once, as {' and '.join(map(repr, twins))}")
    if absent := [schema.columns[slot].name for slot in wanted.lacking(tuple(slots))]:
        raise BadForm(mismatch(f"lacks the schema's column {some(absent)}", header, schema))
    extra = [name or "(unnamed)" for name, slot in zip(header, slots, strict=True) if slot < 0]
    spared = {slot for slot, column in enumerate(schema.columns) if column.is_read and not uses[slot]}
    spared -= wanted.label_inputs
    for name in extra if spared else ():
        if alike := spared.intersection(resembled(name, schema)):
            raise BadForm(mismatch(f"lacks {schema.columns[min(alike)].name}, and has {name[:40]!r}", header, schema))
    return [f"passing over {some(extra)}"] if extra else []


def mismatch(fault: str, header: list[str], schema: LogSchema) -> str:
    way_out = f"Use `aliases` in your schema, or another --schema{DRAFT_ONE}"
    return f"{fault}. Its header has {some(header)}; the schema has {len(schema.columns)} columns. {way_out}"


def _positional_forms(rows: Rows, wanted: Wanted) -> Iterator[Form]:
    """The ways in which fields may stand, likeliest first. A file may repeat what its folders' names say."""
    firsts = [cells[0] for cells in rows]
    indexed = len(set(firsts)) == len(firsts) and all(firsts)
    labelled = [wanted.slots, tuple(sorted([*wanted.slots, *wanted.in_folders]))]
    unlabelled = [tuple(slot for slot in slots if slot not in wanted.label_inputs) for slots in labelled]
    for slots in dict.fromkeys(filter(None, [*labelled, *unlabelled])):
        yield Form(slots=slots)
        trailing = [len(cells) > len(slots) and not cells[-1] for cells in rows]
        if all(trailing[:2]) and 10 * sum(trailing) >= 9 * len(trailing) - 10:
            yield Form(slots=(*slots, TRAILING), notes=("a delimiter at each line's end",))
        if indexed and len(rows) > (1 if slots in labelled else 2):
            yield Form(slots=(PASSED_OVER, *slots), notes=("passing over an index column",))


def _fit(slots: tuple[int, ...], rows: Rows, schema: LogSchema) -> int:
    """The evidence for a layout: lines of its width, and fields that look right, less those that are wrong."""
    score = sum(len(cells) == len(slots) for cells in rows)
    for cells in rows:
        for slot, cell in zip(slots, cells, strict=False):
            if slot >= 0 and not fields.stays_text(column := schema.columns[slot]):
                try:
                    present = fields.read_value(cell, column, None) is not None
                    score += present and (column.type != "hex" or len(cell) == column.digits)
                except ValueError:
                    score -= 1
    return score


def _refuse_encoded(slots: tuple[int, ...], rows: Rows, schema: LogSchema) -> None:
    """Decimal ids are valid hex too, so only many of them together give an encoded log away."""
    ids = []
    for cells in rows:
        for slot, cell in zip(slots, cells, strict=False):
            if slot >= 0 and schema.columns[slot].type == "hex" and cell.lower() not in ("", *fields.MISSING_WORDS):
                id_ = cell.removesuffix(".0")
                if not re.fullmatch(r"0|-?[1-9]\d*", id_):
                    return
                ids.append((id_, schema.columns[slot].digits))
    if len(ids) >= 10 and any(len(cell) != digits for cell, digits in ids):
        raise BadForm(
            "looks already encoded: its ids are decimal numbers, where the schema expects hex. For "
            'Criteo use --schema criteo-encoded; in a schema of your own, the type "integer"'
        )
