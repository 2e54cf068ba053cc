"""What the pipeline and the trainer agree on. The names below are public; the modules are not."""

from hotset.schemas.errors import DatasetError, HotsetError, InputError, SettingsError
from hotset.schemas.layout import MISSING_ID, UNSEEN_ID
from hotset.schemas.manifest import Manifest

__all__ = [
    "MISSING_ID",
    "UNSEEN_ID",
    "DatasetError",
    "HotsetError",
    "InputError",
    "Manifest",
    "SettingsError",
]
