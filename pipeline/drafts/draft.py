"""From a log's first rows to the text of a schema that a run can use as it stands, if it has a label."""

import collections
import contextlib
import re
from dataclasses import replace
from typing import Any

from hotset.pipeline.drafts import shapes
from hotset.pipeline.drafts.columns import Guess, guess_column
from hotset.pipeline.drafts.labels import find_label
from hotset.pipeline.drafts.peek import Column, Peek
from hotset.pipeline.logs import head
from hotset.pipeline.logs.form import BadForm, some
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas.errors import InputError, SettingsError, printable
from hotset.schemas.logs import LogColumn, LogSchema
from hotset.schemas.writing import Comments, schema_text

_RECBOLE_NAME = re.compile(r"(.+):((?:token|float)(?:_seq)?)")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_HIVE_NULL = "\\N"
_REMARKS = {
    "quoted": "some quotes do not enclose a field, so all are read as plain characters",
    "delimiter": "it splits these rows most evenly",
    "header": "a guess from the first line, which a run could not make by itself",
    "escape": "a backslash stands before the quotes within fields",
    "multiline": "some quoted fields hold line breaks",
    "missing": "Hive's spelling of a missing value",
}


def draft(log: Peek, label: str | None) -> str:
    columns = _nameable(log.columns)
    names = _safe_names([column.name for column in columns])
    guesses = [_guess(column, name, log) for column, name in zip(columns, names, strict=True)]
    cells = {name: column.cells for column, name in zip(columns, names, strict=True)}
    labelling = find_label(guesses, cells, None if label is None else _asked(label, guesses, log))
    guesses = _sharing_tables(_with_a_table(labelling.guesses, log))
    try:
        schema = _declared(LogSchema(tuple(guess.column for guess in guesses), **_form_keys(log)), log)
    except ValueError as error:
        raise InputError(f"No schema can hold {log.source}: {error}.") from error
    comments = Comments(
        above=_opening(log, left_out=[column.name for column in log.columns if column not in columns]),
        keys=_REMARKS,
        columns={guess.column.name: guess.why for guess in guesses},
        below=labelling.advice,
    )
    return schema_text(schema, comments)


def _opening(log: Peek, left_out: list[str]) -> list[str]:
    lines = [
        f"A draft from the first {log.rows:,} rows of {log.source} ({log.form}).",
        "Each line is a guess, with its reason. Read and edit them: a run follows the schema, and infers nothing.",
    ]
    if log.fields and not log.fields.header:
        lines.append("The log has no header, so its columns go by their order. Rename them as you like.")
    if log.fields and log.fields.uneven_rows:
        lines.append(
            f"{log.fields.uneven_rows:,} more rows have another number of fields, or a quote that does not close. A "
            "run stops at those, unless --pad-short-rows or --on-bad-row skip applies."
        )
    if left_out:
        lines.append(f"Left out, as their names are empty, repeated or unreadable: {some(list(map(repr, left_out)))}.")
    texts = (text for column in log.columns for text in (column.name, *column.cells) if isinstance(text, str))
    if any(map(_NOT_UTF8.search, texts)):
        lines.append("NOT UTF-8, and nothing guesses an encoding. Set it, and then give the columns it spoils a role:")
        lines.append('encoding = "cp1252"  # for example, as spreadsheets on Windows write in Western Europe')
    return lines


def _nameable(columns: list[Column]) -> list[Column]:
    """A run finds columns by their names, whatever their case, and passes over those that the schema lacks."""
    keys = [column.name.strip(" \xa0#").lower() for column in columns]
    uses = collections.Counter(keys)
    return [c for c, key in zip(columns, keys, strict=True) if key and uses[key] == 1 and shapes.is_text(c.name)]


def _safe_names(originals: list[str]) -> list[str]:
    taken = {name.lower() for name in originals}
    names = []
    for original in originals:
        name = original
        if not _is_safe(name):
            recbole = _RECBOLE_NAME.fullmatch(name)
            stem = re.sub(r"\W+", "_", recbole[1] if recbole else name).strip("_")[:30] or "column"
            options = (stem, *(f"{stem}_{n}" for n in range(1, len(taken) + 2)))
            name = next(option for option in options if option.lower() not in taken and _is_safe(option))
            taken.add(name.lower())
        names.append(name)
    return names


def _is_safe(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return LogColumn(name, "keep").name == printable(name)
    return False


def _guess(column: Column, name: str, log: Peek) -> Guess:
    recbole = _RECBOLE_NAME.fullmatch(column.name)
    delimiter = log.fields.dialect.delimiter if log.fields else ""
    guess = guess_column(name, recbole[2] if recbole else "", column.cells, delimiter)
    aliases = () if name == column.name else (column.name,)
    return Guess(replace(guess.column, aliases=aliases), "from the folders' names; " * column.in_folders + guess.why)


def _asked(label: str, guesses: list[Guess], log: Peek) -> str:
    for guess in guesses:
        if label.lower() in (name.lower() for name in (guess.column.name, *guess.column.aliases)):
            return guess.column.name
    names = [guess.column.name for guess in guesses]
    raise SettingsError(f"--label {label} is no column of {log.source}, which has {some(names)}.")


def _with_a_table(guesses: list[Guess], log: Peek) -> list[Guess]:
    """A schema needs a categorical column."""
    if any(guess.column.role == "categorical" for guess in guesses):
        return guesses
    others = [guess for guess in guesses if guess.column.role in ("keep", "dense")]
    if not others:
        raise InputError(f"{log.source} has no column that could be categorical, and a schema needs one.")
    chosen = min(others, key=lambda guess: (guess.column.type == "timestamp", guess.column.role == "dense"))
    column = LogColumn(chosen.column.name, "categorical", "string", aliases=chosen.column.aliases)
    forced = Guess(column, "no column looks categorical, and a schema needs one: choose a better one if you can")
    return [forced if guess is chosen else guess for guess in guesses]


def _sharing_tables(guesses: list[Guess]) -> list[Guess]:
    """A list such as item_history holds the ids of the column item."""
    singles = [guess.column for guess in guesses if guess.column.role == "categorical" and not guess.column.is_list]

    def shared(guess: Guess) -> Guess:
        own = guess.column
        for single in singles if own.is_list else ():
            words = set(shapes.words_of(single.name)) - {"id"}
            alike = (single.type, single.digits) == (own.type, own.digits)
            if words and alike and words <= {form for w in shapes.words_of(own.name) for form in (w, w.rstrip("s"))}:
                return Guess(replace(own, table=single.name), f"named like {single.name}, so in its table; {guess.why}")
        return guess

    return list(map(shared, guesses))


def _form_keys(log: Peek) -> dict[str, Any]:
    if log.fields is None:
        return {}
    dialect = log.fields.dialect
    is_hive = any(_HIVE_NULL in row for row in log.fields.rows)
    return {
        "quoted": dialect.quoted,
        "escape": dialect.escape,
        "multiline": log.fields.multiline,
        "missing": (_HIVE_NULL,) if is_hive else (),
    }


def _declared(schema: LogSchema, log: Peek) -> LogSchema:
    """With as few of `delimiter` and `header` as a run needs, to read the log as the draft did."""
    if log.fields is None:
        return schema
    delimiter = log.fields.dialect.delimiter
    header = log.fields.header is not None
    declared = replace(schema, delimiter=delimiter, header=header)
    for option in (schema, replace(schema, delimiter=delimiter), replace(schema, header=header)):
        with contextlib.suppress(BadForm):
            form = head.detect_text(log.head[: head.HEAD_BYTES], Wanted(option, log.source))
            if form and (form.delimiter, bool(form.header)) == (delimiter, header):
                return option
    return declared
