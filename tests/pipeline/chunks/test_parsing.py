"""Small files share tasks and chunks, and a tar archive is read once. Neither changes a result."""

import gzip
import io
import json
import tarfile

import pytest

from hotset.pipeline import apply, preprocess
from hotset.pipeline.chunks import jobs
from hotset.pipeline.runtime.resources import Geometry
from hotset.schemas import InputError, storage
from tests.pipeline.audit import data_files


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def scatter(folder, lines, size):
    folder.mkdir()
    for number, first in enumerate(range(0, len(lines), size)):
        content = text(lines[first : first + size])
        (folder / f"day_{number}").write_bytes(gzip.compress(content) if number % 3 == 1 else content)
    return folder


def pack(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


@pytest.fixture
def all_lines(log):
    return log.read_text().splitlines()


@pytest.fixture
def chunks_saved(monkeypatch):
    saved = []
    save = jobs.save_chunk
    monkeypatch.setattr(jobs, "save_chunk", lambda *given, **named: saved.append(given[1]) or save(*given, **named))
    return saved


@pytest.fixture
def short_chunks(monkeypatch):
    """Of 168 lines, so that they end within files."""
    monkeypatch.setattr("hotset.pipeline.runtime.resources.GEOMETRY", Geometry(chunk_cells=6400))


@pytest.fixture
def bytes_read(monkeypatch):
    """From each file whose name ends in .gz."""
    sizes = []
    open_read = storage.open_read

    class Counting(io.FileIO):
        def readinto(self, buffer):
            sizes.append(super().readinto(buffer))
            return sizes[-1]

    def counting(location, **options):
        return io.BufferedReader(Counting(location)) if location.endswith(".gz") else open_read(location, **options)

    monkeypatch.setattr(storage, "open_read", counting)
    return sizes


def test_many_files_make_one_chunk_and_the_same_dataset(all_lines, dataset, tmp_path, chunks_saved):
    manifest = preprocess(scatter(tmp_path / "days", all_lines, 10), tmp_path / "out", hot_budget="40%")
    assert len(chunks_saved) == 1
    assert data_files(tmp_path / "out") == data_files(dataset)
    assert [(log.first_row, log.rows) for log in manifest.inputs] == [(first, 10) for first in range(0, 2100, 10)]


@pytest.mark.usefixtures("short_chunks")
def test_a_bad_line_has_its_own_files_name_and_number(all_lines, tmp_path):
    bad = {3: ("day_0", 4), 499: ("day_4", 100), 500: ("day_5", 1), 1290: ("day_12", 91)}
    for row in bad:
        all_lines[row] = f"7{all_lines[row]}"
    days = scatter(tmp_path / "days", all_lines, 100)
    manifest = preprocess(days, tmp_path / "out", on_bad_row="skip")
    rejected = map(json.loads, (tmp_path / "out/report/rejected.jsonl").read_text().splitlines())
    assert {line["row"]: (line["file"].rpartition("/")[2], line["line"]) for line in rejected} == bad
    assert [number for number, log in enumerate(manifest.inputs) if log.rejected] == [0, 4, 5, 12]

    with pytest.raises(InputError, match="day_12, line 91, column label"):
        preprocess([days / f"day_{n}" for n in range(6, 21)], tmp_path / "never")


@pytest.mark.usefixtures("short_chunks")
def test_a_bundle_goes_on_from_its_last_chunk(all_lines, dataset, tmp_path, monkeypatch, chunks_saved):
    days = scatter(tmp_path / "days", all_lines, 100)
    save = jobs.save_chunk

    def interrupted(*given, **named):
        if len(chunks_saved) == 5:
            raise KeyboardInterrupt
        return save(*given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(jobs, "save_chunk", interrupted)
        with pytest.raises(KeyboardInterrupt):
            preprocess(days, tmp_path / "out", hot_budget="40%")
    preprocess(days, tmp_path / "out", hot_budget="40%")
    assert len(chunks_saved) == len(set(chunks_saved)) == 13
    assert data_files(tmp_path / "out") == data_files(dataset)


def test_a_file_of_another_width_is_not_read_like_its_neighbour(all_lines, dataset, tmp_path):
    days = scatter(tmp_path / "days", all_lines[:1400], 700)
    (days / "day_2").write_bytes(text(f"{number}\t{line}" for number, line in enumerate(all_lines[1400:])))
    preprocess(days, tmp_path / "out", hot_budget="40%")
    assert data_files(tmp_path / "out") == data_files(dataset)


@pytest.mark.parametrize("spell", ["{number}\t{fields}", "{fields}\t"], ids=["an index", "a delimiter at the end"])
def test_nor_is_an_unlabelled_one_of_the_same_width(lines, tmp_path, spell):
    days = scatter(tmp_path / "days", lines, 100)
    unlabelled = (spell.format(number=n, fields=line.partition("\t")[2]) for n, line in enumerate(lines))
    (days / "test.txt").write_bytes(text(unlabelled))
    assert [log.rows for log in preprocess(days, tmp_path / "out").inputs] == [70]


def test_an_archive_is_read_once_whatever_its_order(all_lines, tmp_path, monkeypatch, bytes_read):
    monkeypatch.setattr("hotset.pipeline.inputs.dialect.HEAD_BYTES", 20_000)
    lines = all_lines * 8
    days = {f"day_{n}": text(lines[2100 * n : 2100 * (n + 1)][:: 1 if n % 2 else -1]) for n in (3, 0, 7, 1, 2, 6, 5, 4)}
    unlabelled = text(line.partition("\t")[2] for line in all_lines)
    archive = pack(tmp_path / "days.tar.gz", {"readme.txt": b"Hello", "test.txt": unlabelled, **days})
    preprocess(archive, tmp_path / "out")
    assert 1 <= sum(bytes_read) / archive.stat().st_size < 1.5, "its start is looked into first"

    (tmp_path / "all").write_bytes(b"".join(days[name] for name in sorted(days)))
    preprocess(tmp_path / "all", tmp_path / "plain")
    assert data_files(tmp_path / "out") == data_files(tmp_path / "plain")


def test_the_first_bad_line_of_an_archive_is_first_by_name(lines, tmp_path):
    members = {"day_2": text([*lines[:5], "2"]), "day_0": text(lines), "day_1": text([*lines, "1"])}
    with pytest.raises(InputError, match="::day_1, line 71"):
        preprocess(pack(tmp_path / "days.tar.gz", members), tmp_path / "out")


def test_a_bad_line_in_a_log_that_is_passed_over_does_no_harm(lines, dataset, tmp_path):
    members = {"train.txt": text([*lines, "1"]), "test.txt": text(line.partition("\t")[2] for line in lines[:9])}
    manifest = apply(dataset, pack(tmp_path / "dac.tar.gz", members), tmp_path / "out")
    assert [(log.path.rpartition("::")[2], log.rows) for log in manifest.inputs] == [("test.txt", 9)]
