"""The pipeline at a scale where two thousand rows take every path that billions take."""

from hotset.pipeline.runtime.resources import Geometry

GEOMETRY = Geometry(
    piece_bytes=150_000, chunk_cells=16_000, chunk_text_bytes=4_000, partition_entries=900, range_rows=2_000
)


def shrink_tasks(monkeypatch):
    monkeypatch.setattr("hotset.pipeline.runtime.resources.GEOMETRY", GEOMETRY)
    monkeypatch.setattr("hotset.pipeline.inputs.reading.BLOCK_BYTES", 7_000)


def shrink_files(monkeypatch):
    monkeypatch.setattr("hotset.pipeline.shards.samples.WINDOW_LINES", 512)
    monkeypatch.setattr("hotset.pipeline.vocab.write.PART_ROWS", 700)
