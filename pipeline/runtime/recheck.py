"""A dataset of an earlier version is up to date only if this version gives the same. So it is built again to compare.

The old one is never changed. If it proves the same, a hidden file beside its manifest saves the next run the work.
"""

from dataclasses import replace

from hotset.pipeline.runtime import output
from hotset.pipeline.settings import DatasetSettings
from hotset.schemas import shards, storage
from hotset.schemas.manifest import File, Manifest

_VERDICT = ".hotset-checked"


def has_settings(old: Manifest, out: str, settings: DatasetSettings) -> bool:
    return replace(DatasetSettings.of(old, out), reading_version=settings.reading_version) == settings


def was_found_equal(old: Manifest, out: str, identity: str) -> bool:
    location = f"{out}/{_VERDICT}"
    return storage.exists(location) and storage.read(location) == _verdict(old, identity)


def compare(old: Manifest, out: str, new: Manifest, built: str) -> None:
    """Raise a DatasetError unless the dataset in `built` holds the same as the one in `out`."""
    if difference := _difference(old, out, new, built):
        raise output.occupied(
            out,
            f"is not up to date. An earlier version of hotset made it, and from these inputs this one gets "
            f"{difference}. The changelog lists what is read otherwise now. The old dataset still opens",
        )
    storage.write(f"{out}/{_VERDICT}", _verdict(old, new.fingerprint))


def _verdict(old: Manifest, identity: str) -> bytes:
    return f"{old.fingerprint} {identity}\n".encode()


def _difference(old: Manifest, out: str, new: Manifest, built: str) -> str | None:
    for name, split in new.splits.items():
        if (before := old.splits[name].samples) != split.samples:
            return f"{split.samples:,} samples in the {name} split, not {before:,}"
    for ours, theirs in zip(new.tables, old.tables, strict=True):
        if ours.num_embeddings != theirs.num_embeddings:
            return f"{ours.num_embeddings:,} rows in the table {ours.name}, not {theirs.num_embeddings:,}"
    if (new.id_space, new.tables) != (old.id_space, old.tables):
        return "other values or another hot set in its tables"
    stored = {shard.path: shard for shard in old.shards}
    if stored.keys() != {shard.path for shard in new.shards}:
        return "other shards"
    for shard in new.shards:
        if shard.checksum != stored[shard.path].checksum and (
            column := _other_column(out, stored[shard.path], built, shard)
        ):
            return f"other values of {column} in {shard.path}"
    return None


def _other_column(out: str, old: File, built: str, new: File) -> str | None:
    """The bytes also change with the library that writes them."""
    with shards.open_parquet(out, old) as theirs, shards.open_parquet(built, new) as ours:
        for name in ours.schema_arrow.names:
            if not ours.read([name]).equals(theirs.read([name])):
                return str(name)
    return None
