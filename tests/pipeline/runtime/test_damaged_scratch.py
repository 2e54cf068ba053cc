"""Whatever happens to work in progress between two attempts, the second gives an undisturbed run's bytes."""

import collections
import contextlib
import gzip
import random
import re
import shutil

import pytest

from hotset.pipeline import apply, preprocess, rebudget
from hotset.pipeline.runtime import receipts, resources
from hotset.pipeline.runtime.runner import Runner
from hotset.schemas import HotsetError, storage
from tests.pipeline import invented, miniature
from tests.pipeline.runtime.test_runs import everything

pytestmark = pytest.mark.usefixtures("small_tasks", "small_files")

SCHEMA = """columns = [
    { name = "y", role = "label" },
    { name = "n", role = "dense", transform = "log1p" },
    { name = "a", role = "categorical", type = "hex" },
    { name = "b", role = "categorical", type = "string" },
]"""


def flip(content, draw):
    content[draw.randrange(len(content))] ^= 1 << draw.randrange(8)


def zero(content, draw):
    start = draw.choice([place for place, byte in enumerate(content) if byte])
    content[start : start + 4096] = bytes(len(content[start : start + 4096]))


def cut(content, draw):
    del content[draw.randrange(len(content)) :]


def damage(path, how, draw):
    content = bytearray(path.read_bytes())
    how(content, draw)
    path.write_bytes(content)


@pytest.fixture
def narrow(log, tmp_path):
    """A plain and a compressed log of two tables, with a bad line, and the options under which every stage runs."""
    rows = [line.split("\t") for line in log.read_text().splitlines()[:1000]]
    lines = ["\t".join([row[0], row[2], row[16], row[15]]) + "\n" for row in rows]
    lines[300] = "bad\n"
    (tmp_path / "schema.toml").write_text(SCHEMA)
    (tmp_path / "day_0").write_text("".join(lines[:400]))
    (tmp_path / "day_1").write_bytes(gzip.compress("".join(lines[400:]).encode()))
    return {
        "inputs": [tmp_path / "day_0", tmp_path / "day_1"],
        "schema": tmp_path / "schema.toml",
        "target_hot_share": 0.5,
        "max_table_rows": 400,
        "on_bad_row": "skip",
        "workers": 1,
    }


@pytest.fixture(params=["preprocess", "apply", "rebudget"])
def command(request, narrow, tmp_path):
    preprocess(out=tmp_path / "first", **narrow)
    return {
        "preprocess": lambda out: preprocess(out=out, **narrow),
        "apply": lambda out: apply(tmp_path / "first", narrow["inputs"], out, on_bad_row="skip", workers=1),
        "rebudget": lambda out: rebudget(tmp_path / "first", out, target_hot_share=0.7, workers=1),
    }[request.param]


@contextlib.contextmanager
def after_each_stage(action):
    real = Runner.map

    def map_and_act(self, name, *arguments, **options):
        results = real(self, name, *arguments, **options)
        action(name)
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "map", map_and_act)
        yield


def stop_after(stage, run):
    def stop(name):
        if name == stage:
            raise KeyboardInterrupt

    with after_each_stage(stop), pytest.raises(KeyboardInterrupt):
        run()


def files_by_kind(work):
    """Files are of one kind if their paths differ only in numbers and digests."""
    kinds = collections.defaultdict(list)
    for path in sorted(work.rglob("*"), key=lambda path: path.name):
        if path.is_file() and path.stat().st_size:
            kinds[re.sub(r"run-\w+|\d+", "", str(path.relative_to(work)))].append(path)
    return dict(sorted(kinds.items()))


@pytest.mark.slow
@pytest.mark.parametrize("how", [flip, zero, cut])
def test_each_kind_of_file_is_damaged(command, tmp_path, how):
    """Each is damaged alone as soon as it is there, while all its readers are to come. Then all are at once."""
    out, work, draw = tmp_path / "out", tmp_path / ".out.hotset-work", random.Random(how.__name__)
    stages = []
    with after_each_stage(lambda name: stages.append(shutil.copytree(work, tmp_path / f"after-{name}"))):
        command(out)
    expected = everything(out)

    def rerun(stage, files):
        shutil.rmtree(out)
        shutil.copytree(stage, work)
        for file in files:
            damage(work / file.relative_to(stage), how, draw)
        command(out)
        assert everything(out) == expected, files

    met = set()
    for stage in stages:
        for kind, files in files_by_kind(stage).items():
            if kind not in met:
                met.add(kind)
                rerun(stage, [draw.choice(files)])
    rerun(stages[-1], [draw.choice(files) for files in files_by_kind(stages[-1]).values()])
    assert {kind.rpartition(".")[2] for kind in met} >= {"json", "jsonl", "parquet"}


def tasks_done(run):
    """The receipts that a run writes, as the folder and the name of each."""
    saved, real = [], receipts.save
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(receipts, "save", lambda *given, **named: saved.append(given[0]) or real(*given, **named))
        run()
    return [tuple(location.split("/")[-2:]) for location in saved if not location.endswith("geometry.json")]


@pytest.mark.parametrize(
    ("pattern", "redone"),
    [
        ("scratch/*/parse/*.spill", {"parse"}),
        ("scratch/*/write/0.json", {"write"}),
        ("*/train/hot/part-00000.parquet", {"write"}),
        ("scratch/*/remap.spills/0.spill", {"remap", "sort", "route", "merge", "score", "count", "recount"}),
    ],
)
@pytest.mark.parametrize("harm", [lambda path: damage(path, zero, random.Random(0)), lambda path: path.unlink()])
def test_only_the_damaged_task_and_its_discarded_inputs_are_redone(narrow, tmp_path, pattern, redone, harm):
    narrow["max_table_rows"] = None
    preprocess(out=tmp_path / "undisturbed", **narrow)
    stop_after("write", lambda: preprocess(out=tmp_path / "out", **narrow))
    harm(min(tmp_path.glob(f".out.hotset-work/{pattern}")))

    done = tasks_done(lambda: preprocess(out=tmp_path / "out", **narrow))
    assert {stage for stage, _ in done} == redone
    assert len([name for stage, name in done if stage in ("write", "remap")]) <= 1
    assert everything(tmp_path / "out") == everything(tmp_path / "undisturbed")


@pytest.mark.parametrize("stage", ["gauge", "validation key 1", "index", "recount", "remap"])
def test_an_extension_with_lists_and_scattered_splits_resumes(stage, tmp_path):
    """After `remap`, the loss of its file calls for the discarded index and recounts again."""
    columns = invented.random_columns(seed=1)
    logs = [invented.write_log(tmp_path / str(n), invented.random_samples(columns, 300, n)) for n in range(2)]
    preprocess(logs[0], tmp_path / "old", schema=invented.write_schema(tmp_path / "schema.toml", columns))

    def run(name):
        preprocess(logs[1], tmp_path / name, extends=tmp_path / "old", holdout_by="timestamp", workers=1)

    run("undisturbed")
    stop_after("vocabulary" if stage == "remap" else stage, lambda: run("out"))
    for path in tmp_path.glob(".out.hotset-work/scratch/*/remap.spills/0.spill"):
        path.unlink()
    redone = {name for name, _ in tasks_done(lambda: run("out"))}
    assert (stage in redone, "parse" in redone) == (stage == "remap", False)
    assert everything(tmp_path / "out") == everything(tmp_path / "undisturbed")


def test_later_work_is_dropped_if_a_log_is_cut_into_other_chunks(narrow, tmp_path, monkeypatch):
    preprocess(out=tmp_path / "undisturbed", **narrow)
    stop_after("score", lambda: preprocess(out=tmp_path / "out", **narrow))
    for name in ("geometry.json", "parse/*.spill"):
        damage(min(tmp_path.glob(f".out.hotset-work/scratch/*/{name}")), cut, random.Random(0))
    monkeypatch.setattr(resources, "GEOMETRY", resources.Geometry(**vars(miniature.GEOMETRY) | {"chunk_cells": 400}))
    preprocess(out=tmp_path / "out", **narrow)
    assert everything(tmp_path / "out") == everything(tmp_path / "undisturbed")


def test_scratch_on_a_store_is_checked_too(narrow, tmp_path):
    scratch = f"memory://{tmp_path.name}"
    preprocess(out=tmp_path / "undisturbed", **narrow)
    stop_after("remap", lambda: preprocess(out=tmp_path / "out", scratch=scratch, **narrow))
    spills = [f"{scratch}/{name}" for name in storage.list_files(scratch) if name.endswith(".spill")]
    for location in spills:
        content = storage.read(location)
        storage.write(location, content[: len(content) // 2].ljust(len(content), b"\0"))
    preprocess(out=tmp_path / "out", scratch=scratch, **narrow)
    assert spills
    assert everything(tmp_path / "out") == everything(tmp_path / "undisturbed")


def test_a_chunk_that_goes_during_a_run(narrow, tmp_path):
    def remove_a_chunk(name):
        if name == "count":
            min(tmp_path.glob(".out.hotset-work/scratch/*/parse/*.spill")).unlink()

    with after_each_stage(remove_a_chunk), pytest.raises(HotsetError, match="missing or damaged"):
        preprocess(out=tmp_path / "out", **narrow)
    preprocess(out=tmp_path / "out", **narrow)
    preprocess(out=tmp_path / "undisturbed", **narrow)
    assert everything(tmp_path / "out") == everything(tmp_path / "undisturbed")
