"""The types of a rule's values, under their names in SQL, and how Polars holds them."""

import polars as pl

NULL = "NULL"
BOOL = "BOOLEAN"
INT = "BIGINT"
FLOAT = "DOUBLE"
TEXT = "VARCHAR"
DATE = "DATE"
CLOCK = "TIME"
LOCAL = "TIMESTAMP"
"""What a clock on a wall shows. Where it meets an INSTANT, the wall is in UTC."""
INSTANT = "TIMESTAMPTZ"
SPAN = "INTERVAL"
MONTHS = "INTERVAL_OF_MONTHS"

WIDER = {BOOL: (INT, FLOAT), INT: (FLOAT,), DATE: (LOCAL, INSTANT), LOCAL: (INSTANT,)}
"""What a value becomes without a CAST, nearest first."""

OF_COLUMNS = {None: INT, "integer": INT, "float": FLOAT, "string": TEXT, "hex": TEXT, "timestamp": INSTANT}

_DTYPES: dict[str, pl.DataType] = {
    NULL: pl.Null(),
    BOOL: pl.Boolean(),
    INT: pl.Int64(),
    FLOAT: pl.Float64(),
    TEXT: pl.String(),
    DATE: pl.Date(),
    CLOCK: pl.Time(),
    LOCAL: pl.Datetime("us"),
    INSTANT: pl.Datetime("us"),
    SPAN: pl.Duration("us"),
    MONTHS: pl.Int64(),
}
SINGLE = tuple(_DTYPES)[1:-1]

BY_NAME = {
    name: kind
    for kind, names in {
        BOOL: "boolean,bool",
        INT: "bigint,int8,long,int64,hugeint",
        FLOAT: "double,double precision,float,float4,float8,real",
        TEXT: "varchar,text,string,char,character,character varying",
        DATE: "date",
        CLOCK: "time",
        LOCAL: "timestamp,datetime,timestamp without time zone",
        INSTANT: "timestamptz,timestamp with time zone",
    }.items()
    for name in names.split(",")
}
NARROW_INTEGERS = {
    name: bounds
    for bounds, names in {
        (-(2**31), 2**31 - 1): "integer,int,int4",
        (-(2**15), 2**15 - 1): "smallint,int2",
        (-(2**7), 2**7 - 1): "tinyint",
        (0, 2**63 - 1): "ubigint",
        (0, 2**32 - 1): "uinteger",
        (0, 2**16 - 1): "usmallint",
        (0, 2**8 - 1): "utinyint",
    }.items()
    for name in names.split(",")
}
"""A CAST to one of these checks its range, and then gives a BIGINT."""


def list_of(kind: str) -> str:
    return f"{kind}[]"


def dtype_of(kind: str) -> pl.DataType:
    return pl.List(_DTYPES[kind[:-2]]) if kind.endswith("[]") else _DTYPES[kind]
