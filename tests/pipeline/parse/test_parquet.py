"""Parquet whose values take a thousand times their place in the file."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import preprocess, schema
from hotset.pipeline.parse import parquet
from tests.pipeline.parse.own import ITEM, LABEL, write_schema

LINES = 20_000
MOST_BYTES = 1 << 20


def strings(codes):
    return pa.DictionaryArray.from_arrays(
        pa.array(codes, pa.int32()), ["short", *(f"{n}".rjust(2000, "x") for n in range(9))]
    )


def lists(lengths, entries):
    return pa.ListArray.from_arrays(pa.array(np.cumsum([0, *lengths]), pa.int32()), entries(sum(lengths)))


EXPANDING = {
    "a dictionary": (lambda: strings(np.arange(LINES) % 10), {}),
    "a dictionary, with Arrow's schema": (lambda: strings(np.arange(LINES) % 10), {"store_schema": True}),
    "long values only at the end": (lambda: strings(np.arange(LINES) > LINES * 0.7), {}),
    "common prefixes": (
        lambda: strings(1 + np.arange(LINES) % 9).cast(pa.string()),
        {"use_dictionary": False, "column_encoding": {"item": "DELTA_BYTE_ARRAY"}},
    ),
    "no dictionary": (lambda: strings(np.arange(LINES) % 10).cast(pa.string()), {"use_dictionary": False}),
    "long lists": (lambda: lists([200] * LINES, lambda count: np.zeros(count, np.int64)), {}),
    "long lists only at the end": (
        lambda: lists([0] * 19_000 + [3000] * 1000, lambda count: np.zeros(count, np.int64)),
        {},
    ),
    "lists of long values": (lambda: lists([1] * LINES, lambda count: strings(np.ones(count)).cast(pa.string())), {}),
}


@pytest.mark.parametrize("case", EXPANDING)
def test_it_is_decoded_in_small_pieces(case, tmp_path):
    column, options = EXPANDING[case]
    table = pa.table({"y": np.arange(LINES) % 2, "item": column()})
    pq.write_table(table, tmp_path / "log", compression="zstd", **{"store_schema": False} | options)
    plain = table["item"].cast(pa.string()) if pa.types.is_dictionary(table["item"].type) else table["item"]
    assert plain.nbytes > 10 * MOST_BYTES > 20 * (tmp_path / "log").stat().st_size

    sizes = []
    for piece in parquet.tables_of(str(tmp_path / "log"), range(1), ["y", "item"], ["item"], MOST_BYTES):
        decoded = piece["item"].dictionary_decode() if pa.types.is_dictionary(piece["item"].type) else piece["item"]
        sizes.append((piece.num_rows, decoded.nbytes))
    assert sum(lines for lines, _ in sizes) == LINES
    assert max(size for _, size in sizes) < 3 * MOST_BYTES

    item = ITEM + ", max_length = 1" * pa.types.is_list(plain.type)
    manifest = preprocess(tmp_path / "log", tmp_path / "out", schema=write_schema(tmp_path, LABEL, item), holdout=0)
    assert manifest.splits["train"].samples == LINES


def test_a_draft_reads_only_some_of_it(tmp_path):
    pq.write_table(
        pa.table({"y": np.arange(LINES) % 2, "item": strings(np.ones(LINES))}), tmp_path / "log", store_schema=False
    )
    rows = int(schema(tmp_path / "log").split("the first ")[1].split()[0].replace(",", ""))
    assert 1000 < rows < 5000
