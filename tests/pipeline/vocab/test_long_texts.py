"""Long values with a common start, as URLs have, are sorted in small tasks or refused."""

import random

import pytest

from hotset.pipeline.runtime.resources import Geometry
from hotset.pipeline.vocab import rank
from hotset.schemas import InputError
from tests.pipeline.audit import read_vocabulary
from tests.pipeline.shop import CASES, read, write

SCHEMA = CASES / "parquet_nan/schema.toml"
GEOMETRY = Geometry(partition_entries=20_000, range_rows=8_000)


def urls(count, shared):
    draw = random.Random(0)
    return [f"{'https://shop.example/':/<{shared}}{draw.getrandbits(64):016x}" for _ in range(count)]


@pytest.mark.parametrize("shared", [2000, 8000])
def test_no_task_sorts_more_than_its_share(shared, tmp_path, monkeypatch):
    sorted_bytes = []
    order_of = rank.merit.order_of

    def measured(tables):
        sorted_bytes.append(sum(rows.values.nbytes for rows in tables.values()))
        return order_of(tables)

    monkeypatch.setattr(rank.merit, "order_of", measured)
    monkeypatch.setattr("hotset.pipeline.runtime.resources.GEOMETRY", GEOMETRY)
    values = urls(1_200_000 // shared, shared)
    found = read(write(tmp_path / "log", [f"1,{value}" for value in values]), tmp_path, SCHEMA)

    assert [sample["shop"] for sample in found] == values
    assert read_vocabulary(tmp_path / "out", "shop")["value"][2:] == sorted(values)
    assert max(sorted_bytes) < sum(sorted_bytes) / 4


def test_too_many_that_no_bound_can_part_are_refused(tmp_path, small_tasks, monkeypatch):
    monkeypatch.setattr(rank, "_COPIES_IN_A_SORT", 2000)  # so that 0.4 MB weigh as 200 MB do
    log = write(tmp_path / "log", [f"1,{value}" for value in urls(40, 10_000)])
    with pytest.raises(InputError, match=r"column shop .* first 8,192 characters .* --workers 1 --memory") as refusal:
        read(log, tmp_path, SCHEMA, memory="768MiB")
    enough = str(refusal.value).split()[-1].rstrip(".")
    assert len(read(log, tmp_path, SCHEMA, workers=1, memory=enough)) == 40
