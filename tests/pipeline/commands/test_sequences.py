import collections
import gzip
import itertools
import json
import random
import shlex

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from hotset.pipeline import cli, preprocess, sequences, verify
from hotset.pipeline.events import histories
from hotset.pipeline.runtime.resources import Geometry
from hotset.schemas import DatasetError, InputError, Manifest, SettingsError, layout
from tests.pipeline.events import invented_events, read_samples, shrink_partitions, true_samples, write_taobao
from tests.pipeline.runtime.test_remote import Cluster, s3  # noqa: F401

EVENTS = invented_events()
USER = '{ name = "user", role = "categorical", type = "integer" }'
ITEM = '{ name = "item", role = "categorical", type = "integer" }'
TIME = '{ name = "time", role = "keep", type = "integer" }'


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    shrink_partitions(monkeypatch)


@pytest.fixture
def events_log(tmp_path):
    return write_taobao(tmp_path / "events.csv", EVENTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "samples"


def schema_of(folder, *columns, keys=""):
    (folder / "events.toml").write_text(f"{keys}\ncolumns = [{', '.join(columns)}]")
    return folder / "events.toml"


def contents(folder):
    """The index names the inputs, so it differs where they do."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "sequences.json"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def counted(samples, names):
    return collections.Counter(repr([sample[name] for name in names]) for sample in samples)


def assert_follows_the_rules(found, expected, target):
    true = [sample for sample in found if sample["label"] == 1]
    false = [sample for sample in found if sample["label"] == 0]
    rest = [name for name in expected[0] if name not in ("label", *target)]
    assert set(found[0]) == set(expected[0])
    assert counted(true, [*rest, *target]) == counted(expected, [*rest, *target])
    assert counted(false, rest) == counted(expected, rest)
    assert counted(false, target) == counted(expected, target)
    # Targets of one user and time may have each other's items, so only lone ones show that none has its own.
    lone = [key for key, count in counted(true, rest).items() if count == 1]
    items = [{repr([sample[name] for name in rest]): sample["item"] for sample in side} for side in (true, false)]
    assert lone
    assert all(items[0][key] != items[1][key] for key in lone)


@pytest.mark.parametrize(("length", "by"), [(1, "time"), (5, "user"), (4096, "time")])
def test_samples_equal_plain_pythons(events_log, out, length, by):
    made = sequences(events_log, out, length=length, holdout_by=by)
    for split, expected in true_samples(EVENTS, length, by=by).items():
        found = [s | {"time": int(s["time"].timestamp()) - 1_511_000_000} for s in read_samples(out, split)]
        assert_follows_the_rules(found, expected, ["item", "category"])
        assert made.samples[split] == len(found) == 2 * len(expected)
    assert list(found[0]) == ["label", "user", "item", "category", "item_history", "category_history", "time"]


@pytest.mark.parametrize(
    ("holdout", "shares"), [(None, [6 / 7, 1 / 14, 1 / 14]), ("40%", [0.6, 0.2, 0.2]), (0, [1, 0, 0])]
)
def test_nothing_is_trained_on_the_future(events_log, out, holdout, shares):
    made = sequences(events_log, out, holdout=holdout)
    assert [count / sum(made.samples.values()) for count in made.samples.values()] == pytest.approx(shares, abs=0.03)
    times = [[sample["time"] for sample in read_samples(out, split)] for split in layout.SPLITS if made.samples[split]]
    assert all(max(earlier) < min(later) for earlier, later in itertools.pairwise(times))


def test_items_cross_partitions_and_the_order_hides_the_label(tmp_path, out):
    events = [event | {"item": item} for item, event in enumerate(EVENTS)]
    sequences(write_taobao(tmp_path / "events.csv", events), out)
    parts = [pq.read_table(path).to_pylist() for path in sorted((out / "train").iterdir())]
    part_of_item = {sample["item"]: n for n, part in enumerate(parts) for sample in part if sample["label"]}
    stayed = [
        part_of_item[sample["item"]] == n for n, part in enumerate(parts) for sample in part if not sample["label"]
    ]
    assert len(parts) > 3
    assert sum(stayed) / len(stayed) == pytest.approx(1 / len(parts), abs=0.08)

    labels = [sample["label"] for part in parts for sample in part]
    changes = [before != after for before, after in itertools.pairwise(labels)]
    assert sum(changes) / len(changes) == pytest.approx(0.5, abs=0.06)
    firsts = {(s["user"], *s["item_history"]): s["label"] for part in parts for s in reversed(part)}
    assert sum(firsts.values()) / len(firsts) == pytest.approx(0.5, abs=0.08)


def test_the_bytes_depend_on_the_seed_and_not_on_how_the_work_is_cut(events_log, out, tmp_path, monkeypatch):
    sequences(events_log, out, workers=1)
    sequences(events_log, tmp_path / "reseeded", seed=1)
    assert counted(read_samples(out, "test"), ["user", "item"]) != counted(
        read_samples(tmp_path / "reseeded", "test"), ["user", "item"]
    )

    lines = events_log.read_bytes().splitlines(keepends=True)
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/day_1.csv").write_bytes(b"user,item,category,behaviour,time\n" + b"".join(lines[:333]))
    (tmp_path / "cut/day_2.csv.gz").write_bytes(gzip.compress(b"".join(lines[333:])))
    monkeypatch.setattr("hotset.pipeline.runtime.resources.GEOMETRY", Geometry(piece_bytes=3000, chunk_cells=1500))
    sequences(tmp_path / "cut", tmp_path / "other", workers=2, memory="1.5GiB", scratch=tmp_path / "scratch")
    assert contents(tmp_path / "other") == contents(out)


@pytest.mark.slow
def test_a_cluster_writes_the_same_bytes(events_log, out, tmp_path, monkeypatch):
    monkeypatch.setattr(histories, "ROW_GROUP_BYTES", 16 << 20)  # as on the workers
    sequences(events_log, out)
    with Cluster(tmp_path) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        cluster.wait_for_workers(2)
        sequences(events_log, tmp_path / "remote", scheduler=cluster.address)
    assert contents(tmp_path / "remote") == contents(out)


def test_every_kind_of_column_is_carried_and_preprocess_takes_them(tmp_path, out):
    schema = schema_of(
        tmp_path,
        '{ name = "who", role = "categorical", type = "string" }',
        '{ name = "item", role = "categorical", type = "hex", digits = 4 }',
        '{ name = "brand", role = "categorical", type = "string" }',
        '{ name = "price", role = "dense", transform = "log1p" }',
        '{ name = "at", role = "keep", type = "float" }',
        '{ name = "request", role = "keep" }',
        '{ name = "worth", role = "weight" }',
    )
    events = [
        {
            "user": f"ü{event['user']}",
            "item": None if event["item"] == 7 else f"{event['item']:04x}",
            "brand": [None, "acme", "00"][event["item"] % 3],
            "price": None if event["item"] % 5 == 0 else event["item"] - 0.1,
            "time": event["time"] - 2.5,
            "request": f"r{number}" if number % 2 else None,
            "worth": event["item"] / 4,
        }
        for number, event in enumerate(EVENTS)
    ]
    lines = [",".join("" if value is None else str(value) for value in event.values()) for event in events]
    (tmp_path / "log.csv").write_text("\n".join(["who,item,brand,price,at,request,worth", *lines, ""]))
    made = sequences(tmp_path / "log.csv", out, schema=schema, user="who", time="at", length=3)
    for split, expected in true_samples(events, 3, ["item", "brand"]).items():
        names = {"who": "user", "at": "time"}
        found = [{names.get(name, name): value for name, value in s.items()} for s in read_samples(out, split)]
        assert_follows_the_rules(found, expected, ["item", "brand", "price"])

    manifest = preprocess(
        out / "train", tmp_path / "d", schema=out / "schema.toml", validation=out / "validation", test=out / "test"
    )
    assert {name: split.samples for name, split in manifest.splits.items()} == made.samples
    assert [table.name for table in manifest.tables] == ["who", "item", "brand"]
    assert manifest.kept_columns == ["at", "request"]
    assert manifest.weight_column == "worth"
    assert [column.transform for column in manifest.columns if column.role == "dense"] == ["log1p"]


ATTRIBUTES = {
    "a user's": (lambda user, item, draw: user % 20, False),
    "a user's, nearly always the same": (lambda user, item, draw: int(user % 50 == 0), False),
    "the moment's": (lambda user, item, draw: draw.randrange(24), False),
    "the item's and the user's together": (lambda user, item, draw: (user + item) % 3, False),
    "an item's": (lambda user, item, draw: item % 7, True),
    "an item's, but for the commonest item": (lambda user, item, draw: item % 7 if item else draw.randrange(2), True),
    "an item's, with a few slips": (lambda user, item, draw: item % 7 if draw.random() < 0.99 else 9, True),
    "an item's, often missing": (lambda user, item, draw: item % 7 if draw.random() < 0.6 else "", True),
    "an item's flag": (lambda user, item, draw: 1 if item % 3 else "", True),
}


@pytest.mark.parametrize("comes_back", [False, True])
def test_only_what_describes_the_item_goes_with_it(comes_back, tmp_path, out, monkeypatch):
    """A user who `comes_back` to items that no other has makes each of the user's values look like theirs."""
    monkeypatch.setattr("hotset.pipeline.events.timelines.PARTITION_BYTES", 100_000)
    draw = random.Random(0)
    events = [(user, int(300 * draw.random() ** 3), time) for user in range(300) for time in range(8)]
    events = [(user, user * 2 + time % 2, time) for user, _, time in events] if comes_back else events
    lines = [[*event, *(value(*event[:2], draw) for value, _ in ATTRIBUTES.values())] for event in events]
    (tmp_path / "log.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    columns = [ITEM.replace("item", f"c{n}") for n in range(len(ATTRIBUTES))]
    made = sequences(tmp_path / "log.csv", out, schema=schema_of(tmp_path, USER, ITEM, TIME, *columns), length=1)
    going = [f"c{n}" for n, (_, goes) in enumerate(ATTRIBUTES.values()) if goes and not comes_back]
    assert list(made.item_columns) == ["item", *going]
    for sample in read_samples(out, "train"):
        assert sample["c0"] == sample["user"] % 20
        assert comes_back or sample["c4"] == sample["item"] % 7


def test_the_real_taobao_category_goes_with_its_item(samples, out, monkeypatch):
    monkeypatch.undo()
    made = sequences(samples / "taobao_84k.csv.gz", out, holdout_by="user", length=1)
    assert (made.item_columns, made.samples["test"], sum(made.left_out.values())) == (("item", "category"), 1630, 0)


@pytest.mark.parametrize("common", [40, 50, 80])
def test_a_negative_is_never_the_true_item(common, tmp_path, out, capsys, monkeypatch):
    monkeypatch.undo()
    events = [{"user": n, "item": 999, "category": 1, "time": 0} for n in range(100)]
    events += [{"user": n, "item": max(n - common + 1, 0), "category": 1, "time": 1} for n in range(100)]
    made = sequences(write_taobao(tmp_path / "log.csv", events), out, holdout=0)
    true, false = ({s["user"]: s["item"] for s in read_samples(out, "train") if s["label"] == y} for y in (1, 0))
    assert made.left_out["train"] == 100 - len(true) == max(2 * common - 100, 0)
    assert all(true[user] != false[user] for user in true)
    assert sorted(true.values()) == sorted(false.values())
    assert ("60 of the 100 targets of the train split are left out" in capsys.readouterr().err) == (common == 80)


def test_rules_filter_and_compute_the_events_first(tmp_path, out):
    lines = [json.dumps(event | {"time": 1000 * event["time"]}) for event in EVENTS]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    computed = '{ name = "category", role = "categorical", type = "integer", sql = "item % 5" }'
    schema = schema_of(
        tmp_path, USER, ITEM, computed, TIME, keys="where = '\"user\" <> 7 AND item % 9 <> 0 AND item IS NOT NULL'"
    )
    sequences(tmp_path / "log.jsonl", out, schema=schema)
    kept = [event for event in EVENTS if event["user"] != 7 and event["item"] % 9]
    events = [event | {"category": event["item"] % 5, "time": 1000 * event["time"]} for event in kept]
    assert_follows_the_rules(read_samples(out, "train"), true_samples(events, 20)["train"], ["item", "category"])
    assert "sql" not in (out / "schema.toml").read_text()


@pytest.mark.slow
def test_an_object_store_gets_the_same_bytes(events_log, out, s3):  # noqa: F811
    made = sequences(events_log, out)
    assert sequences(events_log, "s3://bucket/samples") == made == sequences(events_log, "s3://bucket/samples")
    assert {path: s3.cat_file(f"bucket/samples/{path}") for path in contents(out)} == contents(out)


def test_the_printed_command_makes_a_dataset(events_log, tmp_path):
    out = tmp_path / "my samples"
    printed = CliRunner().invoke(cli.app, ["sequences", str(events_log), "--out", str(out), "--length", "4"]).stdout
    words = shlex.split(printed.splitlines()[-1])
    assert CliRunner().invoke(cli.app, words[1:]).exit_code == 0
    manifest = Manifest.load(words[-1])
    assert manifest.list_columns == ["item_history", "category_history"]
    assert manifest.kept_columns == ["time"]
    assert [split.samples for split in manifest.splits.values()] == [
        2 * len(s) for s in true_samples(EVENTS, 4).values()
    ]
    assert verify(words[-1]) == []


def timelines(tmp_path, *counts):
    owners = [user for user, count in enumerate(counts) for _ in range(count)]
    events = [{"user": user, "item": n, "category": 1, "time": n} for n, user in enumerate(owners)]
    return write_taobao(tmp_path / "few.csv", events)


def test_a_split_with_one_target_is_left_out_with_a_warning(tmp_path, out, capsys):
    made = sequences(timelines(tmp_path, 1, 2, 6), out, holdout_by="user")
    assert made.samples == {"train": 6, "validation": 0, "test": 4}
    assert "1 of the 1 targets of the validation split are left out" in capsys.readouterr().err
    assert "--validation" not in made.preprocess_command("x")
    assert "--holdout 0" in sequences(timelines(tmp_path, 6), out, holdout=0, overwrite=True).preprocess_command("x")


@pytest.mark.parametrize("counts", [(1,), (1, 2, 3, 3), (4, 3)])
def test_too_few_events_to_train_on_are_refused(tmp_path, out, counts):
    with pytest.raises(InputError, match=r"to train on.*Are --user user, --item item and --time time the right"):
        sequences(timelines(tmp_path, *counts), out, holdout_by="user")
    assert not out.exists()


def test_targets_of_one_time_cannot_be_split_by_it(tmp_path, out):
    events = [{"user": n % 9, "item": n, "category": 1, "time": int(n > 8)} for n in range(40)]
    with pytest.raises(InputError, match=r"All 31 targets have the same time.*--holdout-by user"):
        sequences(write_taobao(tmp_path / "log.csv", events), out)


def test_a_user_who_does_not_fit_in_memory_is_named(tmp_path, out, monkeypatch):
    monkeypatch.setattr("hotset.pipeline.events.timelines._BYTES_PER_EVENT_BYTE", 20_000)
    log = timelines(tmp_path, 5, 5, 700, 5)
    with pytest.raises(
        SettingsError, match=r"--memory must be at least \d+MiB.*the user '2' has at least 700"
    ) as error:
        sequences(log, out, memory="800MiB")
    enough = str(error.value).split("at least ")[1].split(".")[0]
    assert sequences(log, out, memory=enough, holdout=0).samples["train"] == 2 * (699 + 3 * 4)


@pytest.mark.parametrize(("line", "column"), [(",1,2,pv,1511000000", "user"), ("1,1,2,pv,", "time")])
def test_an_event_without_a_user_or_a_time_is_a_bad_row(events_log, out, tmp_path, line, column):
    sequences(events_log, tmp_path / "clean")
    events_log.write_text(f"{events_log.read_text()}\n{line}\n")
    with pytest.raises(InputError, match=rf"events\.csv, line {len(EVENTS) + 2}, column {column}: .*missing"):
        sequences(events_log, out)
    sequences(events_log, out, on_bad_row="skip")
    found = contents(out)
    assert json.loads(found.pop(layout.REJECTED))["line"] == len(EVENTS) + 2
    assert found == contents(tmp_path / "clean")
    with pytest.raises(InputError, match="more than --max-bad-share"):
        sequences(events_log, out, on_bad_row="skip", max_bad_share=0)


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ('{ name = "y", role = "label" }', {}, "column y of the events is a label"),
        (
            '{ name = "tags", role = "categorical", type = "string", max_length = 2 }',
            {},
            "tags of the events is a list",
        ),
        ('{ name = "Item_History", role = "keep" }', {}, "written as item_history, and the schema has a column"),
        ('{ name = "day", role = "keep" }', {"time": "day"}, "--time day needs a column with .* 'timestamp'"),
        ("", {"user": "visitor"}, "--user is 'visitor', which is no column of the schema. It has user, item, time"),
        ("", {"item": "time"}, "--item time needs a column with the role 'categorical'"),
        ("", {"item": "user"}, "three different columns"),
        ("", {"length": 4097}, "--length is 4,097, and the limit is 4,096"),
        ("", {"holdout": 1}, "--holdout 1: a share is at least 0 and below 1"),
        ("", {"holdout": 0.1, "holdout_by": "user"}, "takes no --holdout"),
        ("", {"holdout_by": "tail"}, "--holdout-by .* time, user"),
        ("", {"length": 0}, "--length .* at least 1"),
        (", ".join(ITEM.replace("item", f"c{n}") for n in range(8)), {"length": 4000}, "no schema can hold .* lookups"),
    ],
)
def test_what_cannot_be_carried_is_refused_before_any_work(tmp_path, out, extra, options, message):
    with pytest.raises(SettingsError, match=message):
        sequences(tmp_path / "unread.csv", out, schema=schema_of(tmp_path, USER, ITEM, TIME, extra), **options)


def test_a_finished_folder_is_up_to_date_and_replaced_only_when_asked(events_log, tmp_path, capsys):
    out = tmp_path / "samples"  # among the events, which are given as their folder
    made = sequences(tmp_path, out)
    (out / "notes.txt").write_text("mine")
    assert sequences(tmp_path, out, progress=True) == made
    assert "is up to date" in capsys.readouterr().err
    with pytest.raises(DatasetError, match="already holds a folder of samples"):
        sequences(events_log, out, length=3)
    with pytest.raises(DatasetError, match="not a dataset"):
        preprocess(out / "train", out, schema=out / "schema.toml", overwrite=True)

    (out / "test/part-00001.parquet").write_bytes(b"cut")
    with pytest.raises(DatasetError, match=r"damaged: test/part-00001\.parquet"):
        sequences(events_log, out)
    fewer = sequences(timelines(tmp_path, 5, 5), out, overwrite=True)
    assert set(contents(out)) == {*fewer.files, "schema.toml", "notes.txt"}


def test_a_folder_that_is_not_its_own_is_left_alone(events_log, out, dataset):
    (out / "train").mkdir(parents=True)
    (out / "schema.toml").write_text("mine")
    for folder in (out, dataset):
        before = contents(folder)
        with pytest.raises(DatasetError, match="not a folder of samples, so hotset leaves it alone"):
            sequences(events_log, folder, overwrite=True)
        assert contents(folder) == before


def test_a_stopped_run_leaves_no_folder_and_goes_on(events_log, out, tmp_path, monkeypatch):
    write_file = histories._write_file
    written = []

    def write_or_stop(location, *arguments):
        written.append(location)
        if len(written) == 7:
            raise KeyboardInterrupt
        return write_file(location, *arguments)

    monkeypatch.setattr(histories, "_write_file", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        sequences(events_log, out, workers=1)
    assert not out.exists()
    made = sequences(events_log, out, workers=1)
    assert len(written) == len(made.files) + 1
    sequences(events_log, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")
