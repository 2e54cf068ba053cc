"""From the paths, folders, globs and URLs that a user names to files, in order, each in one split.

A folder and a glob take the same walk. So do the paths that a shell made of a glob, as far as their names show it.
"""

import contextlib
import fnmatch
import functools
import glob
import hashlib
import os
import posixpath
import re
import stat
import urllib.parse
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass

from hotset.pipeline.inputs import containers, sidecars, tables
from hotset.pipeline.parse.rules import rules_of
from hotset.schemas import layout, storage
from hotset.schemas.errors import InputError, StoreError
from hotset.schemas.logs import LogSchema
from hotset.schemas.storage import Paths

Follow = Callable[[str, list[tuple[str, bool]]], Generator[tuple[str, bool], None, None]]
Values = tuple[tuple[str, str], ...]

_PEEK_BYTES = 1 << 16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    """`part` is train, holdout, validation or test. `named` is false for a file found in a folder or by a glob.

    `values` are what its folders or its table's log give to columns. `stamp` changes with those and with the content,
    and `version` at any touch.
    """

    location: str
    part: str
    named: bool
    values: Values
    bytes: int
    stamp: str
    version: str

    def check_unchanged(self) -> None:
        if _describe(self.location)[2] != self.version:
            raise InputError(f"{self.location} changed during the run. Run again once it is complete.")


def find_files(schema: LogSchema | None, follow: Follow, **parts: Paths | None) -> tuple[list[InputFile], list[str]]:
    """The files of each part, in the order given, and what lay among them that is no log.

    A file held out in another part is left out of `train`. `follow` shows the progress of a loop.
    """
    if schema:
        rules_of(schema)  # its faults come before those of any file
    search = _Search(schema)
    try:
        found = {part: search.expand_all(paths, part) for part, paths in parts.items() if paths is not None}
    except OSError as error:
        raise InputError(f"The input cannot be listed: {error}") from error
    held_out = {storage.identity(location) for part in found if part != "train" for location, _ in found[part]}
    if "train" in found:
        found["train"] = [file for file in found["train"] if storage.identity(file[0]) not in held_out]
        if not found["train"]:
            raise InputError("Every input file is held out, so nothing is left to train on.")
    files: dict[object, InputFile] = {}
    for part, locations in found.items():
        with contextlib.closing(follow("list", locations)) as followed:
            for location, named in followed:
                if (twin := files.get(identity := storage.identity(location))) is not None:
                    also = "" if twin.location == location else f" (also as {twin.location})"
                    raise InputError(f"{location} is given twice{also}. A file can be in one split only, once.")
                files[identity] = _inspect(location, part, named, search.values_of(location))
    named_too = {file.location for file in files.values()}
    return list(files.values()), [name for name in dict.fromkeys(search.passed_over) if name not in named_too]


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts day_2 before day_10."""
    return [(int(run), run) if run.isdecimal() else (-1, run) for run in re.split(r"(\d+)", name)]


def folder_values(path: str) -> Values:
    """What the folders named `key=value` on the way to a file say, as Hive and Spark write them."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return tuple(
        (urllib.parse.unquote(key), "" if value == _HIVE_NULL else urllib.parse.unquote(value))
        for key, equals, value in folders
        if key and equals
    )


class _Search:
    """Expands names to locations, each with whether it was named itself, and notes what it passes over."""

    def __init__(self, schema: LogSchema | None) -> None:
        self._schema = schema
        self.passed_over: list[str] = []
        self._listings: dict[str, dict[str, bool]] = {}
        self._live: dict[str, tables.LiveFile] = {}
        self._table_of = functools.cache(self._find_table)

    def expand_all(self, paths: Paths, part: str) -> list[tuple[str, bool]]:
        listed = paths if isinstance(paths, Iterable) and not _is_one_input(paths) else [paths]
        names = [_name_of(path) for path in listed]
        if not names or not all(names):
            raise InputError(f"No {part} input was given: the path or the list of paths is empty.")
        if names == sorted(names) and len({re.sub(r"\d+", "0", name) for name in names}) == 1:
            names.sort(key=natural_order)  # a shell expanded day_* in its own order
        locations = list(map(storage.locate, names))
        shared = posixpath.dirname(os.path.commonprefix(locations))  # noqa: RUF071 - URLs are no paths
        kept = [each for each in locations if len(locations) == 1 or not self._is_stray(each, shared)]
        if not (files := [file for location in kept for file in self._expand(location)]):
            raise InputError(f"No {part} input is a log. {sidecars.sentence(self.passed_over)}")
        return files

    def values_of(self, location: str) -> Values:
        """Only those that the schema reads, so that the other folders may be renamed."""
        values = self._live[location].values if location in self._live else folder_values(location)
        return tuple(pair for pair in values if not self._schema or pair[0].lower() in self._schema.slot_of_name)

    def _is_stray(self, location: str, folder: str) -> bool:
        """Whether a walk from the folder would not have come to one of several paths. No shell adds hidden ones."""
        if not storage.is_local(location) or not os.path.exists(location):
            return False
        for name in location[len(folder) :].strip("/").split("/"):
            folder = posixpath.join(folder, name)
            is_folder = os.path.isdir(folder)
            is_dataset = is_folder and _is_dataset(folder)
            if is_dataset or (not name.startswith(".") and sidecars.is_sidecar(name, is_folder=is_folder)):
                self.passed_over.append(folder)
                return True
        return False

    def _expand(self, location: str) -> list[tuple[str, bool]]:
        if storage.is_folder(location):
            if _is_dataset(location):
                raise InputError(f"{location} is a hotset dataset, not a raw log. `hotset rebudget` reworks one.")
            return self._find(location, [], f"The folder {location} holds no log files.")
        if storage.exists(location):
            is_replaced = self._table_of(posixpath.dirname(location)) and location not in self._live
            if is_replaced and location.endswith(".parquet"):
                self.passed_over.append(f"{location} (no longer in its Delta table)")
                return []
            return [(location, True)]
        folder = location
        while glob.has_magic(folder) and not storage.is_folder(folder):
            folder = posixpath.dirname(folder)
        if folder == location or not storage.is_folder(folder):
            raise InputError(f"{location} does not exist.")
        return self._find(folder, location[len(folder) :].strip("/").split("/"), f"No log file matches {location}.")

    def _find(self, folder: str, pattern: list[str], otherwise: str) -> list[tuple[str, bool]]:
        if not (found := list(self._walk(folder, pattern, {0}))):
            raise InputError(f"{otherwise} {sidecars.sentence(self.passed_over)}".strip())
        return [(location, False) for location in sorted(found, key=self._order)]

    def _walk(self, folder: str, pattern: list[str], matched: set[int]) -> Iterator[str]:
        """`matched` has how many parts of the pattern the way here may have used. All below a whole match is taken."""
        for used in range(len(pattern)):
            if used in matched and pattern[used] == "**":
                matched = matched | {used + 1}
        entries = self._entries(folder)
        for name, is_folder in sorted(entries.items()):
            location = posixpath.join(folder, name)
            parts = {used: pattern[used] if used < len(pattern) else "**" for used in matched}
            onward = {used + (part != "**") for used, part in parts.items() if fnmatch.fnmatchcase(name, part)}
            if not (onward if is_folder else len(pattern) in onward):
                continue
            if name not in parts.values() and not self._may_hold_logs(location, is_folder, entries):
                self.passed_over.append(location)
            elif is_folder:
                yield from self._walk(location, pattern, onward)
            else:
                yield location

    def _may_hold_logs(self, location: str, is_folder: bool, siblings: dict[str, bool]) -> bool:
        name = posixpath.basename(location)
        if self._table_of(posixpath.dirname(location)):
            return True
        is_about_samples = sidecars.SAMPLES_INDEX in siblings and name in (sidecars.SAMPLES_INDEX, "report")
        if sidecars.is_sidecar(name, is_folder=is_folder) or (is_about_samples and sidecars.is_output(siblings)):
            return False
        sidecars.refuse_unfinished(location, name, is_folder=is_folder)
        if is_folder:
            return not sidecars.is_output(self._entries(location))
        if not sidecars.is_doubtful(name):
            return True
        with containers.blaming(location), storage.open_read(location, read_ahead=False) as file:
            return sidecars.may_be_log(name, containers.decompressed(file)[0], self._schema)[0]

    def _entries(self, folder: str) -> dict[str, bool]:
        """Each name in a folder, and whether it is a folder. Within a Delta table, its log says what there is."""
        if folder not in self._listings and not self._table_of(posixpath.dirname(folder)):
            self._listings[folder] = storage.list_folder(folder)
        self._table_of(folder)
        return self._listings.get(folder, {})

    def _find_table(self, folder: str) -> str | None:
        """The Delta table that a folder is, or lies in. A table of another kind is refused."""

        def has_folder(name: str) -> bool:
            if folder in self._listings:
                return self._listings[folder].get(name, False)
            with contextlib.suppress(StoreError):  # a user may have rights to a prefix, and not to what is above it
                return storage.is_folder(posixpath.join(folder, name))
            return False

        parent = posixpath.dirname(folder)
        if folder.endswith(":") or folder.startswith(("http://", "https://")):
            return None
        if table := parent != folder and self._table_of(parent):
            return table
        tables.refuse_other_tables(folder, has_folder)
        if not has_folder(tables.DELTA_LOG):
            return None
        self._listings[folder] = {}
        self._live |= (live := tables.live_files(folder))
        for location in live:
            while location != folder:
                location, name = posixpath.split(child := location)
                self._listings.setdefault(location, {})[name] = child not in live
        return folder

    def _order(self, location: str) -> list[tuple[int, str]]:
        """The names of a Delta table's files are random, so within a folder they go by when they were written."""
        folder, name = posixpath.split(location)
        return natural_order(f"{folder}/{self._live[location].written} {name}" if location in self._live else location)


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


def _is_dataset(folder: str) -> bool:
    return all(storage.exists(f"{folder}/{name}") for name in (layout.MANIFEST, layout.VOCABULARY))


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


def _inspect(location: str, part: str, named: bool, values: Values) -> InputFile:
    try:
        size, written, version = _describe(location)
        with storage.open_read(location, read_ahead=False) as file:
            digest = hashlib.sha256(f"{size} {written} {values!a}".encode() + file.read(_PEEK_BYTES))
            file.seek(max(size - _PEEK_BYTES, 0))
            digest.update(file.read(_PEEK_BYTES))
    except OSError as error:
        raise InputError(f"{location} cannot be read: {error.strerror or error}.") from error
    return InputFile(location, part, named, values, size, digest.hexdigest(), version)
