"""JSON Lines, whose keys come and go."""

import json

import pytest

from hotset.schemas import InputError
from tests.pipeline.parse.own import ITEM, LABEL, rejected, run, write_schema
from tests.pipeline.shop import read, write

NUMBER = 'name = "n", role = "categorical", type = "integer"'
PRICE = 'name = "price", role = "dense", transform = "none"'
HAT = '{"y": 1, "item": "hat"}'


def test_values_of_any_type(tmp_path):
    records = [
        {"Y": True, "price": "2.5", "n": 7.0, "item": 12},
        {"Y": 0, "price": None, "n": 2**62 + 1, "item": 'é"\n', "other": [{"n": 1}]},
        {"Y": "1", "price": True, "n": "7"},
        {"y": 0.0, "price": float("nan"), "n": float("nan"), "item": float("nan"), "other": float("inf")},
        {"y": 1, "price": 1e-3, "n": 1e3, "item": 10**25},
    ]
    expected = [(1, 2.5, "7", "12"), (0, 0, str(2**62 + 1), 'é"\n'), (1, 1, "7", None), (0, 0, None, None)]
    expected += [(1, pytest.approx(0.001), "1000", str(10**25))]
    assert run(tmp_path, "\n\n".join(map(json.dumps, records)), LABEL, PRICE, NUMBER, ITEM) == expected


def test_a_kept_empty_string_survives_where_the_form_has_one(tmp_path):
    note = 'name = "note", role = "keep"'
    log = '{"y": 1, "item": "", "note": ""}\n{"y": 0, "item": "a", "note": null}\n'
    expected = [(1, None, ""), (0, "a", None)]
    assert run(tmp_path, log, LABEL, ITEM, note) == expected
    assert (
        run(tmp_path, {"y": [1, 0], "item": ["", "a"], "note": ["", None]}, LABEL, ITEM, note, overwrite=True)
        == expected
    )


BAD_LINES = {
    '{"y": 1, "item": "ha': "is not JSON, or is cut off, at byte 21",
    '{"y": 1, "item": undefined}': "is not JSON, or is cut off, at byte 18",
    '{"y": 1}{"y": 0}': "is not JSON",
    "[1, 2]": "no JSON object",
    '{"y": 1, "item": "\udce9"}': "not UTF-8",
    '{"item": "hat"}': "is not a label",
    '{"y": 1, "item": ["a"]}': "column item: its value is an array .* `max_length`",
    '{"y": 1, "item": {"id": "a"}}': "column item: its value is an array or an object",
    '{"y": 1, "item": "a", "ITEM": "b"}': "column item: it has the column twice",
    '{"y": 1, "deep": ' + "[" * 100_000 + "]" * 100_000 + "}": "nested more deeply than the limit of 128",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=lambda line: ascii(line[:25]))
def test_a_bad_line(line, tmp_path):
    with pytest.raises(InputError, match=f"line 3.*{BAD_LINES[line]}"):
        run(tmp_path, f"{HAT}\n\n{line}\n{HAT}\n".encode(errors="surrogateescape"), LABEL, ITEM)


def test_a_damaged_first_line_does_not_make_json_pass_for_csv(tmp_path):
    log = '{"y": 1, "item": "ha\n{"it\'s": 0, "y": 1, "item": "hat"}\n{"y": 0, "item": "mug"}\n'
    assert run(tmp_path, log, LABEL, ITEM, on_bad_row="skip") == [(1, "hat"), (0, "mug")]


def test_bad_lines_are_set_aside(tmp_path, small_tasks):
    good = [json.dumps({"y": n % 2, "item": f"i{n}"}) for n in range(3000)]
    bad = list(BAD_LINES)[:4]
    lines = [line for n, line in enumerate(good) for line in ([line, bad[n // 700 % 4]] if n % 700 == 5 else [line])]
    assert run(tmp_path, "\n".join(lines), LABEL, ITEM, on_bad_row="skip") == [(n % 2, f"i{n}") for n in range(3000)]
    assert rejected(tmp_path) == [(n + 1, n, None, line) for n, line in enumerate(lines) if line in bad]


@pytest.mark.parametrize("indent", [None, 1])
def test_one_array_is_refused_as_such(indent, tmp_path):
    with pytest.raises(InputError, match="it is one JSON array"):
        run(tmp_path, json.dumps([json.loads(HAT)] * 50_000, indent=indent), LABEL, ITEM)


def test_any_declared_spelling_counts_on_any_line(tmp_path, small_tasks):
    spellings = ['"sku": "a"', '"item": "a"', '"SKU": "a"', '"sku": "a", "item": "a"', '"sku": null, "Item": "a"']
    log = "".join(f'{{"y": 1, {spelling}}}\n' * 2000 for spelling in spellings)
    assert run(tmp_path, log, LABEL, ITEM + ', aliases = ["sku"]') == [(1, "a")] * 10_000


@pytest.mark.parametrize("files", [["1", "2"], ["1", "1"]], ids=["in the next file", "further down"])
@pytest.mark.parametrize("key", ["itemId", "item_id", "items"])
def test_a_similar_key_in_a_columns_stead_is_an_error(files, key, tmp_path, small_tasks):
    (tmp_path / "logs").mkdir()
    for name, line in zip(files, [HAT, HAT.replace("item", key)], strict=True):
        with (tmp_path / "logs" / name).open("a") as file:
            file.write(f"{line}\n" * 7000)
    with pytest.raises(InputError, match=f"logs/{files[1]} has the key '{key}' on lines without item.*`aliases`"):
        read(tmp_path / "logs", tmp_path, write_schema(tmp_path, LABEL, ITEM))


def test_a_similar_key_that_also_stands_beside_the_column_is_another(tmp_path):
    log = '{"y": 1, "item_type": "t"}\n{"y": 0, "item": "hat", "item_type": "t"}\n'
    assert run(tmp_path, log, LABEL, ITEM) == [(1, None), (0, "hat")]


def test_a_file_that_never_has_a_key_is_named(tmp_path, capsys):
    write(tmp_path / "logs/1", [HAT])
    write(tmp_path / "logs/2", ['{"y": 0, "sku": "mug"}'])
    read(tmp_path / "logs", tmp_path, write_schema(tmp_path, LABEL, ITEM))
    assert "logs/2 has the key item, so its values are missing" in capsys.readouterr().err


def test_a_lines_own_value_comes_before_its_folders(tmp_path):
    write(tmp_path / "item=cap/log", ['{"y": 1}'] * 50 + [HAT, '{"y": 0, "item": null}'])
    samples = read(tmp_path / "item=cap", tmp_path, write_schema(tmp_path, LABEL, ITEM))
    assert [sample["item"] for sample in samples] == ["cap"] * 50 + ["hat", None]
