"""From the paths, folders, globs and URLs that a user names to files, in order, each in one split."""

import contextlib
import glob
import hashlib
import os
import posixpath
import re
import shlex
import stat
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass

from hotset.pipeline.logs import containers, sidecars, timestamps
from hotset.pipeline.logs.rules import rules_of
from hotset.schemas import layout, storage
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema

Paths = storage.PathLike | Sequence[storage.PathLike]
Follow = Callable[[str, list[tuple[str, bool]]], Generator[tuple[str, bool], None, None]]

_SPLIT_NAMES = {"train": r"train(ing)?", "validation": r"val(id(ation)?)?|dev", "test": r"test(ing)?"}
_PEEK_BYTES = 1 << 16


@dataclass(frozen=True)
class InputFile:
    """`part` is train, holdout, validation or test. `named` is false for a file found in a folder or by a glob.

    `stamp` changes with the content, and `version` at any touch.
    """

    location: str
    part: str
    named: bool
    bytes: int
    stamp: str
    version: str

    def check_unchanged(self) -> None:
        if _describe(self.location)[2] != self.version:
            raise InputError(f"{self.location} changed during the run. Run again once it is complete.")


def find_files(schema: LogSchema, follow: Follow, **parts: Paths | None) -> tuple[list[InputFile], list[str]]:
    """The files of each part, in the order given, and what lay among them that is no log.

    A file held out in another part is left out of `train`. `follow` shows the progress of a loop.
    """
    check_schema(schema)
    search = _Search(schema)
    try:
        found = {part: search.expand_all(paths, part) for part, paths in parts.items() if paths is not None}
    except OSError as error:
        raise InputError(f"The input cannot be listed: {error}") from error
    held_out = {_identity(location) for part in found if part != "train" for location, _ in found[part]}
    if "train" in found:
        found["train"] = [file for file in found["train"] if _identity(file[0]) not in held_out]
        if not found["train"]:
            raise InputError("Every input file is held out, so nothing is left to train on.")
        refuse_ready_splits([location for location, named in found["train"] if not named])
    files: dict[object, InputFile] = {}
    for part, locations in found.items():
        with contextlib.closing(follow("list", locations)) as followed:
            for location, named in followed:
                if (twin := files.get(identity := _identity(location))) is not None:
                    also = "" if twin.location == location else f" (also as {twin.location})"
                    raise InputError(f"{location} is given twice{also}. A file can be in one split only, once.")
                files[identity] = _inspect(location, part, named)
    named_too = {file.location for file in files.values()}
    return list(files.values()), [name for name in dict.fromkeys(search.passed_over) if name not in named_too]


def check_schema(schema: LogSchema) -> None:
    """The faults of a schema that only Polars can find."""
    rules_of(schema)
    for column in schema.columns:
        timestamps.check_format(column)


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts day_2 before day_10."""
    return [(int(run), run) if run.isdecimal() else (-1, run) for run in re.split(r"(\d+)", name)]


def split_named(path: str) -> str | None:
    """The split that a relative path names, as in `valid.csv` or `test/part-0.parquet`."""
    for name in reversed(path.lower().split("/")):
        for split, pattern in _SPLIT_NAMES.items():
            if re.search(rf"(^|[._=-])({pattern})($|[\d._-])", name):
                return split
    return None


def refuse_ready_splits(locations: list[str], *, need: Sequence[str] = ("validation",), how: str = "") -> None:
    """Refuse to pour files that are already train, validation and test into one."""
    folder = posixpath.dirname(_shared_start(locations))
    named: dict[str | None, list[str]] = {}
    for location in locations:
        named.setdefault(split_named(location[len(folder) :]), []).append(location)
    if "train" in named and any(split in named for split in need):
        words = [_shorthand(named["train"])]
        words += [f"--{split} {_shorthand(named[split])}" for split in layout.SPLITS[1:] if split in named]
        raise InputError(
            f"{folder} is already divided into splits, which would be mixed up. {how}Name them: "
            f"hotset preprocess {' '.join(words)} --out DATASET"
        )


def _shared_start(locations: list[str]) -> str:
    return os.path.commonprefix(locations)  # noqa: RUF071 - by character, as a glob needs it


def _shorthand(locations: list[str]) -> str:
    return shlex.quote(locations[0] if len(locations) == 1 else _shared_start(locations) + "*")


class _Search:
    """Expands names to locations, each with whether it was named itself, and notes what it passes over."""

    def __init__(self, schema: LogSchema) -> None:
        self._schema = schema
        self.passed_over: list[str] = []

    def expand_all(self, paths: Paths, part: str) -> list[tuple[str, bool]]:
        listed = paths if isinstance(paths, Iterable) and not _is_one_input(paths) else [paths]
        names = [_name_of(path) for path in listed]
        if not names or not all(names):
            raise InputError(f"No {part} input was given: the path or the list of paths is empty.")
        if names == sorted(names) and len({re.sub(r"\d+", "0", name) for name in names}) == 1:
            names.sort(key=natural_order)  # a shell expanded day_* in its own order
        return [file for name in names for file in self._expand(storage.locate(name))]

    def _expand(self, location: str) -> list[tuple[str, bool]]:
        if storage.is_folder(location):
            return [(file, False) for file in self._in_folder(location)]
        if storage.exists(location):
            return [(location, True)]
        if not glob.has_magic(location):
            raise InputError(f"{location} does not exist.")
        files = (file for match in self._matches(location) for file, _ in self._expand(match))
        return [(file, False) for file in dict.fromkeys(files)]

    def _in_folder(self, location: str) -> list[str]:
        if _is_dataset(location):
            raise InputError(f"{location} is a hotset dataset, not a raw log. `hotset rebudget` reworks one.")
        names = sorted(storage.list_files(location), key=natural_order)
        folders = [posixpath.dirname(name) for name in names if name.endswith(f"/{layout.MANIFEST}")]
        datasets = tuple(f"{folder}/" for folder in folders if _is_dataset(f"{location}/{folder}"))
        self.passed_over += [f"{location}/{dataset}" for dataset in datasets]
        names = [name for name in names if not name.startswith(datasets)]
        logs = [f"{location}/{name}" for name in names if self._keeps(f"{location}/{name}", name)]
        if not logs:
            raise InputError(f"The folder {location} holds no log files. {sidecars.sentence(self.passed_over)}".strip())
        return logs

    def _matches(self, pattern: str) -> list[str]:
        if storage.is_local(pattern):
            matches = glob.glob(pattern, recursive=True)
        else:
            store = storage.filesystem(pattern)
            matches = [store.unstrip_protocol(match) for match in store.glob(pattern)]
        matches.sort(key=natural_order)
        datasets = {match for match in matches if _is_dataset(match)}
        self.passed_over += sorted(datasets)
        logs = [match for match in matches if match not in datasets and self._keeps(match, _last_name(match))]
        if not logs:
            raise InputError(f"No log file matches {pattern}. {sidecars.sentence(self.passed_over)}".strip())
        return logs

    def _keeps(self, location: str, name: str) -> bool:
        kept = not sidecars.is_sidecar(name)
        if kept and sidecars.is_doubtful(name):
            with containers.blaming(location), storage.open_read(location, read_ahead=False) as file:
                kept = sidecars.holds_log(name, containers.decompressed(file)[0], self._schema)
        if not kept:
            self.passed_over.append(location)
        return kept


def _is_one_input(paths: object) -> bool:
    """A pandas DataFrame would pass for a list of paths: the names of its columns."""
    return isinstance(paths, str | bytes | dict) or hasattr(type(paths), "columns")


def _name_of(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"An input is a path or a URL, not a {type(path).__name__}. Write a DataFrame or a table to Parquet, "
            "and pass the file's path."
        )
    return str(os.fspath(path))


def _last_name(location: str) -> str:
    """A folder's ends in a slash, so that one called `license` is not taken for a licence."""
    return posixpath.basename(location) + "/" * storage.is_folder(location)


def _is_dataset(folder: str) -> bool:
    """An earlier run's output may lie among the logs."""
    return all(storage.exists(f"{folder}/{name}") for name in (layout.MANIFEST, "vocab"))


def _identity(location: str) -> object:
    if not storage.is_local(location) or not os.path.exists(location):
        return location
    status = os.stat(location)
    return status.st_dev, status.st_ino or os.path.realpath(location)


def _describe(location: str) -> tuple[int, str, str]:
    """A file's size, when its content was last written, and a version that also notices a forged time."""
    if not storage.is_local(location):
        store = storage.filesystem(location)
        info = store.info(location)
        written = str(info.get("ETag") or store.ukey(location))
        return info["size"], written, written
    status = os.stat(location)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{location} is a pipe or a device. Save it to a file, which may be compressed.")
    return (status.st_size, str(status.st_mtime_ns), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def _inspect(location: str, part: str, named: bool) -> InputFile:
    try:
        size, written, version = _describe(location)
        with storage.open_read(location, read_ahead=False) as file:
            digest = hashlib.sha256(f"{size} {written}".encode() + file.read(_PEEK_BYTES))
            file.seek(max(size - _PEEK_BYTES, 0))
            digest.update(file.read(_PEEK_BYTES))
    except OSError as error:
        raise InputError(f"{location} cannot be read: {error.strerror or error}.") from error
    return InputFile(location, part, named, size, digest.hexdigest(), version)
