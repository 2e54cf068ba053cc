"""Copy: the files that a new dataset takes over from the one that it is made from."""

import shutil

from hotset.pipeline.data.vocabulary import Vocabulary, read_checked
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout, storage
from hotset.schemas.manifest import File


def copy_vocabulary(build: Build, vocabulary: Vocabulary) -> None:
    sizes = [part.bytes for part in vocabulary.parts]
    build.map("copy", _copy, (vocabulary.dataset, build.dataset), vocabulary.parts, weights=sizes, unit="bytes")


def copy_rejected(build: Build, dataset: str) -> None:
    with (
        storage.open_read(f"{dataset}/{layout.REJECTED}") as rejected,
        storage.open_write(f"{build.dataset}/{layout.REJECTED}") as copy,
    ):
        shutil.copyfileobj(rejected, copy)


def _copy(folders: tuple[str, str], file: File) -> bool:
    source, target = folders
    storage.write(f"{target}/{file.path}", read_checked(source, file))
    return True
