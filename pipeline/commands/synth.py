"""`hotset synth`: a generated log in the shape of Criteo's Kaggle data, as a file."""

import contextlib
from typing import Any

from isal import igzip

from hotset.pipeline.settings import check_at_least
from hotset.pipeline.tools.synthetic import generate
from hotset.schemas import storage
from hotset.schemas.errors import SettingsError
from hotset.schemas.outputs import check_outside_datasets


def synth(out: storage.PathLike, *, rows: int, seed: int = 0, overwrite: bool = False) -> None:
    """Write `rows` generated lines of Criteo's TSV to `out`, gzipped if it ends in .gz.

    The same seed gives the same lines, and a shorter log is the start of a longer one.
    """
    check_at_least("--rows", rows, 1)
    check_at_least("--seed", seed, 0)
    check_outside_datasets(out)
    location = storage.locate(out)
    if storage.is_folder(location) or (storage.exists(location) and not overwrite):
        raise SettingsError(f"{out} already exists. Choose another --out, or add --overwrite to replace a file.")
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(storage.open_write(location))
        if location.endswith(".gz"):
            file = stack.enter_context(igzip.IGzipFile(filename="", fileobj=file, mode="wb", mtime=0))
        for text in generate(rows, seed):
            file.write(text.data)
