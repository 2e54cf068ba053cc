"""A log's form: which of its fields is which of the schema's columns.

It is found once for each file, from the header and the first lines. Where those allow two readings the file is
refused. Types come from the schema and are never inferred.
"""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hotset.pipeline.logs import names, plain
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas.logs import MAX_COLUMNS, LogSchema

PASSED_OVER = -1
"""The slot of a field that is not in the schema, and may hold anything."""
TRAILING = -2
"""The slot of a field that is not in the schema, and must be empty."""

INDEX_NAME = re.compile(r"|(row[ _]?)?(id|idx|index|num(ber)?)|row|unnamed: 0", re.IGNORECASE)
NAME_THEM = "Put a header with the schema's names on the first line"
FROM_FOLDERS = "from the folders' names"
DRAFT_ONE = ", which `hotset schema INPUT` can draft"

SplitLines = Sequence[list[str]]


class BadForm(Exception):
    """The rest of a sentence that starts with the file's name."""


@dataclass(frozen=True, kw_only=True)
class Form:
    """`slots` has each field's place in the schema. The data starts after `start` bytes and `lines` lines.

    `constants` has the slot and the value of each column that stands only in the names of the file's folders.
    Only JSON Lines has `json_lists`: the keys that hold arrays. Its first lines lack the `unmet` slots.
    """

    slots: tuple[int, ...]
    notes: tuple[str, ...]
    delimiter: str = ""
    encoding: str = "utf-8"
    bare_returns: bool = False
    header: tuple[str, ...] = ()
    start: int = 0
    lines: int = 0
    line_bytes: int = 0
    labelled: bool = False
    multiline: bool = False
    constants: tuple[tuple[int, str], ...] = ()
    json_lists: tuple[str, ...] | None = None
    unmet: tuple[int, ...] = ()

    @property
    def is_json(self) -> bool:
        return self.json_lists is not None


def check_width(fields: int) -> None:
    if fields > MAX_COLUMNS:
        raise BadForm(f"has {fields:,} columns, and the limit is {MAX_COLUMNS:,}")


def match_columns(header: list[str], split_lines: SplitLines, wanted: Wanted, neighbour: Form | None = None) -> Form:
    """Find the schema's columns by their names where the header has any, and by position otherwise."""
    schema = wanted.schema
    slots = slots_by_name(header, schema)
    if any(slot >= 0 and schema.columns[slot].type for slot in slots) or (header and {*wanted.slots} <= {*slots}):
        form = Form(slots=tuple(slots), notes=("named columns", *_check_names(header, slots, wanted)))
    else:
        form = _match_positions(header, split_lines, wanted, neighbour)
    _refuse_encoded(form.slots, split_lines, schema)
    form = replace(form, labelled=wanted.has_labels(form.slots), constants=wanted.constants(form.slots))
    in_folders = some([schema.columns[slot].name for slot, _ in form.constants])
    traits = {
        f"{in_folders} {FROM_FOLDERS}": in_folders,
        "no labels": wanted.label_inputs and not form.labelled,
    }
    return replace(form, notes=(*form.notes, *(note for note, holds in traits.items() if holds)))


def _match_positions(header: list[str], split_lines: SplitLines, wanted: Wanted, neighbour: Form | None) -> Form:
    """Weighing the positions is slow, so it is not done where the lines plainly fit those of the `neighbour`."""
    schema = wanted.schema
    options = [form for form in _positional_forms(split_lines, wanted) if len(header) in (0, len(form.slots))]
    if not options:
        raise BadForm(mismatch(f"has {len(header)} columns, not named as in the schema", header, schema))
    if neighbour and _plainly_fit(neighbour.slots, split_lines, schema):
        options = [option for option in options if option.slots == neighbour.slots] or options
    form = max(options, key=lambda option: _fit(option.slots, split_lines, schema)) if options[1:] else options[0]
    named = slots_by_name(header, schema)
    if any(by_name >= 0 and by_name != slot for by_name, slot in zip(named, form.slots, strict=False)):
        raise BadForm(mismatch("has its label elsewhere than the schema, and other names", header, schema))
    _refuse_misplaced_names(header, form.slots, schema)
    _refuse_doubtful_index(header, form.slots, split_lines, schema)
    return replace(form, notes=("columns by position" if header else "no header", *form.notes))


def slots_by_name(cells: list[str], schema: LogSchema) -> list[int]:
    known = schema.slot_of_name
    return [known.get(cell.strip(" \xa0#").lower(), known.get(cell.lower(), PASSED_OVER)) for cell in cells]


def _refuse_misplaced_names(header: list[str], slots: tuple[int, ...], schema: LogSchema) -> None:
    """Unknown names are taken in order, unless one is more like a column that the order gives to another."""
    likenesses = names.likenesses(tuple(header), schema)
    in_place = {slot: likeness.get(slot, 0) for slot, likeness in zip(slots, likenesses, strict=False)}
    for name, slot, likeness in zip(header, slots, likenesses, strict=False):
        for other in sorted(likeness, key=likeness.__getitem__, reverse=True):
            if likeness[other] > max(in_place[slot], in_place.get(other, 0)):
                taken = f"be read as {schema.columns[slot].name}" if slot >= 0 else "be passed over"
                raise BadForm(
                    f"has the column {name[:40]!r}, which resembles the schema's {schema.columns[other].name} but by "
                    f"its position would {taken}. Use the schema's names in the header, or list the header's in "
                    "the schema's `aliases`"
                )


def _refuse_doubtful_index(
    header: list[str], slots: tuple[int, ...], split_lines: SplitLines, schema: LogSchema
) -> None:
    """Of one field too many, the first is the spare only if it is plainly an index, or the types leave no choice."""
    if slots[0] != PASSED_OVER or (header and not header[0].strip()):
        return
    firsts = [fields[0].strip() for fields in split_lines]
    if all(re.fullmatch(r"[0-9]{1,19}", cell) for cell in firsts):
        counts_up = all(int(after) == int(before) + 1 for before, after in itertools.pairwise(firsts))
        if counts_up or (header and INDEX_NAME.fullmatch(header[0].strip())):
            return
    columns = [schema.columns[slot] for slot in slots[1:]]
    field, column = max(enumerate(columns), key=lambda each: each[1].is_read)
    if 2 * sum(field < len(fields) and plain.fits(fields[field], column) for fields in split_lines) > len(split_lines):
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
    return [f"passing over {some(extra)}"] if extra else []


def mismatch(fault: str, header: list[str], schema: LogSchema) -> str:
    way_out = f"Use `aliases` in your schema, or another --schema{DRAFT_ONE}"
    return f"{fault}. Its header has {some(header)}; the schema has {len(schema.columns)} columns. {way_out}"


def some(cells: list[str]) -> str:
    more = f" and {len(cells) - 5} more" if len(cells) > 5 else ""
    return ", ".join(cell[:40] for cell in cells[:5]) + more


def _positional_forms(split_lines: SplitLines, wanted: Wanted) -> Iterator[Form]:
    """The ways in which fields may stand, likeliest first. A file may repeat what its folders' names say."""
    firsts = [fields[0] for fields in split_lines]
    indexed = len(set(firsts)) == len(firsts) and all(firsts)
    labelled = [wanted.slots, tuple(sorted([*wanted.slots, *wanted.in_folders]))]
    unlabelled = [tuple(slot for slot in slots if slot not in wanted.label_inputs) for slots in labelled]
    for slots in dict.fromkeys(filter(None, [*labelled, *unlabelled])):
        yield Form(slots=slots, notes=())
        trailing = [len(fields) > len(slots) and not fields[-1] for fields in split_lines]
        if all(trailing[:2]) and 10 * sum(trailing) >= 9 * len(trailing) - 10:
            yield Form(slots=(*slots, TRAILING), notes=("a delimiter at each line's end",))
        if indexed and len(split_lines) > (1 if slots in labelled else 2):
            yield Form(slots=(PASSED_OVER, *slots), notes=("passing over an index column",))


def _plainly_fit(slots: tuple[int, ...], split_lines: SplitLines, schema: LogSchema) -> bool:
    """Layouts of one width differ in where the label is, or in a last field that must be empty."""
    if schema.features:
        return False
    allowed = dict.fromkeys(schema.slots("label"), ("0", "1")) | {TRAILING: ("",)}
    telling = [(field, allowed[slot]) for field, slot in enumerate(slots) if slot in allowed]
    if any(len(fields) != len(slots) for fields in split_lines):
        return False
    return all(fields[field] in cells for field, cells in telling for fields in split_lines)


def _fit(slots: tuple[int, ...], split_lines: SplitLines, schema: LogSchema) -> int:
    """The evidence for a layout: lines of its width, and fields that look right, less those that are wrong."""
    score = sum(len(fields) == len(slots) for fields in split_lines)
    for fields in split_lines:
        for slot, cell in zip(slots, fields, strict=False):
            if slot >= 0 and not plain.stays_text(column := schema.columns[slot]):
                try:
                    present = plain.read_value(cell, column) is not None
                    score += present and (column.type != "hex" or len(cell) == column.digits)
                except plain.BadLine:
                    score -= 1
    return score


def _refuse_encoded(slots: tuple[int, ...], split_lines: SplitLines, schema: LogSchema) -> None:
    """Decimal ids are valid hex too, so only many of them together give an encoded log away."""
    ids = []
    for fields in split_lines:
        for slot, cell in zip(slots, fields, strict=False):
            if slot >= 0 and schema.columns[slot].type == "hex" and cell.lower() not in ("", *plain.MISSING_WORDS):
                id_ = cell.removesuffix(".0")
                if not re.fullmatch(r"0|-?[1-9]\d*", id_):
                    return
                ids.append((id_, schema.columns[slot].digits))
    if len(ids) >= 10 and any(len(cell) != digits for cell, digits in ids):
        raise BadForm(
            "looks already encoded: its ids are decimal numbers, where the schema expects hex. For "
            'Criteo use --schema criteo-encoded; in a schema of your own, the type "integer"'
        )
