"""Tables in which new logs found next to none of the vocabulary: the mark of logs that were read another way."""

from collections.abc import Sequence

from hotset.pipeline.report.coverage import Coverage, TableCoverage
from hotset.pipeline.units import format_share

_NEARLY_ALL = 0.9
_TABLES_SHOWN = 8


def unseen_warning(coverage: Coverage) -> str | None:
    """Missing values are left out of the share, or a sparse column could never reach it."""
    shares = {table.name: _unseen_share(table, coverage) for table in coverage.tables}
    found = [f"{name} ({format_share(share)})" for name, share in shares.items() if share >= _NEARLY_ALL]
    if not found:
        return None
    return (
        f"Nearly all lookups are unseen in {_tables(found, coverage)}. Unless those values are really new, the logs "
        "have their columns in another order, or spell values otherwise, than the training logs did."
    )


def missing_warning(coverage: Coverage, trained: Coverage) -> str | None:
    """For tables that have no value at all, though most training samples had one."""
    pairs = zip(coverage.tables, trained.tables, strict=True)
    found = [table.name for table, before in pairs if table.missing_share == 1 and before.missing_share < 0.5]
    return f"Every value is missing in {_tables(found, coverage)}, unlike in the dataset." if found else None


def _unseen_share(table: TableCoverage, coverage: Coverage) -> float:
    # Where the vocabulary was counted, `missing_share` is of that split, and says nothing of the held-out ones.
    present = 1 if table.rare_share is not None else 1 - table.missing_share
    return round((table.unseen_share or 0) / present, 6) if present else 0


def _tables(names: Sequence[str], coverage: Coverage) -> str:
    more = f" and {len(names) - _TABLES_SHOWN:,} more" if len(names) > _TABLES_SHOWN else ""
    return f"{len(names):,} of {len(coverage.tables):,} tables: {', '.join(names[:_TABLES_SHOWN])}{more}"
