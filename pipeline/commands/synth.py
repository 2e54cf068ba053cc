"""`hotset synth`: a generated log in the shape of Criteo's Kaggle data, as a file."""

import contextlib
from typing import Any

from isal import igzip

from hotset.pipeline.options import SynthOptions, taking
from hotset.pipeline.tools.synthetic import generate
from hotset.schemas import storage
from hotset.schemas.errors import SettingsError
from hotset.schemas.outputs import check_outside_datasets


@taking(SynthOptions)
def synth(options: SynthOptions) -> None:
    """Write `rows` generated lines of Criteo's TSV to `out`, gzipped if it ends in .gz.

    The same seed gives the same lines, and a shorter log is the start of a longer one.
    """
    out = options.out
    check_outside_datasets(out)
    location = storage.locate(out)
    if storage.is_folder(location) or (storage.exists(location) and not options.overwrite):
        raise SettingsError(f"{out} already exists. Choose another --out, or add --overwrite to replace a file.")
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(storage.open_write(location))
        if location.endswith(".gz"):
            file = stack.enter_context(igzip.IGzipFile(filename="", fileobj=file, mode="wb", mtime=0))
        for text in generate(options.rows, options.seed):
            file.write(text.data)
