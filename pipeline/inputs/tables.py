"""Delta, Iceberg and Hudi tables. Their folders keep deleted and updated rows, so only their logs know what is live."""

import posixpath
import tempfile
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from hotset.schemas import storage
from hotset.schemas.errors import InputError

DELTA_LOG = "_delta_log"

_READER_FEATURES = {"timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
"""Those that leave each live file a plain Parquet file of the table's rows."""


@dataclass(frozen=True)
class LiveFile:
    """`values` has each of the table's columns: a partition's value, or "", as an older file may lack a column."""

    written: int
    values: tuple[tuple[str, str], ...]


def refuse_other_tables(folder: str, has_folder: Callable[[str], bool]) -> None:
    is_iceberg = has_folder("metadata") and any(
        ".metadata.json" in name for name in storage.list_folder(f"{folder}/metadata")
    )
    if is_iceberg or has_folder(".hoodie"):
        raise InputError(
            f"{folder} is {'an Iceberg' if is_iceberg else 'a Hudi'} table, whose files also hold its deleted and "
            "replaced rows. Of such tables hotset reads only Delta. Write its rows to plain Parquet files elsewhere."
        )


def live_files(folder: str) -> dict[str, LiveFile]:
    """Of the latest version of a Delta table, by location."""
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{folder} is a Delta table. To read it, install hotset with its [delta] extra.") from None

    with tempfile.TemporaryDirectory() as copy:
        # deltalake has a client and credentials of its own for each store, so it gets a copy of the log instead.
        for name in () if storage.is_local(folder) else storage.list_files(f"{folder}/{DELTA_LOG}"):
            storage.write(f"{copy}/{DELTA_LOG}/{name}", storage.read(f"{folder}/{DELTA_LOG}/{name}"))
        try:
            table = deltalake.DeltaTable(folder if storage.is_local(folder) else copy)
            _refuse_features(folder, table.protocol().reader_features or [], table.metadata().configuration)
            files = pa.table(table.get_add_actions(flatten=True))
            columns = [field.name for field in table.schema().fields]
        except (deltalake.exceptions.DeltaError, OSError) as error:
            raise InputError(f"The log of the Delta table {folder} cannot be read: {error}") from error

    partitions = {
        name: files[f"partition.{name}"].cast(pa.string()).fill_null("").to_pylist()
        for name in columns
        if f"partition.{name}" in files.column_names
    }
    live = {}
    for index, file in enumerate(files.select(["path", "modification_time"]).to_pylist()):
        path = urllib.parse.unquote(file["path"])
        if ":/" in path or posixpath.normpath(path).startswith(("/", "../")):
            raise InputError(f"The Delta table {folder} is a shallow clone: its file {path} lies outside it.")
        values = tuple((name, partitions[name][index] if name in partitions else "") for name in columns)
        live[f"{folder}/{path}"] = LiveFile(file["modification_time"], values)
    return live


def _refuse_features(folder: str, features: list[str], configuration: dict[str, str]) -> None:
    unknown = set(features) - _READER_FEATURES - {"columnMapping"}
    if configuration.get("delta.columnMapping.mode", "none") != "none":
        unknown.add("columnMapping")
    if unknown:
        raise InputError(
            f"The Delta table {folder} uses {' and '.join(sorted(unknown))}, which hotset does not read. Write its "
            "rows to plain Parquet files elsewhere, or to a table without that feature."
        )
