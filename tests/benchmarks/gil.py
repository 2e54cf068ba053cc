"""The share of a run's CPU time for which the GIL is held, start-up aside. It needs `pip install py-spy`.

python -m tests.benchmarks.gil [--rows 10000000] [--runs 3] [--workers 1]

Leave py-spy a core. A thread that it displaces holds the GIL without running, which counts as held.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.processes import HOTSET, generated_log

RATE = 200
START_UP = ("_find_and_load", "dispatcher.py")
"""In the stacks of imports, and of Numba's loading of its kernels."""


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=max(len(os.sched_getaffinity(0)) - 1, 1))
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    out = options.folder / "dataset"
    stacks = options.folder / "stacks.txt"
    run = [*HOTSET, "preprocess", generated_log(options.folder, options.rows), "--out", out, "--holdout", "0"]
    run += ["--hot-budget", "6.8%", "--workers", str(options.workers)]
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
    spy += ["--rate", str(RATE), "--format", "raw", "--output", stacks]

    shares = []
    for _ in range(options.runs):
        shutil.rmtree(out, ignore_errors=True)
        before = cpu_seconds()
        subprocess.run(run, check=True, capture_output=True)  # by itself, since py-spy takes CPU time too
        cpu = cpu_seconds() - before
        shutil.rmtree(out)
        subprocess.run([*spy, "--", *run], check=False, capture_output=True)
        held = {True: 0.0, False: 0.0}
        for line in stacks.read_text().splitlines():
            held[any(mark in line for mark in START_UP)] += int(line.rpartition(" ")[2]) / RATE
        stacks.unlink()
        shares.append(held[False] / (cpu - held[True]))
        print(f"{cpu:.1f} s of CPU; the GIL was held for {held[True]:.2f} s of start-up, and {held[False]:.2f} s more")
    print(f"Median: {statistics.median(shares):.1%}")


if __name__ == "__main__":
    main()
