"""The text that fingerprints and `id_space` are digests of. Checkpoints hold an `id_space`, so it never changes.

A record may gain fields: one with a default is left out for as long as it has that value.
"""

import dataclasses
import json
from typing import Any

import numpy as np

from hotset.schemas.records import stored_fields


def stable_text(facts: object) -> str:
    return json.dumps(facts, separators=(", ", ": "), ensure_ascii=True, allow_nan=False, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return {field.name: getattr(value, field.name) for field in stored_fields(value) if not _at_default(value, field)}


def _at_default(record: object, field: dataclasses.Field[Any]) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return default is not dataclasses.MISSING and bool(getattr(record, field.name) == default)
