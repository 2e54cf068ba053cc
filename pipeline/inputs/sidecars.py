"""What lies beside logs in folders and archives, and is no log: writers' leftovers, papers, and hotset's own outputs.

A name alone condemns a file only where no log would have it. Whatever might hold samples is read, or is an error.
"""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from hotset.pipeline.inputs import containers
from hotset.pipeline.parse.form import MAX_LINE_BYTES
from hotset.pipeline.parse.names import slots_by_name
from hotset.schemas import layout
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogSchema

SAMPLES_INDEX = "sequences.json"

_LEFTOVER = re.compile(
    r"__MACOSX|_(task_)?tmp[._].*|.*_\$folder\$|.*\._COPYING_|_SUCCESS|_(common_)?metadata|_(started|committed)_[\w-]+"
)
_LEFTOVER_FOLDER = re.compile(
    r"_(temporary|tmp|logs|delta_log|change_data|spark_metadata|symlink_format_manifest|_magic.*|impala_insert_staging)"
    r"|_(scratchdir|hive.staging|distcp_).*|_(SCRATCH|DYN)[\d.]+|-ext-\d+"
)
_PAPERS = r"readme|licen[cs]e|(md5|sha\d*|check)sums?"
_PAPER = re.compile(
    rf"({_PAPERS})(\.(txt|rst|html?))?|thumbs\.db|desktop\.ini|dataset_infos?\.json"
    r"|.*\.(crc|md5(sum)?|sha\d*(sum)?|md|toml|ya?ml|pdf)",
    re.IGNORECASE,
)
_LIKE_A_PAPER = re.compile(
    rf"({_PAPERS}|_(SUCCESS|metadata|started|committed))(?!.*\.([ct]sv|jsonl?)).*|.*\.(sig|asc)", re.I
)
_UNFINISHED = re.compile(r".*(\.(tmp|bak|partial|crdownload|inprogress)|~)", re.IGNORECASE)
_OUTPUTS = (
    {layout.MANIFEST, layout.VOCABULARY},
    {".hotset-claim"},
    {SAMPLES_INDEX, "schema.toml"},
    {"log.jsonl", "checkpoint.json"},
    {"log.jsonl", "metrics.json", ".hotset-run"},
    {"num_embeddings_per_feature.txt"},
    {"kaggleAdDisplayChallenge_processed.npz"},
    {"_file_list.txt", "_metadata.json"},
)
"""What only a dataset, a folder of samples, a run or an export holds."""
_NAMES_SHOWN = 20


def is_sidecar(name: str, *, is_folder: bool) -> bool:
    if name.startswith(".") or _LEFTOVER.fullmatch(name):
        return True
    return bool((_LEFTOVER_FOLDER if is_folder else _PAPER).fullmatch(name))


def is_output(names: Collection[str]) -> bool:
    """Whether hotset wrote the folder that holds these."""
    return any(all(name in names for name in marks) for marks in _OUTPUTS)


def refuse_unfinished(location: str, name: str, *, is_folder: bool) -> None:
    """To read such a thing may count its samples twice, and to pass over it may lose them."""
    if is_folder and name.startswith("_") and "=" not in name:
        why = "starts with an underscore, by which Hadoop, Hive and Spark hide a folder"
    elif _UNFINISHED.fullmatch(name):
        why = "is named like a backup, or like something that is still being written"
    else:
        return
    raise InputError(f"{location} {why}. Move it away, or name it as an input of its own if it holds samples.")


def is_doubtful(name: str) -> bool:
    """Whether only its content can tell."""
    return name.lower().endswith(".json") or bool(_LIKE_A_PAPER.fullmatch(name))


def may_be_log(name: str, stream: containers.Stream, schema: LogSchema | None) -> tuple[bool, containers.Stream]:
    """For a doubtful name. It need not be a log that can be read. The stream comes back whole."""
    if containers.container_of(stream):
        return True, stream
    start = stream.read(MAX_LINE_BYTES)
    stream = containers.rejoined(start, stream)
    if name.lower().endswith(".json"):
        return not _is_settings(start, schema), stream
    text = start.decode(errors="replace").replace("\0", "").lstrip("\ufeff\ufffd")
    lines = [line for line in text.splitlines() if line.strip()][:40]
    marks = [schema.delimiter] if schema and schema.delimiter else "\t,;|\x01"
    counts = [[line.count(mark) for line in lines] for mark in marks]
    least = max(sum(c.is_field for c in (*schema.dense, *schema.categorical)) - 1, 1) if schema else 1
    is_wide = any(2 * sum(count >= least for count in own) >= len(own) > 0 for own in counts)
    is_even = any(len(own) > 2 and min(own) == max(own) > 0 for own in counts)
    return is_wide or is_even or text.startswith("{"), stream


def _is_settings(content: bytes, schema: LogSchema | None) -> bool:
    """One object, with no table in it and no value for any of the schema's columns."""
    keys: list[str] = []

    def note_keys(members: dict[str, Any]) -> dict[str, Any]:
        keys.extend(key for key, value in members.items() if not isinstance(value, dict))
        return members

    try:
        whole = json.loads(content, object_hook=note_keys)
    except (ValueError, RecursionError):
        return False
    if not isinstance(whole, dict) or isinstance(whole.get("data"), list):
        return False
    return not schema or max(slots_by_name([*whole, *keys], schema), default=-1) < 0


def sentence(passed_over: Sequence[str]) -> str:
    """Hidden files come last, as a folder may have thousands of checksums."""
    names = sorted(passed_over, key=lambda name: name.rpartition("/")[2].startswith("."))
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return f"Passing over what is no log: {', '.join(names[:_NAMES_SHOWN])}{more}." if names else ""
