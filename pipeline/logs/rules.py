"""Rules: a schema's `sql` and `where`, checked before any work and then run by Polars.

A rule must give each row the same result in any company, at any time and on any machine. Only then is a dataset the
same for any workers, and only then can `apply` and a live request repeat it.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from hotset.pipeline.logs.halving import FAILURES, first_sentence
from hotset.schemas.errors import SettingsError
from hotset.schemas.logs import LogColumn, LogSchema

MAX_NESTING = 12
MAX_OPERATORS = 200
"""Polars takes minutes to plan a sum of a thousand terms, and twice as long for each NULLIF within another."""

_TOKEN = re.compile(r"""\w*'(?:[^']|'')*'|"(?:[^"]|"")*"|--|/\*|\d*\.\d+\w*|\w+|\S""")
_OPERATOR = re.compile(r"[-+*/%|&^<>=~:]|and|or|not|when|is|in|like|between", re.IGNORECASE)
_QUERIES = ("select", "from", "with", "values", "table")
_OTHER_ROWS = ("over", "unnest", "columns")
_CLOCK = re.compile(r"now|today|current_(date|time|timestamp)|local(time|timestamp)")
_BARE_FUNCTION = re.compile(r"user|session_user|current_\w+|local(time|timestamp)", re.IGNORECASE)
_DTYPES: dict[str | None, pl.DataType] = {
    None: pl.Int64(),
    "integer": pl.Int64(),
    "float": pl.Float64(),
    "string": pl.String(),
    "hex": pl.String(),
    "timestamp": pl.Datetime("us"),  # in UTC, but Polars would not compare a time with a zone to a TIMESTAMP literal
}


@dataclass(frozen=True)
class Rule:
    """`slot` is that of the column that it computes, or None for the filter. `inputs` are those that it reads."""

    slot: int | None
    sql: str
    inputs: frozenset[int]


@dataclass(frozen=True)
class Rules:
    """`label_inputs` are the slots that only the label needs: a log without them is unlabelled."""

    where: Rule | None
    columns: tuple[Rule, ...]
    label_inputs: frozenset[int]

    @property
    def inputs(self) -> frozenset[int]:
        return _inputs_of([*self.columns, *filter(None, [self.where])])


@functools.lru_cache(maxsize=8)
def rules_of(schema: LogSchema) -> Rules:
    """A rule that is at fault is a SettingsError that names its column."""
    where = _check(schema, None, schema.where) if schema.where else None
    computed = tuple(_check(schema, slot, column.sql) for slot, column in enumerate(schema.columns) if column.sql)
    roles = {rule: schema.columns[rule.slot or 0].role for rule in computed}
    of_label = _inputs_of(rule for rule in computed if roles[rule] == "label")
    of_features = _inputs_of(rule for rule in computed if roles[rule] in ("dense", "categorical"))
    label_inputs = {slot for slot in schema.slots("label") if not schema.columns[slot].sql}
    label_inputs |= {slot for slot in of_label - of_features if schema.columns[slot].role == "ignore"}
    return Rules(where, computed, frozenset(label_inputs))


def dtype_of(column: LogColumn) -> pl.DataType:
    """As a rule sees it."""
    return pl.List(_DTYPES[column.type]) if column.is_list else _DTYPES[column.type]


def run(rules: Iterable[Rule], frame: pl.DataFrame) -> list[pl.Series]:
    """A result for each rule, and in it a value for each row."""
    return _query([rule.sql for rule in rules], frame).collect(engine="in-memory").get_columns()


def _query(rules: list[str], frame: pl.DataFrame) -> pl.LazyFrame:
    results = ", ".join(f'({sql}) AS "result {number}"' for number, sql in enumerate(rules))
    return frame.lazy().sql(f"SELECT {results} FROM self")


def _inputs_of(rules: Iterable[Rule]) -> frozenset[int]:
    return frozenset(slot for rule in rules for slot in rule.inputs)


def _check(schema: LogSchema, slot: int | None, sql: str) -> Rule:
    column = None if slot is None else schema.columns[slot]
    names = {column.name for column in schema.columns}
    sql = _TOKEN.sub(lambda token: _as_meant(token[0], names), sql)
    tokens = _TOKEN.findall(sql)
    words = {token.strip('"').replace('""', '"') for token in tokens}
    named = {c.name: n for n, c in enumerate(schema.columns) if c.name in words and c.is_read}
    dtypes = {name: dtype_of(schema.columns[n]) for name, n in named.items()}
    try:
        _check_tokens(tokens, dtypes)
        _check_result(_try(sql, dtypes), column)
    except (ValueError, *FAILURES) as error:
        cause = str(error) if type(error) is ValueError else _explain(error, schema)
        what = f"The sql of the column {column.name}" if column else "The schema's `where`"
        raise SettingsError(f"{what} {cause}.") from None
    # `hour` may be a column's name, or a word of EXTRACT(hour FROM time).
    inputs = (n for name, n in named.items() if not _plans(sql, {k: v for k, v in dtypes.items() if k != name}))
    return Rule(slot, sql, frozenset(inputs))


def _as_meant(token: str, names: set[str]) -> str:
    """SQL takes a bare `user` for a function, and 1.0 for a decimal, by which 1.0 / 3000000 would be 0."""
    if token in names and _BARE_FUNCTION.fullmatch(token):
        return f'"{token}"'
    return f"{token}e0" if re.fullmatch(r"\d*\.\d+", token) else token


def _check_tokens(tokens: list[str], dtypes: Mapping[str, pl.DataType]) -> None:
    """This comes before Polars sees the rule, since merely to plan a subquery is to open the files that it names."""
    depths = list(itertools.accumulate((token in "([") - (token in ")]") for token in tokens))
    if min(depths) < 0 or depths[-1]:
        raise ValueError("does not parse: its brackets do not match")
    cases = itertools.accumulate((token.lower() == "case") - (token.lower() == "end") for token in tokens)
    if max(depths) + max(cases) > MAX_NESTING:
        raise ValueError(f"is nested more deeply than the limit of {MAX_NESTING}")
    operators = (_OPERATOR.fullmatch(token) and before != "," for before, token in itertools.pairwise(tokens))
    if sum(map(bool, operators)) > MAX_OPERATORS:
        raise ValueError(f"has more operators than the limit of {MAX_OPERATORS}. IN takes a list of any length")
    for before, token, after in zip(["(", *tokens], tokens, [*tokens[1:], ""], strict=False):
        word = token.lower()
        if token in ("--", "/*", ";", "$", "`", "'", '"') or re.match(r"\w+'.*\\", token, re.DOTALL):
            raise ValueError(f"does not parse: it must be one expression, with no comment or stray {token[:20]}")
        if word == "select" or (before == "(" and word in _QUERIES and token not in dtypes):
            raise ValueError("has a subquery, which reaches outside its row")
        if token in dtypes and after != "(":
            continue
        if _CLOCK.fullmatch(word):
            raise ValueError(f"reads the clock with {token}, so it could not be repeated")
        if word in _OTHER_ROWS or (after == "(" and not _is_row_separable(token)):
            raise ValueError(f"reaches outside its row with {token}: it can have no aggregate, window or chance")


def _is_row_separable(function: str) -> bool:
    """Asked of each function alone, since `sql_expr` cannot parse a whole rule with IN or a division."""
    for arguments in ("", "x", "x, 1", "x, y"):
        with contextlib.suppress(*FAILURES):
            if not pl.sql_expr(f"{function}({arguments})").meta.is_row_separable():
                return False
    return True


def _try(sql: str, dtypes: Mapping[str, pl.DataType]) -> pl.DataType:
    """The type of the result. A row of nulls shows the faults that any row would meet, such as a bad regex."""
    frame = pl.DataFrame(schema={**dtypes, "": pl.Boolean})
    query = _query([sql], frame)
    if query.collect().shape != (0, 1):
        raise ValueError("reaches outside its row: it does not give one value for each")
    with contextlib.suppress(pl.exceptions.InvalidOperationError):  # a cast may fail for nulls alone
        _query([sql], frame.clear(1)).collect()
    return query.collect().dtypes[0]


def _plans(sql: str, dtypes: Mapping[str, pl.DataType]) -> bool:
    try:
        _try(sql, dtypes)
    except FAILURES:
        return False
    return True


def _check_result(dtype: pl.DataType, column: LogColumn | None) -> None:
    if column is None:
        if dtype != pl.Boolean:
            raise ValueError(f"gives {dtype}, and must give true or false")
        return
    given = dtype
    if column.is_list and isinstance(dtype, pl.List):
        dtype = dtype.inner  # type: ignore[assignment]
    elif column.is_list and not (column.separator and dtype == pl.String):
        raise ValueError(f"gives {dtype}, and the column is a list")
    is_number = dtype.is_numeric() or dtype == pl.Boolean
    if column.type in ("string", "hex"):
        fits = dtype == pl.String
    elif column.type == "timestamp":
        fits = dtype.is_numeric() or isinstance(dtype, pl.Datetime | pl.Date | pl.String)
    else:
        fits = is_number or (column.is_list and dtype == pl.String)
    if not fits:
        wanted = f"is of the type {column.type}" if column.type else "needs true or false, or 1 or 0"
        raise ValueError(f"gives {given}, and the column {wanted}. CAST can change a type")


def _explain(error: BaseException, schema: LogSchema) -> str:
    unknown = re.search(r'(?:find column|not found:) "?([^"\n;]+)', str(error))
    if not isinstance(error, pl.exceptions.ColumnNotFoundError) or not unknown:
        return f"cannot be run: {first_sentence(error)}"
    name = unknown[1]
    for column in schema.columns:
        if column.name == name:
            why = "is computed itself. Repeat its sql here" if column.sql else "has no `type`. Give it one"
            return f"uses the column {name}, which {why}"
    alike = [c.name for c in schema.columns if name.lower() in map(str.lower, (c.name, *c.aliases))]
    return f"names the column {name}, which the schema lacks" + (f". Write {alike[0]}" if alike else "")
