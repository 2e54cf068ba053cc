"""Kept columns in a chunk's spill, which has no nulls: their values, and a flag for each that says if it is there."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.runtime.spill import Spill
from hotset.schemas.logs import LogColumn
from hotset.schemas.shards import as_numpy


def kept_arrays(slot: int, column: pa.Array) -> dict[str, values.Values]:
    present = as_numpy(column.is_valid().cast(pa.uint8())).view(np.bool_)
    if pa.types.is_large_string(column.type):
        return {f"kept{slot}": column, f"present{slot}": present}
    dtype = np.float64 if pa.types.is_floating(column.type) else np.int64
    numbers: NDArray[Any] = np.frombuffer(column.buffers()[1] or b"", dtype, column.offset + len(column))
    return {f"kept{slot}": np.where(present, numbers[column.offset :], 0), f"present{slot}": present}


def read_kept(spill: Spill, slot: int, column: LogColumn, start: int, stop: int) -> pa.Array:
    stored = spill.read(f"kept{slot}", start, stop)
    array = values.with_nulls(stored, spill.read(f"present{slot}", start, stop))
    return array.view(pa.timestamp("us", "UTC")) if column.type == "timestamp" else array
