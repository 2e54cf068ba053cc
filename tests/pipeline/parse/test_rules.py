"""Computed columns and the filter."""

import json
import random

import pyarrow.parquet as pq
import pytest

from hotset.pipeline import apply, preprocess, verify
from hotset.schemas import InputError, SettingsError
from tests.pipeline.audit import data_files
from tests.pipeline.parse.own import ITEM, LABEL, rejected, run, write_log, write_schema
from tests.pipeline.shop import samples_of, write

RAW = [
    LABEL,
    ITEM,
    'name = "n", role = "ignore", type = "integer"',
    'name = "time", role = "ignore", type = "timestamp"',
    'name = "note", role = "ignore"',
]
LOG = "y,item,n,time,note\n1,a|b,7,2024-03-01T09:15:00+02:00,\n0,c,,1511544070,\n"


def computed(sql, kind='role = "categorical", type = "integer"'):
    return f'name = "hour", {kind}, sql = {json.dumps(sql)}'


@pytest.mark.parametrize(
    ("sql", "kind", "expected"),
    [
        ("extract(hour from time)", "integer", ["7", "17"]),
        ("n IN (7, 8)", "integer", ["1", None]),
        ("ROUND(1.0 / (n * 1000000) * 7e9)", "integer", ["1000", None]),
        ("n * .5 IN (-1.5, 3.5) AND n < 7.5e0", "integer", ["1", None]),
        ("FLOOR(n / 2)", "integer", ["3", None]),
        ("time > TIMESTAMP '2020-01-01 00:00:00'", "integer", ["1", "0"]),
        ("time < '2024-03-01 07:15:01'", "integer", ["1", "1"]),
        ("CONCAT(item, '; (select', n)", "string", ["a|b; (select7", "c; (select"]),
        ("'web'", "string", ["web", "web"]),
        ("CASE WHEN n > 1 THEN 'big' END", "string", ["big", None]),
        ("NULLIF(item, 'c')", "string", ["a|b", None]),
        ("HOUR(TO_TIMESTAMP(n * 3600) AT TIME ZONE 'Asia/Tokyo')", "integer", ["16", None]),
        ("CASE WHEN item ~ '^[0-9]+$' THEN CAST(item AS INT) ELSE 0 END", "integer", ["0", "0"]),
    ],
)
def test_a_computed_id(sql, kind, expected, tmp_path):
    samples = run(tmp_path, LOG, *RAW, computed(sql, f'role = "categorical", type = "{kind}"'))
    assert [sample[-1] for sample in samples] == expected


def test_rules_give_lists_times_weights_and_dense_values(tmp_path):
    rules = [
        """name = "tags", role = "categorical", type = "string", table = "item", max_length = 4, sql = "STRING_TO_ARRAY(item, '|')" """,  # noqa: E501
        'name = "half", role = "dense", transform = "none", sql = "n / 2"',
        'name = "w", role = "weight", sql = "CASE WHEN y = 1 THEN 3 END"',
        'name = "at", role = "keep", type = "timestamp", sql = "n * 1000 / 1000"',
    ]
    schema = write_schema(tmp_path, *RAW, *rules)
    preprocess(write_log(tmp_path, LOG), tmp_path / "out", schema=schema, holdout=0)
    first, second = pq.read_table(tmp_path / "out/train/hot").to_pylist()
    assert (first["half"], first["w"], first["at"].timestamp(), len(first["tags"])) == (3.5, 3, 7, 2)
    assert (second["half"], second["w"], second["at"], second["tags"]) == (0, 1, None, [second["item"]])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("n +", "does not parse: it has its end where a value must come"),
        ("n) FROM self WHERE (1 = 1", "brackets do not match"),
        ("n -- half", "no comment"),
        ("'open", "does not parse"),
        ("m + 1", "names the column m, which the schema lacks"),
        ("N + 1", "lacks. Write n"),
        ("LENGTH(note)", "note, which has no `type`"),
        ("hour + 1", "is computed itself"),
        ("item", "gives VARCHAR, and the column is of the type integer"),
        ("item > 1", r"gives \(VARCHAR, BIGINT\) to >"),
        ("item ~ '('", "cannot be run: regex"),
        ("n >= ALL(n)", "outside its row with ALL"),
        ("LOG(n, 2)", "disagree on which is the base"),
        ("SOUNDEX(item)", "has SOUNDEX, which rules do not have"),
        ("EXTRACT(HOUR FROM CAST(n AS TIMESTAMP))", "a number has no unit. TO_TIMESTAMP"),
        ("time > TIMESTAMP '2024-03-01 01:00:00+02:00'", "Write TIMESTAMPTZ"),
        ("time > '1 March'", "'1 March' cannot be cast"),
        ("HOUR(time AT TIME ZONE '+02:00')", "disagree on offsets"),
        ("HOUR(time AT TIME ZONE 'Mars/Olympus')", "Mars/Olympus"),
        ("(" * 12 + "n" + " BETWEEN 0 AND 1)" * 12, "more than 5,000 parts"),
        ("MAX(n)", "outside its row with MAX"),
        ("COUNT(*) % 2", "outside its row"),
        ("n IN (1, 2) OR n > avg(n)", "outside its row with avg"),
        ("LAG(n) OVER (ORDER BY n) / 2", "outside its row"),
        ("FLOOR(RANDOM() / 2)", "outside its row with RANDOM"),
        ("UNNEST(STRING_TO_ARRAY(item, '|'))", "outside its row"),
        ("time < NOW()", "reads the clock"),
        ("time < current_date", "reads the clock"),
        ("n > (SELECT MAX(a) FROM read_csv('other.csv'))", "subquery, which reaches outside its row"),
        ("n IN (FROM read_csv('other.csv'))", "subquery"),
        ("(" * 13 + "n" + ")" * 13, "nested more deeply than the limit of 12"),
        ("n" + "+1" * 201, "more operators than the limit of 200"),
        ("n" + " + 1" * 1024, "4,097 characters, and the limit is 4,096"),
    ],
    ids=lambda value: value[:20],
)
def test_a_rule_is_refused_before_any_work(sql, message, tmp_path):
    with pytest.raises(SettingsError, match=f"column '?hour.*{message}"):
        preprocess(tmp_path / "not there", tmp_path / "out", schema=write_schema(tmp_path, *RAW, computed(sql)))


@pytest.mark.parametrize("name", ["user", "current_date", "date", "timestamp", "count", "year"])
def test_a_column_named_like_a_word_of_sql(name, tmp_path):
    column = f'name = "{name}", role = "ignore", type = "integer"'
    assert run(tmp_path, "1,a,7\n", LABEL, ITEM, column, computed(f"{name} + 1")) == [(1, "a", "8")]


def test_the_longest_rule_runs(tmp_path):
    assert run(tmp_path, LOG, *RAW, computed("n" + "+1" * 200))[0][-1] == "207"


def test_a_filter_must_be_true_or_false(tmp_path):
    with pytest.raises(SettingsError, match="`where` gives BIGINT, and must give true or false"):
        run(tmp_path, LOG, *RAW, keys='where = "n"')


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (computed("CAST(item AS INT)"), "its sql fails on this row: 'x' cannot be cast to BIGINT"),
        (computed("9223372036854775807 + (n = 2)::int"), "its sql fails on this row: .* overflows"),
        (computed("n % (n - 2)"), "divides '2' by zero"),
        (computed("1 / (n - 2)", 'role = "dense", transform = "none"'), "its sql gives inf"),
        (computed("SQRT(1 - n * (3 - n) / 2 - (n = 2)::int)", 'role = "dense", transform = "none"'), "gives nan"),
        (computed("(n - 1) / 2"), "'0.5' is not a 64-bit integer"),
        (computed("n * n - 4 * n + 3", 'role = "weight"'), "'-1' is a negative weight"),
    ],
)
def test_a_value_that_fails_in_a_rule_is_a_bad_row(column, message, tmp_path):
    log = "y,item,n,time\n1,5,1,\n\n0,x,2,\n0,6,3,\n0,6,not a number,\n"
    with pytest.raises(InputError, match=f"log, line 4, column hour: .*{message}"):
        run(tmp_path, log, *RAW, column)
    assert len(run(tmp_path, log, *RAW, column, on_bad_row="skip")) == 2
    assert rejected(tmp_path) == [(4, 1, "hour", "0,x,2,"), (6, 3, "n", "0,6,not a number,")]


def test_the_filter_guards_the_rules(tmp_path):
    log = "y,item,n,time\n1,5,,\n0,x,,\n0,6,,\n"
    samples = run(tmp_path, log, *RAW, computed("CAST(item AS INT)"), keys="where = \"item <> 'x'\"")
    assert samples == [(1, "5", "5"), (0, "6", "6")]


def test_a_filter_that_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="where"):
        run(tmp_path, LOG, *RAW, keys='where = "n > 100"')


EVENTS = [
    ITEM,
    'name = "kind", role = "ignore", type = "string"',
    'name = "price", role = "ignore", type = "float"',
    'name = "bought", role = "label", sql = "kind = \'buy\'"',
    'name = "cheap", role = "categorical", type = "integer", sql = "price < 5"',
]
NO_TESTS = "where = \"kind <> 'test'\""


def test_a_label_that_a_rule_cannot_give(tmp_path):
    with pytest.raises(InputError, match="line 2, column bought: its sql gives NULL"):
        run(tmp_path, "hat,buy,1\nmug,,2\n", *EVENTS)


def test_a_rule_that_gives_one_label_alone(tmp_path, capsys):
    run(tmp_path, "hat,Buy,1\nmug,View,2\n", *EVENTS)
    assert "Warning: the sql of bought gives all 2 samples the label 0" in capsys.readouterr().err


def test_a_space_after_each_delimiter_does_not_reach_the_rules(tmp_path):
    assert run(tmp_path, "hat, buy, 1\nmug, view, 9\n", *EVENTS) == [(1, "hat", "1"), (0, "mug", "0")]


def test_a_string_that_spells_a_whole_number_equals_its_literal(tmp_path):
    found = run(tmp_path, "1,1.0\n0,1.10\n0,2\n", LABEL, ITEM, computed("item IN ('1.0', '1.1')"))
    assert found == [(1, "1", "1"), (0, "1.10", "0"), (0, "2", "0")]


def test_a_computed_time_can_order_the_holdout(tmp_path):
    log = "".join(f"{n % 2},i{n},{1717372800000 - n * 1000}\n" for n in range(14))
    time = 'name = "t", role = "keep", type = "timestamp", sql = "n / 1000"'
    schema = write_schema(tmp_path, *RAW[:3], time)
    preprocess(write_log(tmp_path, log), tmp_path / "out", schema=schema, holdout_by="t")
    assert pq.read_table(tmp_path / "out/test")["row"].to_pylist() == [0]


@pytest.mark.parametrize("header", [[], ["price,item"]])
def test_apply_leaves_out_the_rules_that_need_the_label(header, tmp_path):
    run(tmp_path, "hat,buy,1\nmug,test,2\nmug,view,9\n", *EVENTS, keys=NO_TESTS)
    lines = [*header, "9,hat", "2,mug"] if header else ["hat,9", "mug,2"]
    apply(tmp_path / "out", write(tmp_path / "new", lines), tmp_path / "applied")
    assert samples_of(tmp_path / "applied") == [{"item": "hat", "cheap": "0"}, {"item": "mug", "cheap": "1"}]
    with pytest.raises(InputError, match="lacks the schema's column price"):
        apply(tmp_path / "out", write(tmp_path / "new", ["item,kind", "hat,buy"]), tmp_path / "lacking")


@pytest.mark.parametrize("form", ["text", "json", "parquet"])
def test_rules_against_plain_python_for_any_tasks(form, tmp_path, request):
    draw = random.Random(1)
    rows = [
        {"item": f"i{draw.randrange(50)}", "kind": draw.choice(["buy", "view", "test"]), "price": draw.randrange(10)}
        for _ in range(4000)
    ]
    content = {
        "text": "".join("{item},{kind},{price}\n".format(**row) for row in rows),
        "json": "\n".join(map(json.dumps, rows)),
        "parquet": {name: [row[name] for row in rows] for name in rows[0]},
    }[form]
    kept = {n: row for n, row in enumerate(rows) if row["kind"] != "test"}
    expected = [(row["kind"] == "buy", row["item"], str(int(row["price"] < 5))) for row in kept.values()]
    assert run(tmp_path, content, *EVENTS, keys=NO_TESTS, workers=1) == expected
    assert pq.read_table(tmp_path / "out/train/hot")["row"].to_pylist() == list(kept)
    assert verify(tmp_path / "out") == []

    request.getfixturevalue("small_tasks")
    manifest = preprocess(tmp_path / "log", tmp_path / "again", schema=tmp_path / "schema.toml", holdout=0, workers=2)
    assert data_files(tmp_path / "again") == data_files(tmp_path / "out")
    assert (manifest.inputs[0].filtered, manifest.requires) == (len(rows) - len(kept), ("rules",))
