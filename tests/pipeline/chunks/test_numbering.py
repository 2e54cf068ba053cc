"""From chunks to one log, where a schema's `where` leaves lines out."""

import pyarrow.parquet as pq
import pytest

from hotset.pipeline import apply, preprocess, rebudget, verify
from hotset.schemas import InputError
from tests.pipeline.commands.test_lists import ITEM, LABEL, SEEN, make
from tests.pipeline.commands.test_verify import forge
from tests.pipeline.invented import Stored, write_log, write_schema


@pytest.mark.usefixtures("small_tasks", "small_files")
def test_filtered_lines_leave_gaps_that_verify_counts(tmp_path):
    columns = [LABEL, ITEM, {"name": "n", "role": "keep", "type": "integer"}]
    samples = [{"y": n % 2, "item": str(n % 7), "n": n} for n in range(2100)]
    logs = [write_log(tmp_path / "a", samples[:1200]), write_log(tmp_path / "b", samples[1200:])]
    schema = write_schema(tmp_path / "schema.toml", columns, where="n >= 1200 AND n % 3 > 0")
    manifest = preprocess(logs, tmp_path / "out", schema=schema)
    assert [(log.rows, log.filtered, log.rejected) for log in manifest.inputs] == [(1200, 1200, 0), (900, 300, 0)]
    kept = [sample if n >= 1200 and n % 3 else None for n, sample in enumerate(samples)]
    Stored(tmp_path / "out").check_samples(columns, kept)
    assert verify(tmp_path / "out") == []

    path = manifest.shards[0].path
    forge(tmp_path / "out", path, pq.read_table(tmp_path / "out" / path)[1:])
    assert any("301 lines of" in fault and "300 were filtered" in fault for fault in verify(tmp_path / "out"))


@pytest.mark.parametrize(("least", "what"), [(99, "the 14 rows"), (12, "the training split's 12 rows")])
def test_a_filter_that_leaves_nothing(least, what, tmp_path):
    samples = [{"y": n % 2, "item": str(n)} for n in range(14)]
    with pytest.raises(InputError, match=f"`where` leaves none of {what}: item >= {least}"):
        make(tmp_path, [LABEL, ITEM], samples, where=f"item >= {least}")


@pytest.mark.usefixtures("small_tasks", "small_files")
@pytest.mark.parametrize("by", ["n", "random"])
def test_chunks_without_samples_pass_through_every_stage(by, tmp_path):
    others = [{"name": "n", "role": "keep", "type": "integer"}, {"name": "note", "role": "keep"}]
    columns = [LABEL, ITEM, SEEN, *others, {"name": "w", "role": "weight"}]
    samples = [{"y": n % 2, "item": str(n % 7), "seen": [str(n % 9)], "n": n, "note": "a", "w": 2} for n in range(2100)]
    samples[2050]["y"] = "bad"
    options = {"holdout_by": by, "holdout": 0.2, "on_bad_row": "skip", "hot_budget": "70%"}
    manifest = make(tmp_path, columns, samples, where="n < 50 OR n >= 2049", **options)
    assert [split.samples for split in manifest.splits.values()] == [80, 10, 10]
    assert (manifest.inputs[0].filtered, manifest.inputs[0].rejected) == (1999, 1)
    rebudget(tmp_path / "out", tmp_path / "wider", target_hot_share=0.9)
    apply(tmp_path / "out", tmp_path / "log", tmp_path / "applied", on_bad_row="skip")
    kept = [None if 50 <= n < 2049 or n == 2050 else sample for n, sample in enumerate(samples)]
    for name in ("out", "wider", "applied"):
        Stored(tmp_path / name).check_samples(columns, kept)
        assert verify(tmp_path / name) == []
