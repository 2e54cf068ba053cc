import hashlib
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import verify

HOT, COLD, VOCABULARY = ("train/hot/part-00000.parquet", "train/cold/part-00000.parquet", "vocab/C3/part-00000.parquet")


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "copy")


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def forge(dataset, path, table):
    """Replace a file and put its manifest entry right, so that no checksum gives it away."""
    pq.write_table(table, dataset / path)
    content = (dataset / path).read_bytes()
    facts = {"rows": table.num_rows, "bytes": len(content), "checksum": f"sha256:{hashlib.sha256(content).hexdigest()}"}
    edit_json(
        dataset / "manifest.json",
        lambda m: next(f for f in m["shards"] + m["vocabulary"] if f["path"] == path).update(facts),
    )


def forge_value(dataset, path, column, index, change):
    table = pq.read_table(dataset / path)
    values = table[column].to_pylist()
    values[index] = change(values)
    forge(
        dataset, path, table.set_column(table.column_names.index(column), column, pa.array(values, table[column].type))
    )


def move_a_cold_sample(dataset):
    hot, cold = pq.read_table(dataset / HOT), pq.read_table(dataset / COLD)
    forge(dataset, HOT, pa.concat_tables([hot, cold[:1]]).sort_by("row"))
    forge(dataset, COLD, cold[1:])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


FAULTS = {
    f"{HOT} is damaged: its checksum": lambda d: flip_a_bit(d / HOT),
    f"{VOCABULARY} is damaged: its checksum": lambda d: flip_a_bit(d / VOCABULARY),
    f"{COLD} is missing": lambda d: (d / COLD).unlink(),
    "train/hot/part-00001.parquet: a stray file": lambda d: shutil.copy(d / HOT, d / "train/hot/part-00001.parquet"),
    f"{HOT}: 1 cold samples are in this hot shard": move_a_cold_sample,
    f"{COLD}: its column C3 has a value out of range": lambda d: forge_value(d, COLD, "C3", 0, lambda _: 10**6),
    f"{COLD}: its column I1 has a value out of range": lambda d: forge_value(d, COLD, "I1", 0, lambda _: float("nan")),
    f"{COLD} is damaged or unreadable: it has nulls": lambda d: forge_value(d, COLD, "C3", 0, lambda _: None),
    f"{COLD}: its columns are not": lambda d: forge(d, COLD, pq.read_table(d / COLD).drop_columns("I1")),
    "train: 1 samples are there more than once": lambda d: forge_value(d, HOT, "row", 1, lambda rows: rows[0]),
    "train: 1 samples are in no shard": lambda d: forge(d, HOT, pq.read_table(d / HOT)[1:]),
    f"{VOCABULARY}: the counts of 1 ids": lambda d: forge_value(
        d, VOCABULARY, "count", 5, lambda counts: counts[5] + 1
    ),
    "`id_space` is not the digest": lambda d: forge_value(d, VOCABULARY, "value", 5, lambda _: "00000000"),
    "`num_embeddings` is not": lambda d: edit_json(
        d / "manifest.json", lambda m: m["tables"][2].update(num_embeddings=9999)
    ),
    "`hot_rows` is not": lambda d: edit_json(d / "manifest.json", lambda m: m["tables"][2].update(hot_rows=3)),
    "`chosen` is not what": lambda d: edit_json(
        d / "report/coverage.json", lambda r: r["chosen"].update(hot_samples=0.99)
    ),
    "`frequency_curve` is not": lambda d: edit_json(d / "report/coverage.json", lambda r: r["frequency_curve"].pop(3)),
    "`splits` is not what": lambda d: forge_value(d, HOT, "label", 0, lambda labels: 1 - labels[0]),
    "coverage.json is missing": lambda d: (d / "report/coverage.json").unlink(),
}


def test_a_sound_copy(copy):
    (copy / "notes.txt").write_text("not in a shard folder")
    assert verify(copy) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(copy, fault):
    FAULTS[fault](copy)
    faults = verify(copy)
    assert any(fault in found for found in faults), faults


def test_a_count_of_zero_in_the_vocabulary_is_named(copy):
    forge_value(copy, VOCABULARY, "count", 5, lambda _: 0)
    assert any(f"{VOCABULARY}: the counts of 1 ids" in found for found in verify(copy))


def test_several_faults_are_all_named(copy):
    chosen = list(FAULTS)[:4]
    for fault in chosen:
        FAULTS[fault](copy)
    assert all(fault in "\n".join(verify(copy)) for fault in chosen)
