"""Which table each id column looks up."""

from hotset.schemas import Manifest


def table_numbers(manifest: Manifest) -> list[int]:
    """For each id column, its table's place in `manifest.tables`."""
    numbers = {table.name: number for number, table in enumerate(manifest.tables)}
    return [numbers[column.table or column.name] for column in manifest.columns if column.role == "id"]
