"""`preprocess --extends` beside a plain run that ends with the same vocabulary, under one cap, in alternating runs.

python -m tests.benchmarks.extends [--rows 10000000] [--runs 3] [--memory 2GiB]
"""

import argparse
import itertools
from pathlib import Path

from tests.benchmarks.processes import HOTSET, generated_log, measure
from tests.benchmarks.shapes import made, print_ratios


def lines_between(log, first, end):
    def write(target):
        with log.open("rb") as lines, target.open("wb") as file:
            file.writelines(itertools.islice(lines, first, end))

    return made(log.with_suffix(f".{first}-{end}.tsv"), write)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    log = generated_log(options.folder, options.rows)
    half = options.rows // 2
    memory = ["--memory", options.memory]
    olds = {options.folder / "old-whole": log, options.folder / "old-half": lines_between(log, 0, half)}
    for old, source in olds.items():
        measure([*HOTSET, "preprocess", source, "--out", old, "--holdout", 0, *memory], writes=old)

    whole, first_half = olds
    second_half = lines_between(log, half, options.rows)
    logs = {
        "The whole log": [log, *memory],
        "The whole log, extending its own dataset": [log, "--extends", whole, *memory],
        "Its second half, extending the first's": [second_half, "--extends", first_half, *memory],
    }
    print_ratios([logs], options.runs, options.folder / "dataset")


if __name__ == "__main__":
    main()
