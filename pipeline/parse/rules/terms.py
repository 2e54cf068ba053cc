"""A rule's tree to a *term*: its type, and a function from rows to a value for each.

A part that fails makes its row bad, but only if that row reaches it. So CASE, COALESCE, AND and OR can guard a CAST.
A ValueError has the rest of a sentence about the rule.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from hotset.pipeline.parse import fields
from hotset.pipeline.parse.arrow import from_polars
from hotset.pipeline.parse.faults import BadLine, Faults
from hotset.pipeline.parse.rules import casts, types
from hotset.pipeline.parse.rules.functions import FUNCTIONS, REFUSED, Overload
from hotset.pipeline.parse.rules.syntax import Call, Literal, Name, Node
from hotset.pipeline.parse.rules.temporal import interval
from hotset.pipeline.parse.rules.types import BOOL, FLOAT, INT, NULL, TEXT, dtype_of
from hotset.schemas.logs import LogSchema

_MOST_PARTS = 5000
_EQUALITIES = ("=", "<>", "<=>", "in", "nullif", "= any", "array_contains")
_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


@dataclass(frozen=True)
class Rows:
    """`reached` flags those for which the part at hand counts. `column` is the one that the rule computes."""

    inputs: Mapping[str, pl.Series]
    reached: pl.Series
    faults: Faults
    column: str | None

    def where(self, condition: pl.Series) -> "Rows":
        return replace(self, reached=self.reached & condition)

    def fail(self, is_bad: pl.Series, values: pl.Series, why: str) -> None:
        bad = np.flatnonzero((is_bad & self.reached).to_numpy())
        start = f"{'its sql' if self.column else '`where`'} fails on this row"
        if "{}" not in why:
            self.faults.add(bad, BadLine(f"{start}: {why}", self.column, why))
            return
        spelt = from_polars(values.gather(bad).cast(pl.String).str.head(40))
        self.faults.add_each(bad, spelt, lambda value: BadLine(f"{start}: {why.format(repr(value))}", self.column, why))


@dataclass(frozen=True)
class Term:
    """A constant has its `literal`."""

    type: str
    run: Callable[[Rows], pl.Series]
    literal: Literal | None = None


class Compiler:
    """It notes the slots that a rule reads, and the types of its parts."""

    def __init__(self, schema: LogSchema) -> None:
        self._schema = schema
        self.slots = {column.name: slot for slot, column in enumerate(schema.columns)}
        self.inputs: set[int] = set()
        self.types: set[str] = set()
        self._parts = 0

    def term(self, node: Node) -> Term:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise ValueError(f"has more than {_MOST_PARTS:,} parts, once each BETWEEN and CASE is written out")
        if isinstance(node, Call):
            term = _apply(node.function, list(map(self.term, _with_ids(node))))
        else:
            term = self._column(node.name) if isinstance(node, Name) else _literal(node.value)
        self.types.add(term.type)
        return term

    def _column(self, name: str) -> Term:
        if name not in self.slots:
            slot = self._schema.slot_of_name.get(name.lower())
            hint = "" if slot is None else f". Write {self._schema.columns[slot].name}"
            raise ValueError(f"names the column {name}, which the schema lacks{hint}")
        column = self._schema.columns[self.slots[name]]
        if column.sql or not column.has_value:
            why = "is computed itself. Repeat its sql here" if column.sql else "has no `type`. Give it one"
            raise ValueError(f"uses the column {name}, which {why}")
        self.inputs.add(self.slots[name])
        kind = types.OF_COLUMNS[column.type]
        return Term(types.list_of(kind) if column.is_list else kind, lambda rows: rows.inputs[name])


def _with_ids(call: Call) -> Sequence[Node]:
    """A column's 1.0 is read as the string 1, so the '1.0' that it is compared with must be too."""
    if call.function not in _EQUALITIES or not any(isinstance(node, Name) for node in call.arguments):
        return call.arguments
    return [
        Literal(fields.as_id(node.value)) if isinstance(node, Literal) and isinstance(node.value, str) else node
        for node in call.arguments
    ]


def _literal(value: Any) -> Term:
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise ValueError(f"has the number {str(value)[:40]}, which is too large for a BIGINT")
    kind = {bool: BOOL, int: INT, float: FLOAT, str: TEXT}.get(type(value), NULL)
    return _constant(kind, pl.Series([value], dtype=dtype_of(kind)))


def _constant(kind: str, value: pl.Series) -> Term:
    return Term(kind, lambda rows: value.new_from_index(0, len(rows.reached)), Literal(value.to_list()[0]))


def _apply(function: str, terms: list[Term]) -> Term:
    constant = terms[-1].literal.value if terms and terms[-1].literal else None
    if function in ("cast", "try_cast"):
        for overload in casts.steps(terms[0].type, str(constant), terms[0].literal):
            terms[0] = _bind(replace(overload, fails="") if function == "try_cast" else overload, terms[:1])
        return terms[0]
    if function == "date_part" and terms and terms[0].literal and str(terms[0].literal.value).lower() == "epoch":
        return _apply("epoch", terms[1:])
    if function in ("date", "time", "timestamp", "datetime") and len(terms) == 1:
        return _apply("cast", [*terms, _literal(function)])
    if function == "interval":
        kind, amount = interval(str(constant))
        return _constant(kind, pl.Series([amount], dtype=pl.Int64).cast(dtype_of(kind)))
    if function in ("and", "or"):
        return _logic(function, *(_as_condition(term) for term in terms))
    if function == "case" or (function == "if" and len(terms) == 3):
        return _case(list(map(_as_condition, terms[:-1:2])), _unified([*terms[1:-1:2], terms[-1]], function))
    if function in ("coalesce", "ifnull") and terms:
        return _coalesce(_unified(terms, function))
    if function == "in" and terms[1:]:
        return _among(*_unified(terms, function))
    if function in ("concat", "concat_ws", "||"):
        terms = [_apply("cast", [term, _literal("text")]) for term in terms]
    if function == "not":
        terms = list(map(_as_condition, terms))
    return _bind(_choose(function, terms), terms)


def _as_condition(term: Term) -> Term:
    return _apply("cast", [term, _literal("bool")])


def _distance(term: Term, kind: str) -> int | None:
    """How far a term is from a type that it can take without a CAST. A `!` asks for a constant."""
    if kind.endswith("!") and (term.literal is None or term.type == NULL):
        return None
    kind = kind.removesuffix("!")
    if term.type in (kind, NULL):
        return 0
    if kind in (wider := types.WIDER.get(term.type, ())):
        return 1 + wider.index(kind)
    return 3 if term.type == TEXT and term.literal and kind in casts.READ_FROM_LITERALS else None


def _converted(term: Term, kind: str) -> Term:
    for overload in casts.conversion(term.type, kind.removesuffix("!")):
        term = _bind(overload, [term])
    return term


def _unified(terms: list[Term], function: str) -> list[Term]:
    """All in the nearest type that each can take."""
    kinds = [term.type for term in terms if term.type != NULL] or [INT]
    for kind in dict.fromkeys(kinds):
        if all(_distance(term, kind) is not None for term in terms):
            return [_converted(term, kind) for term in terms]
    raise ValueError(f"mixes {' and '.join(dict.fromkeys(kinds))} in {function.upper()}. CAST can change a type")


def _choose(function: str, terms: list[Term]) -> Overload:
    if reason := REFUSED.get((function, len(terms))):
        raise ValueError(f"has {function.upper()} with {len(terms)} argument{'s' * (len(terms) != 1)}: {reason}")
    if function not in FUNCTIONS:
        raise ValueError(f"has {function.upper()}, which rules do not have. docs/rules.md lists their functions")
    fitting = []
    for overload in FUNCTIONS[function]:
        if len(kinds := overload.types_for(len(terms))) == len(terms):
            distances = list(map(_distance, terms, kinds))
            if None not in distances:
                fitting.append((sum(filter(None, distances)), overload))
    if not fitting:
        given = ", ".join(term.type for term in terms)
        taken = " or ".join(f"({', '.join(each.arguments)})" for each in FUNCTIONS[function][:4])
        raise ValueError(f"gives ({given}) to {function.upper()}, which takes {taken.replace('!', ' constant')}")
    return min(fitting, key=lambda each: each[0])[1]


def _bind(overload: Overload, terms: list[Term]) -> Term:
    """A call on constants is made at once, so that what is wrong with them shows before any work."""
    kinds = overload.types_for(len(terms))
    terms = list(map(_converted, terms, kinds))
    varying = {f"a{n}": term for n, term in enumerate(terms) if not kinds[n].endswith("!")}
    given = [
        pl.col(f"a{n}") if f"a{n}" in varying else term.literal and term.literal.value for n, term in enumerate(terms)
    ]
    try:
        expression = overload.compute(*given).cast(dtype_of(overload.result))
        nulls = {name: pl.Series([None], dtype=dtype_of(term.type)) for name, term in varying.items()}
        value = pl.DataFrame(nulls).select(expression).to_series()
    except _FAILURES as error:
        raise ValueError(f"cannot be run: {' '.join(str(error).partition(chr(10) * 2)[0].split())[:300]}") from None
    if not varying:
        return _constant(overload.result, value)

    def run(rows: Rows) -> pl.Series:
        arguments = {}
        for name, term in varying.items():
            arguments[name] = term.run(rows)
        result = pl.DataFrame(arguments).select(expression).to_series()
        if overload.fails and result.has_nulls():
            is_bad = functools.reduce(
                pl.Series.__and__, map(pl.Series.is_not_null, arguments.values()), result.is_null()
            )
            rows.fail(is_bad, next(iter(arguments.values())), overload.fails)
        return result

    if not all(term.literal for term in terms):
        return Term(overload.result, run)
    rows = Rows({}, pl.Series([True]), Faults(1), None)
    value = run(rows)
    if rows.faults:
        raise ValueError(f"cannot be run: {rows.faults.causes[0].cause.partition(': ')[2]}")
    return _constant(overload.result, value)


def _logic(function: str, left: Term, right: Term) -> Term:
    def run(rows: Rows) -> pl.Series:
        first = left.run(rows)
        second = right.run(rows.where(first.ne_missing(function == "or")))
        return first | second if function == "or" else first & second

    return Term(BOOL, run)


def _case(conditions: list[Term], results: list[Term]) -> Term:
    def run(rows: Rows) -> pl.Series:
        branches = []
        for condition, result in zip(conditions, results, strict=False):
            holds = condition.run(rows).fill_null(False)
            branches.append((holds, result.run(rows.where(holds))))
            rows = rows.where(~holds)
        found = results[-1].run(rows)
        for holds, values in reversed(branches):
            found = values.zip_with(holds, found)
        return found

    return Term(results[0].type, run)


def _coalesce(terms: list[Term]) -> Term:
    def run(rows: Rows) -> pl.Series:
        found = terms[0].run(rows)
        for term in terms[1:]:
            found = found.zip_with(found.is_not_null(), term.run(rows.where(found.is_null())))
        return found

    return Term(terms[0].type, run)


def _among(subject: Term, *options: Term) -> Term:
    """Without a match it is NULL if any option is."""
    constants = pl.Series([option.literal.value for option in options if option.literal], dtype=dtype_of(subject.type))

    def run(rows: Rows) -> pl.Series:
        values = subject.run(rows)
        found = values.is_in(constants.drop_nulls().implode())
        if constants.has_nulls():
            found = found.set(~found, None)
        for option in options:
            if not option.literal:
                found |= values == option.run(rows)
        return found

    return Term(BOOL, run)
