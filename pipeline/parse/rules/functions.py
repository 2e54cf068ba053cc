"""Every operator and function that a rule may use. Each gives what DuckDB gives, and a test holds it to that.

Where Polars SQL agrees, its function is named. Where it does not, or may fail for one row, it is spelt out.
"""

import polars as pl

from hotset.pipeline.parse.rules import arrays, numbers, strings, temporal, types
from hotset.pipeline.parse.rules.overloads import FUNCTIONS, Overload, define

__all__ = ["FUNCTIONS", "REFUSED", "Overload"]

REFUSED = {
    ("log", 2): "databases disagree on which is the base. Write LN(x) / LN(base)",
    ("array_unique", 1): "some databases give the distinct entries, and others their number",
}
"""By name and number of arguments."""

_COMPARISONS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "<=>": "eq_missing"}


def _greatest(*values: pl.Expr) -> pl.Expr:
    """A NaN is above every number here too, where Polars would pass over it."""
    return pl.concat_list(values).list.drop_nulls().list.sort().list.last()


def _define_comparisons() -> None:
    for kind in types.SINGLE:
        for name, method in _COMPARISONS.items():
            define(name, f"{kind} {kind} -> BOOLEAN", getattr(pl.Expr, method))
        define("nullif", f"{kind} {kind} -> {kind}", lambda a, b: pl.when(a.ne_missing(b)).then(a))
        define("greatest", f"{kind} ... -> {kind}", _greatest if kind == types.FLOAT else pl.max_horizontal)
        define("least", f"{kind} ... -> {kind}", pl.min_horizontal)
    for kind in (*types.SINGLE, types.list_of(types.INT), types.list_of(types.TEXT)):
        define("is null", f"{kind} -> BOOLEAN", pl.Expr.is_null)
    define("not", "BOOLEAN -> BOOLEAN", pl.Expr.not_)


_define_comparisons()
for subject in (numbers, strings, arrays, temporal):
    subject.define_all()
