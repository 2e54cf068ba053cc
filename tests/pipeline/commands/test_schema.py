import datetime
import gzip
import io
import json
import re
import tarfile
import tomllib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from hotset.pipeline import cli, preprocess, schema
from hotset.schemas import InputError, SettingsError
from hotset.schemas.errors import printable
from tests.pipeline.audit import read_vocabulary

ROWS = [["1", "2.5", "u1", "hat"], ["0", "4.0", "u2", "mug"], ["0", "1.5", "u1", "pen"], ["1", "8.0", "u3", "mug"]]
HEADER = ["clicked", "price", "user", "item"]


def text_of(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


def drafted(log, content=None, **options):
    if content is not None:
        log.write_bytes(content if isinstance(content, bytes) else content.encode())
    return schema(log, **options)


def columns_of(draft):
    return {column.pop("name"): column for column in tomllib.loads(draft)["columns"]}


def kinds_of(draft):
    return {name: f"{column['role']} {column.get('type', '')}".strip() for name, column in columns_of(draft).items()}


def run(draft, log, **options):
    (log.parent / "drafted.toml").write_text(draft, encoding="utf-8")
    return preprocess(log, log.parent / "dataset", schema=log.parent / "drafted.toml", **{"holdout": 0} | options)


def values_of(log, table):
    return sorted(read_vocabulary(log.parent / "dataset", table)["value"][2:])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log"


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "|", "\x01", "::", " "])
@pytest.mark.parametrize("top", [[], [HEADER], [["Clicks_of_March"], HEADER]], ids=["bare", "header", "title"])
def test_delimited_text_is_drafted_so_that_a_run_reads_every_row(path, delimiter, top):
    draft = drafted(path, text_of([*top, *ROWS], delimiter), label=None if top else "column_1")
    assert list(kinds_of(draft).values()) == ["label", "dense float", "categorical string", "categorical string"]
    assert tomllib.loads(draft).get("delimiter") == (None if delimiter in "\t,;|" else delimiter)
    assert run(draft, path).splits["train"].samples == 4
    assert values_of(path, "item" if top else "column_4") == ["hat", "mug", "pen"]


@pytest.mark.parametrize(
    ("content", "keys", "items"),
    [
        ('y,item\n1,"12\\" pan, black"\n0,mug\n', {"escape": "\\"}, ['12" pan, black', "mug"]),
        ('y,item\n1,"12\\" pan"\n0,mug\n', {"escape": "\\"}, ['12" pan', "mug"]),
        ('y,item\n1,"12"" pan"\n0,"mug"\n', {}, ['12" pan', "mug"]),
        ('y\titem\n1\t"big\n0\tmug\n1\t12"\n', {"quoted": False}, ['"big', '12"', "mug"]),
        ('y,review,item\n1,"Warm.\nToo small, though",hat\n0,Fine,mug\n', {"multiline": True}, ["hat", "mug"]),
        ("y\x01item\n1\x01hat\n0\x01\\N\n", {"delimiter": "\x01", "missing": ["\\N"]}, ["hat"]),
        ("y;price;item\r\n1;2,5;hat\r\n0;4;mug\r\n".encode("utf-16"), {}, ["hat", "mug"]),
        ("\ufeff,y,item,a,A\r0,1,hat,1,2\r1,0,mug,3,4\r", {}, ["hat", "mug"]),
        (gzip.compress(b"y,item\n1,hat\n0,mug", mtime=0), {}, ["hat", "mug"]),
    ],
)
def test_the_form_is_declared_where_a_run_needs_it(path, content, keys, items):
    draft = drafted(path, content)
    assert {key: value for key, value in tomllib.loads(draft).items() if key != "columns"} == keys
    run(draft, path)
    assert values_of(path, "item") == items


GUESSES = {
    "user_id": (lambda n: str(n % 7), {"role": "categorical", "type": "integer"}),
    "itemId": (lambda n: str(n * 13), {"role": "categorical", "type": "integer"}),
    "zip": (lambda n: f"{n % 9 * 2000:05d}", {"role": "categorical", "type": "string"}),
    "site": (lambda n: f"1e12345{n % 9:x}a" if n else "-1", {"role": "categorical", "type": "hex", "digits": 9}),
    "views": (lambda n: str(n % 5 * n % 3 * n), {"role": "dense", "transform": "log1p"}),
    "age": (lambda n: "?" if n == 3 else str(20 + n % 40), {"role": "dense", "missing": ["?"]}),
    "share": (lambda n: f"{n / 100 - 1:.2f}", {"role": "dense", "transform": "none"}),
    "member": (lambda n: ["True", "False"][n % 2], {"role": "categorical", "type": "integer"}),
    "seen": (lambda n: f"2024-03-01T09:{n % 60:02d}:00+02:00", {"role": "keep", "type": "timestamp"}),
    "stamp": (lambda n: str(1_511_000_000 + n), {"role": "keep", "type": "timestamp"}),
    "time_ms": (lambda n: str(1_511_000_000_000 + n), {"role": "keep", "type": "timestamp"}),
    "dt": (lambda n: str(2024030100 + n % 24), {"type": "timestamp", "format": "%Y%m%d%H"}),
    "os": (lambda n: str(n * n % 61 // (n % 7 + 1)), {"role": "categorical", "type": "integer"}),
    "price_code": (lambda n: str(n % 5 * 100), {"role": "categorical", "type": "integer"}),
    "app_version": (lambda n: f"4.{n % 12}", {"role": "categorical", "type": "string"}),
    "balance": (lambda n: str(n * 37.5 * (-1 if n % 50 == 0 else 1)), {"transform": "signed_log1p"}),
    "item_tags": (lambda n: str(list(range(n % 3))), {"type": "integer", "max_length": 2, "table": None}),
    "since": (lambda n: f"{n % 28 + 1}/03/2024", {"type": "timestamp", "format": "%d/%m/%Y"}),
    "until": (lambda n: f"0{n % 9 + 1}/03/2024", {"role": "keep", "type": "string"}),
    "request": (lambda n: f"req-{n}", {"role": "keep", "type": "string"}),
    "item_history": (lambda n: "|".join("123"[: n % 4]), {"max_length": 3, "separator": "|", "table": "itemId"}),
    "genres": (lambda n: ["Sci-Fi|Drama", "Drama"][n % 2], {"type": "string", "max_length": 2, "separator": "|"}),
    "city": (lambda n: ["New York", "Paris, Texas"][n % 2], {"role": "categorical", "type": "string"}),
    "note": (lambda n: f"It came on day {n}, and fits well", {"role": "ignore"}),
    "extra": (lambda n: f"{{'a': {n}}}", {"role": "ignore"}),
    "vector": (lambda n: f"0.5 0.{n}", {"role": "dense", "size": 2, "separator": " "}),
    "unused": (lambda n: "", {"role": "ignore"}),
    "click": (lambda n: str(n % 2), {"role": "label"}),
}


def test_each_kind_of_column_gets_its_guess_and_a_reason(path):
    rows = [[spell(n) for spell, _ in GUESSES.values()] for n in range(200)]
    draft = drafted(path, text_of([GUESSES, *rows], "\t"))
    found = columns_of(draft)
    assert {name: {key: found[name].get(key) for key in keys} for name, (_, keys) in GUESSES.items()} == {
        name: keys for name, (_, keys) in GUESSES.items()
    }
    assert len(re.findall(r"^    \{.*\}, +# \w", draft, re.MULTILINE)) == len(GUESSES)
    assert run(draft, path).splits["train"].samples == 200
    assert "02000" in values_of(path, "zip")


def test_json_lines_whose_keys_come_and_go(path):
    lines = [{"clicked": n % 2 == 0, "asin": f"000{n % 3}", "style": {"size": "L"}} for n in range(60)]
    lines[55] |= {"vote": 12.5, "tags": ["a", "b"], "verified": True, "shop_id": 7}
    draft = drafted(path, gzip.compress("".join(f"{json.dumps(line)}\n" for line in lines).encode()))
    assert kinds_of(draft) == {
        "clicked": "label",
        "asin": "categorical string",
        "style": "ignore",
        "vote": "categorical float",
        "tags": "categorical string",
        "verified": "categorical integer",
        "shop_id": "categorical integer",
    }
    assert run(draft, path).list_columns == ["tags"]
    assert values_of(path, "asin") == ["0000", "0001", "0002"]


def test_parquet_in_folders_with_values_in_their_names(path):
    table = pa.table(
        {
            "label": [True, False],
            "shop": [12345678901234.0, float("nan")],
            "seen": [[1, None], None],
            "at": [datetime.datetime(2024, 3, 1, 9), None],
            "on": [datetime.date(2024, 3, 1), None],
            "brand": pa.array(["007", "x"]).dictionary_encode(),
            "deep": [{"a": 1}, None],
            "blob": [b"\xff", b""],
        }
    )
    for folder in ("day=2024-03-01/country=de", "day=2024-03-02/country=__HIVE_DEFAULT_PARTITION__"):
        (path / folder).mkdir(parents=True)
        pq.write_table(table, path / folder / "part-0.parquet")
    (path / "_SUCCESS").touch()
    draft = drafted(path)
    assert kinds_of(draft) == {
        "label": "label",
        "shop": "categorical integer",
        "seen": "categorical integer",
        "at": "keep timestamp",
        "on": "keep timestamp",
        "brand": "categorical string",
        "deep": "ignore",
        "blob": "ignore",
        "day": "keep timestamp",
        "country": "categorical string",
    }
    assert run(draft, path).splits["train"].samples == 4
    assert (values_of(path, "shop"), values_of(path, "country")) == (["12345678901234"], ["de"])


def test_an_archive_is_drafted_from_its_labelled_log(path):
    members = {"readme.txt": "Ours", "test.txt": text_of(row[1:] for row in ROWS), "train.txt": text_of(ROWS)}
    with tarfile.open(path, "w:gz") as archive:
        for name, text in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    assert run(drafted(path, label="column_1"), path).splits["train"].samples == 4


def test_recbole_names_are_made_safe_and_the_suggested_rule_works(path):
    header = ["user_id:token", "item_id:token", "rating:float", "tags:token_seq", "timestamp:float"]
    rows = [["7", str(n), str(n + 1), "red big", f"88125094{n}.0"] for n in range(5)]
    draft = drafted(path, text_of([header, *rows], "\t"))
    assert [(name, column["aliases"]) for name, column in columns_of(draft).items()] == [
        (name.partition(":")[0], [name]) for name in header
    ]
    assert "label" not in kinds_of(draft).values()
    assert kinds_of(draft)["rating"] == "ignore float"
    manifest = run(draft.replace('# { name = "label"', '{ name = "label"'), path)
    assert (manifest.id_columns, manifest.list_columns) == (["user_id", "item_id"], ["tags"])
    assert pq.read_table(path.parent / "dataset/train")["label"].to_pylist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(("yes", "no"), [("1", "-1"), ("Yes", "No"), ("true", "false")])
@pytest.mark.parametrize("name", ["order", "user", "it sold", "label"])
def test_a_label_that_is_asked_for_is_read_as_0_and_1(path, name, yes, no):
    run(drafted(path, f"item,{name}\nhat,{yes}\nmug,{no}\npen,{no}\n", label=name.upper()), path)
    assert pq.read_table(path.parent / "dataset/train")["label"].to_pylist() == [1, 0, 0]


def test_no_label_is_picked_among_several(path):
    draft = drafted(path, "item,clicked,converted\nhat,1,0\nmug,0,0\n")
    assert "label" not in kinds_of(draft).values()
    assert "If it is clicked or converted, draft again with --label NAME" in draft
    assert kinds_of(drafted(path, label="clicked"))["converted"] == "ignore float"
    with pytest.raises(SettingsError, match=r"--label sold is no column of .*log, which has item, clicked, converted"):
        drafted(path, label="sold")


def test_likely_labels_come_first_in_the_hint(path):
    names = [*(f"flag_{letter}" for letter in "abcdefghij"), "did_install", "item"]
    draft = drafted(path, text_of([names, ["1"] * 11 + ["hat"], ["0"] * 11 + ["mug"]]))
    assert "If it is did_install or flag_a or" in draft


def test_lists_share_no_table_by_an_accident_of_names(path):
    draft = drafted(path, "1\tu1\tred,big\n0\tu2\tred\n0\tu1\tbig,tall\n", label="column_1")
    assert columns_of(draft)["column_3"].keys() >= {"max_length"}
    assert "table" not in columns_of(draft)["column_3"]


def test_the_suggested_rule_sees_no_space_after_a_delimiter(path):
    draft = drafted(path, "".join(f"{20 + n}, {'below' if n % 5 else 'high'}\n" for n in range(20)), label="column_2")
    run(draft.replace('# { name = "label"', '{ name = "label"'), path)
    assert pq.read_table(path.parent / "dataset/train")["label"].to_pylist() == [1, 0, 0, 0, 0] * 4


def test_keys_that_are_data_are_left_out(path):
    draft = drafted(path, "".join(json.dumps({"y": n % 2, "item": "a", f"f{n}": 1}) + "\n" for n in range(5000)))
    assert list(columns_of(draft)) == ["y", "item"]
    assert "Left out: 5,000 keys" in draft


def test_an_encoding_is_not_guessed(path):
    draft = drafted(path, "y,user,item\n1,u1,café\n0,u2,crème\n".encode("cp1252"))
    assert "encoding" not in tomllib.loads(draft)
    assert '# encoding = "cp1252"' in draft
    assert run(draft, path).id_columns == ["user"]


def test_text_from_the_log_stays_text(tmp_path):
    names = ['a" }, { name = "b', "\x1b[2Jc", "d\nwhere = 'x'", "row", "\u202ee", "f\\", "g" * 200]
    lines = [{"y": n % 2} | dict.fromkeys(names, "\x1b]0;x\x07\n]") for n in range(3)]
    log = tmp_path / "a\nb\x1b[31m.jsonl"
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    draft = CliRunner().invoke(cli.app, ["schema", str(log)]).stdout
    assert all(printable(line) == line for line in draft.split("\n"))
    assert list(tomllib.loads(draft)) == ["columns"]
    assert [column["aliases"][0] for column in list(columns_of(draft).values())[1:]] == names
    assert len(run(draft, log).tables) == len(names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"y,item\n", "has no rows"),
        ("y,item\n1,hat\n".encode("utf-16-le"), "set `encoding`"),
        (b'[{"a": 1},\n{"a": 2}]', "it is one JSON array"),
        (b'{"a": 1}\n' + b"[" * 100_000, "JSON Lines, .* line 2 is none"),
        (b"y\n1\n0\n", "no column that could be categorical"),
        (gzip.compress(b"y,item\n1,hat\n" * 100)[:-10], "cut off or damaged"),
    ],
    ids=range(7),
)
def test_what_is_no_log_is_refused_by_cause(path, content, message):
    with pytest.raises(InputError, match=message):
        drafted(path, content)
