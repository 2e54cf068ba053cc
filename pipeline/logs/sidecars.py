"""What lies beside logs in folders and archives: markers, checksums, readmes and hidden files.

A name alone condemns a file only where no log would have it. One that merely starts like a readme's is looked into.
"""

import re
from collections.abc import Sequence

from hotset.pipeline.logs import containers, head, jsonl
from hotset.schemas.logs import LogSchema

_MARKERS = r"_SUCCESS|_(common_)?metadata"
_PAPERS = r"readme|licen[cs]e|(md5|sha\d*|check)sums?"
_SIDECAR = re.compile(
    r"(^|/)(\.|__MACOSX/|_temporary/|_delta_log/)"
    rf"|(^|/)({_MARKERS}|_(started|committed)_[\w-]+|({_PAPERS})(\.(txt|rst|html?))?|thumbs\.db|desktop\.ini)$"
    r"|\.(crc|md5(sum)?|sha\d*(sum)?|md|toml|ya?ml|pdf)$",
    re.IGNORECASE,
)
_DOUBTFUL = re.compile(rf"(^|/)({_MARKERS}|_(started|committed)_|{_PAPERS})[^/]*$|\.(sig|asc|json)$", re.IGNORECASE)
_NAMES_SHOWN = 20


def is_sidecar(relative_path: str) -> bool:
    return bool(_SIDECAR.search(relative_path))


def is_doubtful(relative_path: str) -> bool:
    return bool(_DOUBTFUL.search(relative_path))


def holds_log(name: str, stream: containers.Stream, schema: LogSchema) -> bool:
    """Whether most of the first lines are wide enough for the schema. It need not be a log that can be read."""
    if containers.container_of(stream):
        return True
    start = stream.peek().decode(errors="replace").replace("\0", "")
    lines = [line for line in re.split(r"[\r\n]", start) if line.strip()][:40]
    if name.lower().endswith(".json"):
        return _holds_json_lines(lines, schema)
    least = max(sum(not column.sql for column in (*schema.dense, *schema.categorical)) - 1, 1)
    marks = [schema.delimiter] if schema.delimiter else head.DELIMITERS
    return any(2 * sum(line.count(mark) >= least for line in lines) >= len(lines) > 0 for mark in marks)


def _holds_json_lines(lines: list[str], schema: LogSchema) -> bool:
    """One object may be a file of settings, so on its own it needs a key that the schema knows."""
    if len(lines) > 1 and all(map(jsonl.is_json, lines[:2])):
        return True
    keys = re.findall(r'"([^"]*)"\s*:', lines[0]) if lines and lines[0].lstrip("\ufeff ").startswith("{") else []
    return any(key.lower() in schema.slot_of_name for key in keys)


def sentence(passed_over: Sequence[str]) -> str:
    """Names that could be a log's come first, as a folder may have thousands of hidden checksums."""
    names = sorted(passed_over, key=is_sidecar)
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return f"Passing over what is no log: {', '.join(names[:_NAMES_SHOWN])}{more}." if names else ""
