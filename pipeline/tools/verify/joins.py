"""The side tables that a dataset keeps, against its schema."""

from functools import partial

from hotset.pipeline.parse.sides import sides_of
from hotset.pipeline.tools.verify.audit import Audit
from hotset.schemas.logs import LogSchema
from hotset.schemas.shards import read_checked


def check_joins(audit: Audit, schema: LogSchema) -> None:
    audit.attempt(sides_of, schema, audit.dataset, audit.manifest.joins)
    audit.runner.map("joins", partial(_check_part, audit), range(len(audit.manifest.joins)))


def _check_part(audit: Audit, number: int) -> None:
    audit.attempt(read_checked, audit.dataset, audit.manifest.joins[number])
