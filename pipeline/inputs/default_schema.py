"""Whoever forgot `--schema` is not helped by hearing which of Criteo's columns their log lacks."""

import functools
import re

from hotset.pipeline.inputs.dialect import BadForm
from hotset.pipeline.inputs.headers import Rows
from hotset.pipeline.parse.form import DRAFT_ONE, some
from hotset.pipeline.parse.names import slots_by_name
from hotset.schemas.logs import LogSchema

_LIKE_CRITEO = re.compile(r'[\s"]*(-?[0-9a-fA-F]*([.,]\d*)?|\D{2,4})[\s"]*')
"""A number, a hex id or a word for missing."""


def refuse_strangers(header: list[str], rows: Rows, schema: LogSchema) -> None:
    """Only what is nothing like Criteo is refused here. A damaged log of Criteo's needs its line and column named."""
    expected = len(schema.columns)
    if schema != _default() or 4 * sum(slot >= 0 for slot in slots_by_name(header, schema)) > expected:
        return
    header_fits = not header or abs(len(header) - expected) <= 2
    if header_fits and (not rows or any(_may_be_criteo(fields, expected) for fields in rows)):
        return
    fields = max(len(cells) for cells in [header, *rows])
    names = f" ({some(header)})" if header else ""
    way_out = "Use --schema avazu" if "banner_pos" in header else f"Give it a --schema of its own{DRAFT_ONE}"
    raise BadForm(f"has {fields:,} column{'s' * (fields != 1)}{names}, and does not fit the default schema. {way_out}")


def _may_be_criteo(fields: list[str], expected: int) -> bool:
    fitting = sum(bool(_LIKE_CRITEO.fullmatch(cell[:40])) for cell in fields)
    return 3 * len(fields) >= expected and 4 * fitting > 3 * len(fields)


@functools.cache
def _default() -> LogSchema:
    return LogSchema.load("criteo")
