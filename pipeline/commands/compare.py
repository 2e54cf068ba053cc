"""`hotset report --against`: what changed from one dataset to another. Values are matched, so ids need not agree."""

import tempfile

import numpy as np

from hotset.pipeline.commands.finished import FinishedDataset, open_finished
from hotset.pipeline.options import CompareOptions, taking
from hotset.pipeline.report.comparison import Comparison
from hotset.pipeline.report.matching import Side, match
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.vocab.extend import index
from hotset.schemas.errors import SettingsError
from hotset.schemas.logs import LogSchema


@taking(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """What changed from the dataset `against` to `dataset`. The two must have the same tables."""
    now = open_finished(options.dataset)
    before = open_finished(options.against)
    _check_same_tables(now, before)
    schema = now.settings.schema
    runner = Runner(options)
    with tempfile.TemporaryDirectory(prefix="hotset-") as runner.scratch:
        sides = [_side(runner, now, schema, "index"), _side(runner, before, schema, "index old")]
        tables = match(runner, schema, *sides)
    return Comparison(now=now.coverage, before=before.coverage, tables=tuple(tables))


def _side(runner: Runner, dataset: FinishedDataset, schema: LogSchema, stage: str) -> Side:
    hot_rows = {table.name: table.hot_rows for table in dataset.manifest.tables}
    known = index(runner, dataset.vocabulary, schema, stage=stage)
    return Side(known, np.array([hot_rows[table.name] for table in schema.tables]))


def _check_same_tables(one: FinishedDataset, other: FinishedDataset) -> None:
    for first, second in ((one, other), (other, one)):
        types = {table.name: table.type for table in second.settings.schema.tables}
        for table in first.settings.schema.tables:
            if types.get(table.name) != table.type:
                found = f"has it as {types[table.name]}" if table.name in types else "lacks it"
                raise SettingsError(
                    f"--against takes a dataset with the same tables. {first.location} has the {table.type} table "
                    f"{table.name}, and {second.location} {found}."
                )
