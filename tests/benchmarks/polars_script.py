"""The script a user would write instead: all in memory, in Polars.

usage: polars_script.py LOG OUT HOT_ROWS
"""

import pathlib
import sys

import polars as pl

log = sys.argv[1]
out = pathlib.Path(sys.argv[2])
hot_rows = int(sys.argv[3])
out.mkdir(parents=True, exist_ok=True)
dense = [f"I{i}" for i in range(1, 14)]
sparse = [f"C{i}" for i in range(1, 27)]
schema = {"label": pl.Int8, **dict.fromkeys(dense, pl.Int64), **dict.fromkeys(sparse, pl.String)}
rows = (
    pl.scan_csv(log, separator="\t", has_header=False, schema=schema, quote_char=None)
    .with_columns(
        pl.col(dense).fill_null(0).clip(0).log1p().cast(pl.Float32),
        pl.col(sparse).str.to_integer(base=16).fill_null(-1),
    )
    .collect(engine="streaming")
)
counts = pl.collect_all(
    rows.lazy().group_by(c).len().sort("len", c, descending=True).with_row_index("row") for c in sparse
)
lengths = pl.concat(v["len"] for v in counts).sort(descending=True)
threshold = lengths[hot_rows] if hot_rows < len(lengths) else 0
rows = rows.with_columns(
    rows.select(c).join(v, on=c, how="left", maintain_order="left")["row"].cast(pl.Int32).alias(c)
    for c, v in zip(sparse, counts, strict=True)
)
hot = pl.all_horizontal(pl.col(c) < (v["len"] > threshold).sum() for c, v in zip(sparse, counts, strict=True))
rows.filter(hot).write_parquet(out / "hot.parquet")
rows.filter(~hot).write_parquet(out / "cold.parquet")
for c, v in zip(sparse, counts, strict=True):
    v.write_parquet(out / f"vocab_{c}.parquet")
print("hot-only share", rows.select(hot.mean()).item(), "ids", len(lengths))
