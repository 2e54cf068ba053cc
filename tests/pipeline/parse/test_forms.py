"""Every form of a log gives the shards of the clean TSV."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import apply, preprocess
from hotset.schemas import InputError
from tests.pipeline.audit import audit, criteo_rows, data_files

NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
HUB_NAMES = [
    "label",
    *(f"integer_feature_{n}" for n in range(1, 14)),
    *(f"categorical_feature_{n}" for n in range(1, 27)),
]


def text(rows, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows).encode()


def changed(rows, change, columns=range(40)):
    return [[change(cell) if n in columns else cell for n, cell in enumerate(row)] for row in rows]


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def tarred(members):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return sink.getvalue()


def kaggle(rows):
    members = {"readme.txt": b"Display ads", "test.txt": text(row[1:] for row in rows[:9]), "train.txt": text(rows)}
    return gzip.compress(tarred(members))


def parquet(rows, names, numbers=None, ids=pa.string(), **options):  # noqa: B008
    columns = [pa.array(column) for column in zip(*rows, strict=True)]
    if numbers:
        columns = [pa.array([cell.as_py() or None for cell in column], pa.string()) for column in columns]
        columns = [column.cast(numbers if n < 14 else ids) for n, column in enumerate(columns)]
    sink = io.BytesIO()
    pq.write_table(pa.table(columns, names), sink, **options)
    return sink.getvalue()


FORMS = {
    "gzip": lambda rows: gzip.compress(text(rows)),
    "gzip members": lambda rows: gzip.compress(text(rows)[:999]) + gzip.compress(text(rows)[999:]),
    "zstd frames": lambda rows: zstd(text(rows)[:999]) + zstd(text(rows)[999:]),
    "bz2": lambda rows: bz2.compress(text(rows)),
    "xz": lambda rows: lzma.compress(text(rows)),
    "zip": lambda rows: zipped(
        {"day_10.gz": gzip.compress(text(rows[9:])), "day_2": text(rows[:9]), "__MACOSX/x": "?"}
    ),
    "Kaggle's tar.gz": kaggle,
    "tar with a path that climbs": lambda rows: tarred({"../../escaped.txt": text(rows)}),
    "Parquet of strings": lambda rows: parquet(rows, [f"_c{n}" for n in range(40)], row_group_size=16),
    "Parquet from the Hub": lambda rows: parquet(rows, HUB_NAMES, pa.int32()),
    "Parquet from pandas": lambda rows: parquet(rows, NAMES, pa.float64(), pa.dictionary(pa.int32(), pa.string())),
    "Parquet of bytes": lambda rows: parquet(rows, NAMES, pa.int64(), pa.large_binary()),
    "commas": lambda rows: text(rows, ","),
    "semicolons": lambda rows: text([NAMES, *rows], ";"),
    "quotes": lambda rows: text(changed([NAMES, *rows], '"{}"'.format), ","),
    "CRLF": lambda rows: text(rows, end="\r\n"),
    "CR": lambda rows: text([NAMES, *rows], end="\r"),
    "BOM": lambda rows: b"\xef\xbb\xbf" + text(rows),
    "BOM and header": lambda rows: b"\xef\xbb\xbf" + text([NAMES, *rows], ","),
    "UTF-16": lambda rows: text([NAMES, *rows], end="\r\n").decode().encode("utf-16"),
    "UTF-16 BE in gzip": lambda rows: gzip.compress(b"\xfe\xff" + text(rows).decode().encode("utf-16-be")),
    "blank lines": lambda rows: b"\n \n" + text(rows[:9], end="\n\n") + b"\t" * 39 + b"\n" + text(rows[9:]) + b"\r\n",
    "title": lambda rows: b"Clicks, M\xe4rz\n\n" + text([NAMES, *rows], ","),
    "no final newline": lambda rows: text(rows)[:-1],
    "header in another case and order": lambda rows: text(row[::-1] for row in [[n.swapcase() for n in NAMES], *rows]),
    "Spark's header": lambda rows: text([[f"_{n + 1}" for n in range(40)], *rows], ","),
    "pandas' header and index": lambda rows: text(
        [["", *map(str, range(40))], *([str(n), *r] for n, r in enumerate(rows))], ","
    ),
    "other names": lambda rows: text(
        [["y", *(f"int_{n}" for n in range(13)), *(f"cat_{n}" for n in range(26))], *rows]
    ),
    "repeated header": lambda rows: text([NAMES, *rows[:9], NAMES, *rows[9:]], ","),
    "Id": lambda rows: text([["Id", *NAMES], *([str(10**7 + n), *row] for n, row in enumerate(rows))], ","),
    "index without a header": lambda rows: text([str(n), *row] for n, row in enumerate(rows)),
    "delimiter at the end": lambda rows: text(rows, ",", ",\n"),
    "floats": lambda rows: text(changed(rows, lambda cell: cell and f"{cell}.0", range(14))),
    "decimal commas": lambda rows: text(changed(rows, lambda cell: cell and f"{cell},0", range(14)), ";"),
    "exponents": lambda rows: text(changed(rows, lambda cell: cell and f"{int(cell):.9e}", range(14))),
    "spaces": lambda rows: text([NAMES, *rows], ", "),
    "upper case": lambda rows: text(changed(rows, str.upper)),
    "lost zeros": lambda rows: text(changed(rows, lambda cell: cell and f"{int(cell, 16):x}", range(14, 40))),
    **{
        f"missing as {word}": lambda rows, word=word: text(changed(rows, lambda cell: cell or word))
        for word in ("NA", "NaN", "null", "\\N")
    },
}


@pytest.fixture(scope="module")
def clean(lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "log").write_text("\n".join(lines) + "\n")
    preprocess(folder / "log", folder / "out", hot_budget="60%")
    return folder / "out"


@pytest.mark.parametrize("form", FORMS)
def test_form(form, lines, clean, tmp_path):
    (tmp_path / "log").write_bytes(FORMS[form]([line.split("\t") for line in lines]))
    preprocess(tmp_path / "log", tmp_path / "out", hot_budget="60%")
    assert data_files(tmp_path / "out") == data_files(clean)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "out"]


def test_a_folder_of_mixed_forms_and_sidecars(lines, clean, tmp_path, capsys):
    rows = [line.split("\t") for line in lines]
    files = {
        "data/day=2015-02-15/part-0.parquet": parquet(rows[:30], HUB_NAMES, pa.int32()),
        "data/day=2015-02-15/part-1.csv": b"",
        "data/day=2015-02-16/part-0.csv.gz": gzip.compress(text([NAMES, *rows[30:]], ",", "\r\n")),
        **dict.fromkeys(["README.md", "data/_SUCCESS", "data/.part-0.crc", "MD5SUMS", ".gitattributes"], b"no log"),
    }
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    manifest = preprocess(tmp_path / "in", tmp_path / "out", hot_budget="60%", progress=True)

    assert data_files(tmp_path / "out") == data_files(clean)
    assert [source.form for source in manifest.inputs] == [
        "parquet, named columns",
        "empty",
        "gzip, commas, CRLF, named columns",
    ]
    assert "part-0.csv.gz: gzip, commas, CRLF, named columns." in capsys.readouterr().err


def test_apply_takes_the_unlabelled_member_of_kaggles_archive(lines, clean, tmp_path):
    (tmp_path / "dac.tar.gz").write_bytes(kaggle([line.split("\t") for line in lines]))
    apply(clean, tmp_path / "dac.tar.gz", tmp_path / "out")
    rows = criteo_rows(lines)
    audit(tmp_path / "out", [(None, *row[1:]) for row in rows[:9]], train_rows=rows[:60])


def as_clean_lines(path):
    """A real file's lines, put right without hotset."""
    if path.suffix == ".parquet":
        return ["\t".join(row.values()) for row in pq.read_table(path).to_pylist()]
    rows = [line.split("," if path.suffix == ".csv" else "\t") for line in path.read_text().splitlines()]
    rows = [row[-40:] + [""] * (40 - len(row)) for row in rows if row[0].isdigit()]
    rows = changed(
        changed(rows, lambda cell: cell.removesuffix(".0"), range(14)),
        lambda cell: cell and cell.zfill(8),
        range(14, 40),
    )
    return ["\t".join(row) for row in rows]


@pytest.mark.parametrize("name", ["header_floats.csv", "id_header_crlf.csv", "spark_header.csv", "all_strings.parquet"])
def test_real_forms(samples, tmp_path, name):
    preprocess(samples / "forms" / name, tmp_path / "out", hot_budget="50%")
    rows = criteo_rows(as_clean_lines(samples / "forms" / name))
    assert len(rows) in (200, 1648)
    audit(tmp_path / "out", rows)


def test_real_unlabelled(samples, clean, tmp_path):
    with pytest.raises(InputError, match=r"has no labels.*hotset apply"):
        preprocess(samples / "forms/unlabelled.txt", tmp_path / "out")
    manifest = apply(clean, samples / "forms/unlabelled.txt", tmp_path / "out")
    assert (manifest.labelled, manifest.splits["test"].samples) == (False, 200)


def test_real_trimmed_lines(samples, tmp_path):
    path = samples / "forms/trailing_tabs_trimmed.txt"
    with pytest.raises(InputError, match=r"line 2: it has 38 fields.*trimmed.*--pad-short-rows"):
        preprocess(path, tmp_path / "out")
    preprocess(path, tmp_path / "out", pad_short_rows=True)
    audit(tmp_path / "out", criteo_rows(as_clean_lines(path)))


def test_real_spreadsheet_damage(samples, tmp_path):
    path = samples / "forms/spreadsheet_damaged.csv"
    with pytest.raises(InputError, match=r"line 11, column C1: '2.42E\+05'.*spreadsheet"):
        preprocess(path, tmp_path / "out")
    preprocess(path, tmp_path / "out", on_bad_row="skip")
    audit(tmp_path / "out", [None if "E+" in line else criteo_rows([line])[0] for line in as_clean_lines(path)])


def test_real_encoded(samples, tmp_path):
    path = samples / "forms/already_encoded.csv"
    with pytest.raises(InputError, match=r"already encoded.*--schema criteo-encoded"):
        preprocess(path, tmp_path / "out")
    preprocess(path, tmp_path / "out", schema="criteo-encoded")
    fields = [line.split(",") for line in path.read_text().splitlines()[1:]]
    audit(tmp_path / "out", [(int(f[1]), [float(x) for x in f[2:15]], f[15:]) for f in fields])


def test_parquet_strings_that_are_read_as_a_dictionary(lines, tmp_path):
    rows, expected = [line.split("\t") for line in lines * 30], criteo_rows(lines * 30)
    rows[99][22], rows[500][0], expected[99], expected[500] = "oops", None, None, None
    rows[7][22], expected[7][2][8] = None, ""
    (tmp_path / "log").write_bytes(parquet(rows, NAMES))
    assert pq.read_metadata(tmp_path / "log").row_group(0).column(22).total_compressed_size < len(rows)
    preprocess(tmp_path / "log", tmp_path / "out", on_bad_row="skip")
    audit(tmp_path / "out", expected)
