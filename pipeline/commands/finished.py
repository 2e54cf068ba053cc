"""What the commands that start from a finished dataset, or end with one, share."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from hotset.pipeline.options import PreprocessOptions
from hotset.pipeline.parse.form import Reading
from hotset.pipeline.report.coverage import Coverage
from hotset.pipeline.report.warnings import warnings_of
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.vocab import policies
from hotset.pipeline.vocab.migration import check_migration
from hotset.pipeline.vocab.stored import Vocabulary
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, SettingsError
from hotset.schemas.logs import KEY_OF_FIELD, LogColumn, LogSchema
from hotset.schemas.manifest import Manifest

_DIFFERENCES_SHOWN = 4


@dataclass(frozen=True)
class FinishedDataset:
    location: str
    manifest: Manifest
    coverage: Coverage
    settings: DatasetSettings

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.manifest, self.location)


def open_finished(dataset: storage.PathLike, out: storage.PathLike | None = None) -> FinishedDataset:
    """`out` is where a new dataset is to be made from it."""
    location = storage.locate(dataset)
    manifest = Manifest.load(location)
    coverage = Coverage.load(location)
    if out is not None and f"{storage.resolve(out)}/".startswith(f"{storage.resolve(location)}/"):
        raise SettingsError(f"--out {out} is the dataset being read, or inside it. Choose another folder.")
    if coverage.chosen.rows != sum(table.hot_rows for table in manifest.tables):
        raise DatasetError(f"{location} is damaged: its report and manifest disagree. Run `hotset verify` on it.")
    return FinishedDataset(location, manifest, coverage, stored_settings(manifest, location))


def reading_of(settings: DatasetSettings, old: FinishedDataset | None) -> Reading:
    """How to read logs that are to meet the vocabulary of `old`, if any."""
    if old:
        check_migration(old.vocabulary, old.manifest, old.settings.schema)
    return Reading(
        schema=settings.schema,
        skip_bad_lines=settings.on_bad_row == "skip",
        pad_short_rows=settings.pad_short_rows,
        earlier_rules=old is not None and old.vocabulary.is_earlier,
    )


def announce_warnings(
    build: Build, manifest: Manifest, settings: DatasetSettings, trained: Coverage | None = None
) -> None:
    """Advice is printed only where progress is. Both are drawn anew, as a dataset that is up to date may have none."""
    warnings = warnings_of(Coverage.load(build.out), manifest, settings, trained)
    for doubt in warnings.doubts:
        build.progress.warn(f"Warning: {doubt}")
    for advice in warnings.advice:
        build.progress.note(f"Warning: {advice}")


def check_same_schema(schema: LogSchema, old: FinishedDataset) -> None:
    if differences := list(_differences(schema, old.settings.schema)):
        more = f"; and {len(differences) - _DIFFERENCES_SHOWN:,} more" if differences[_DIFFERENCES_SHOWN:] else ""
        raise SettingsError(
            f"--extends {old.location} was made with another schema: {'; '.join(differences[:_DIFFERENCES_SHOWN])}"
            f"{more}. Leave --schema out to use that one."
        )


def _differences(new: LogSchema, old: LogSchema) -> Iterator[str]:
    yield from _different_keys(new, old, "")
    new_joins, old_joins = ([(join.name, join.on) for join in schema.joins] for schema in (new, old))
    if new_joins != old_joins:  # where a side table lies, and how it is written, may change from week to week
        yield f"its joins are {', '.join(f'{name} on {key}' for name, key in old_joins) or 'none'}"
    new_columns = {column.name: column for column in new.columns}
    old_columns = {column.name: column for column in old.columns}
    for name in new_columns | old_columns:
        if name in new_columns and name in old_columns:
            yield from _different_keys(new_columns[name], old_columns[name], f" of column {name}")
        else:
            yield f"it has {'the' if name in old_columns else 'no'} column {name}"
    if new_columns.keys() == old_columns.keys() and list(new_columns) != list(old_columns):
        yield "its columns are in another order"


def _different_keys(new: LogSchema | LogColumn, old: LogSchema | LogColumn, owner: str) -> Iterator[str]:
    for field in fields(new):
        if field.name not in ("columns", "joins") and getattr(new, field.name) != getattr(old, field.name):
            key = KEY_OF_FIELD.get(field.name, field.name)
            yield f"`{key}`{owner} is {getattr(old, field.name)!r} there, not {getattr(new, field.name)!r}"


def stored_settings(manifest: Manifest, dataset: str) -> DatasetSettings:
    """A dataset's settings, if `preprocess` would take them as its options."""
    settings = DatasetSettings.of(manifest, dataset)
    try:
        policies.named(settings.selection)
        PreprocessOptions.check(vars(settings))
    except SettingsError as error:
        raise DatasetError(f"{dataset}/{layout.MANIFEST} is damaged: {error}") from error
    return settings
