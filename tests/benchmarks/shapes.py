"""Logs of awkward shapes, each beside one with the same content in an easy shape, in alternating runs.

python -m tests.benchmarks.shapes [--rows 10000000] [--runs 3] [--shape archive|files|columns|lists|rules|forms]...
"""

import argparse
import functools
import io
import itertools
import statistics
import tarfile
from pathlib import Path

import polars as pl
from isal import igzip

from tests.benchmarks.preprocess import converted
from tests.benchmarks.processes import HOTSET, generated_log, measure

CRITEO = Path(__file__).parents[2] / "schemas/builtin/criteo.toml"
FILES = 5000
LINES_IN_A_FILE = 100


def made(path, write):
    """`write` fills a draft, which then takes the name."""
    if not path.exists():
        draft = path.with_name(f"draft-{path.name}")
        write(draft)
        draft.rename(path)
    return path


def archive(log, rows):
    """As Kaggle's: a readme, an unlabelled test.txt of 13% of the rows, and train.txt."""

    def pack(target):
        test = log.with_name("test.txt")
        with log.open("rb") as lines, test.open("wb") as file:
            file.writelines(line[2:] for line in itertools.islice(lines, rows * 132 // 1000))
        with igzip.open(target, "wb") as packed, tarfile.open(fileobj=packed, mode="w|") as tar:
            tar.addfile(tarfile.TarInfo("readme.txt"), io.BytesIO())
            tar.add(test, "test.txt")
            tar.add(log, "train.txt")
        test.unlink()

    return {"train.txt.gz": [converted(log, ".gz")], "Kaggle's .tar.gz": [made(log.with_suffix(".tar.gz"), pack)]}


def files(log, rows):
    def scatter(folder):
        folder.mkdir(exist_ok=True)
        with log.open("rb") as lines:
            for number in range(FILES):
                (folder / f"part-{number:05d}").write_bytes(b"".join(itertools.islice(lines, LINES_IN_A_FILE)))

    def join(target):
        with log.open("rb") as lines, target.open("wb") as file:
            file.writelines(itertools.islice(lines, FILES * LINES_IN_A_FILE))

    return {
        f"{FILES * LINES_IN_A_FILE:,} rows in one file": [made(log.with_name("joined.tsv"), join)],
        f"The same in {FILES:,} files": [made(log.with_name("scattered"), scatter)],
    }


def columns(log, rows):
    """Lines side by side, so that both have nearly all of the log's cells."""

    def widened(side_by_side):
        def write(target):
            with log.open("rb") as lines, target.open("wb") as file:
                for first, *others in zip(*[lines] * side_by_side, strict=False):
                    file.write(b"\t".join([first[:-1], *(line[2:-1] for line in others)]) + b"\n")

        kinds = ['role = "dense", transform = "log1p"'] * 13 + ['role = "categorical", type = "hex"'] * 26
        entries = "".join(f', {{name = "f{n}", {kind}}}' for n, kind in enumerate(kinds * side_by_side))
        schema = log.with_suffix(f".{side_by_side}.toml")
        schema.write_text(f'columns = [{{name = "click", role = "label"}}{entries}]')
        return [made(log.with_suffix(f".{side_by_side}.tsv"), write), "--schema", schema]

    return {f"{39 * side_by_side:,} columns": widened(side_by_side) for side_by_side in (13, 77)}


def lists(log, rows):
    """The log's label and 26 ids: as columns with a table each, as columns that share one, and as one list."""

    def spelt(name, separator, entries):
        def write(target):
            with log.open("rb") as lines, target.open("wb") as file:
                file.writelines(line[:2] + line.split(b"\t", 14)[14].replace(b"\t", separator) for line in lines)

        schema = log.with_suffix(f".{name}.toml")
        ids = "".join(f', {{{entry}, role = "categorical", type = "hex"}}' for entry in entries)
        schema.write_text(f'columns = [{{name = "click", role = "label"}}{ids}]')
        return [made(log.with_suffix(f".{name}.tsv"), write), "--schema", schema]

    return {
        "26 single ids": spelt("singles", b"\t", [f'name = "C{n}"' for n in range(26)]),
        "The same in one table": spelt("shared", b"\t", [f'name = "C{n}", table = "ids"' for n in range(26)]),
        "The same as a list": spelt("list", b"|", ['name = "ids", max_length = 26, separator = "|"']),
    }


def criteo_with(path, keys="", *more):
    """Criteo's schema, with further keys and columns."""
    columns = CRITEO.read_text().rstrip().removesuffix("]")
    path.write_text(f"{keys}\n{columns}{''.join(f'{{{column}}},' for column in more)}]")
    return path


def rules(log, rows):
    """The filter keeps nine rows in ten."""
    computed = [
        'name = "ratio", role = "dense", transform = "none", sql = "I3 / (1.0 + ABS(I2))"',
        'name = "size", role = "categorical", type = "integer", sql = "CASE WHEN I5 > 9999 THEN 2 ELSE I8 % 10 END"',
        'name = "cross", role = "categorical", type = "string", sql = "CONCAT(C1, C2)"',
    ]
    schema = criteo_with(log.with_suffix(".rules.toml"), 'where = "I2 >= 0"', *computed)
    return {"No rules": [log], "Three rules and a filter": [log, "--schema", schema]}


def forms(log, rows):
    """The last two have one more field, of text with quotes in it, which is ignored."""
    ids = [f"C{n}" for n in range(1, 27)]
    types = dict.fromkeys(["label", *(f"I{n}" for n in range(1, 14))], pl.Int64) | dict.fromkeys(ids, pl.String)
    frame = pl.scan_csv(log, separator="\t", has_header=False, schema=types)
    quoted = functools.partial(frame.sink_csv, quote_style="always")
    doubled = frame.with_columns(title=pl.lit('a 12" pan, black')).sink_csv
    broken = frame.with_columns(title=pl.lit('a 12" pan,\nblack')).sink_csv
    multiline = criteo_with(log.with_suffix(".multiline.toml"), "multiline = true")
    return {
        "TSV": [log],
        "JSON Lines": [made(log.with_suffix(".jsonl"), frame.sink_ndjson)],
        "CSV, every field in quotes": [made(log.with_suffix(".quoted.csv"), quoted)],
        "CSV, a doubled quote in every line": [made(log.with_suffix(".doubled.csv"), doubled)],
        "CSV, a line break in every record": [made(log.with_suffix(".broken.csv"), broken), "--schema", multiline],
    }


def print_ratios(groups, runs, out):
    """A group has, by name, a log and its options. Each is held against the group's first."""
    print("| Log | Seconds | Against the first | Peak memory |\n|---|--:|--:|--:|")
    for group in groups:
        found = {name: [] for name in group}
        for name, (source, *more) in list(group.items()) * runs:
            command = [*HOTSET, "preprocess", source, *more, "--out", out, "--holdout", 0, "--hot-budget", "6.8%"]
            found[name].append(measure(command, reads=source if source.is_file() else None, writes=out))
        medians = [statistics.median(run.seconds for run in own) for own in found.values()]
        for place, (name, seconds) in enumerate(zip(group, medians, strict=True)):
            ratio = f"{seconds / medians[0]:.2f}x" if place else ""
            peak = max(run.peak_gib for run in found[name])
            print(f"| {name} | {seconds:.1f} | {ratio} | {peak:.2f} GiB |", flush=True)


def main():
    shapes = {shape.__name__: shape for shape in (archive, files, columns, lists, rules, forms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shape", action="append", choices=shapes)
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    log = generated_log(options.folder, options.rows)
    groups = (shapes[shape](log, options.rows) for shape in options.shape or shapes)
    print_ratios(groups, options.runs, options.folder / "dataset")


if __name__ == "__main__":
    main()
