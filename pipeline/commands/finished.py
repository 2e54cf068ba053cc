"""What the commands that start from a finished dataset share."""

from dataclasses import dataclass

from hotset.pipeline import policies
from hotset.pipeline.data.vocabulary import Vocabulary
from hotset.pipeline.report.coverage import Coverage
from hotset.pipeline.settings import DatasetSettings
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, SettingsError
from hotset.schemas.manifest import Manifest


@dataclass(frozen=True)
class FinishedDataset:
    location: str
    manifest: Manifest
    coverage: Coverage
    settings: DatasetSettings

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.manifest, self.location)


def open_finished(dataset: storage.PathLike, out: storage.PathLike) -> FinishedDataset:
    """The dataset from which a new one is to be made at `out`."""
    location = storage.locate(dataset)
    manifest = Manifest.load(location)
    coverage = Coverage.load(location)
    if f"{storage.resolve(out)}/".startswith(f"{storage.resolve(location)}/"):
        raise SettingsError(f"--out {out} is the dataset being read, or inside it. Choose another folder.")
    if coverage.chosen.rows != sum(table.hot_rows for table in manifest.tables):
        raise DatasetError(f"{location} is damaged: its report and manifest disagree. Run `hotset verify` on it.")
    return FinishedDataset(location, manifest, coverage, stored_settings(manifest, location))


def stored_settings(manifest: Manifest, dataset: str) -> DatasetSettings:
    """A dataset's settings, if they name a policy that there is."""
    settings = DatasetSettings.of(manifest, dataset)
    try:
        policies.named(settings.selection)
    except SettingsError as error:
        raise DatasetError(f"{dataset}/{layout.MANIFEST} is damaged: {error}") from error
    return settings
