"""The Parquet of shards and vocabularies: a `writer` of files, the `pages` of a column, and their `encodings`.

PyArrow's writer took a quarter of a run's time, so the few encodings that hotset uses are written here. Tests hold the
files to what PyArrow, Polars, DuckDB and fastparquet read from them.
"""
