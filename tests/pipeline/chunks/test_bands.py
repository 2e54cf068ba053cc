"""A wide log's columns go in bands, which changes no result."""

import math
import random

import pytest

from hotset.pipeline import Coverage, apply, preprocess, verify
from hotset.pipeline.chunks import bands
from hotset.schemas.logs import LogSchema
from tests.pipeline.audit import audit, data_files, order_of_merit, stored_order

TYPES = [*["hex"] * 6, *["string"] * 5, "integer", "hex", "integer", "string"]
TRANSFORMS = ["log1p", "log1p", "log1p", "none", "log1p"]


@pytest.fixture
def wide(tmp_path, monkeypatch):
    """All columns draw from the same few values, so one that was taken for another's would show."""
    monkeypatch.setattr(bands, "MOST_BANDS", 3)
    columns = ['{name = "y", role = "label"}']
    columns += [f'{{name = "d{n}", role = "dense", transform = "{how}"}}' for n, how in enumerate(TRANSFORMS)]
    columns += [f'{{name = "c{n}", role = "categorical", type = "{kind}"}}' for n, kind in enumerate(TYPES)]
    (tmp_path / "schema.toml").write_text(f"columns = [{', '.join(columns)}]")
    draw = random.Random(0)
    samples = []
    with (tmp_path / "log").open("w") as log:
        for _ in range(1400):
            numbers = [draw.randrange(-n, 9) for n in range(len(TRANSFORMS))]
            ids = [f"{10**7 + int(draw.paretovariate(0.2 + n / 9)) % 5000}" for n in range(len(TYPES))]
            ids = [id_ if draw.random() > 0.1 and n != 2 else "" for n, id_ in enumerate(ids)]
            dense = [x if how == "none" else math.log1p(max(x, 0)) for x, how in zip(numbers, TRANSFORMS, strict=True)]
            samples.append((draw.randrange(2), dense, ids))
            print(samples[-1][0], *numbers, *ids, sep="\t", file=log)
    return samples


def test_a_band_is_of_one_kind(wide, tmp_path):
    schema = LogSchema.load(tmp_path / "schema.toml")
    assert bands.table_bands(schema) == (range(5), range(5, 6), range(6, 11), range(11, 14), range(14, 15))


@pytest.mark.usefixtures("small_tasks", "small_files")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"selection": "frequency", "min_count": 2},
        {"max_table_rows": 30},
        {"selection": "fae", "embedding_dim": 999},
    ],
    ids=str,
)
def test_bands_give_what_single_columns_do(wide, tmp_path, monkeypatch, options):
    def run(name):
        preprocess(tmp_path / "log", tmp_path / name, schema=tmp_path / "schema.toml", hot_budget="30%", **options)
        return tmp_path / name

    out = run("out")
    audit(out, wide)
    assert verify(out) == []
    if options.get("selection") != "fae":
        limits = {"min_count": options.get("min_count", 1), "max_values": 28 if "max_table_rows" in options else None}
        assert stored_order(out) == order_of_merit(wide[:1200], options.get("selection", "samples"), **limits)
    apply(out, tmp_path / "log", tmp_path / "applied")
    audit(tmp_path / "applied", wide, train_rows=wide[:1200])

    monkeypatch.setattr(bands, "MOST_BANDS", 64)
    single = run("single")
    assert data_files(out) == data_files(single)
    assert Coverage.load(out) == Coverage.load(single)
