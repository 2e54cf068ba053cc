"""`hotset preprocess` under a memory cap: Kaggle's size, a tenth of it, a rerun after a kill, and one huge table."""

import argparse
import json
import shutil
import statistics
import subprocess
import threading
import time
from pathlib import Path

from tests.benchmarks.processes import HOTSET, folder_gib, generated_log, measure

SCHEMA = 'columns = [{name = "click", role = "label"}, {name = "user", role = "categorical", type = "%s"}]'


def distinct_log(folder, rows):
    """Every line has an id of its own, in no order: an odd multiplier permutes the 32-bit numbers."""
    path = folder / f"distinct-{rows}.tsv"
    if not path.exists():
        with path.with_suffix(".draft").open("w") as file:
            file.writelines(f"{n & 1}\t{n * 2654435761 % 2**32:08x}\n" for n in range(rows))
        path.with_suffix(".draft").rename(path)
    return path


def watched(command, out, runs):
    """The median run, and the most disk that the work folder took."""
    work, sizes, done = out.with_name(f".{out.name}.hotset-work"), [0.0], threading.Event()

    def watch():
        while not done.wait(1):
            sizes.append(folder_gib(work))

    threading.Thread(target=watch, daemon=True).start()
    results = [measure(command, writes=out) for _ in range(runs)]
    done.set()
    return statistics.median(run.seconds for run in results), max(run.peak_gib for run in results), max(sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_840_617)
    parser.add_argument("--distinct", type=int, default=100_000_000)
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    folder, out = options.folder, options.folder / "dataset"

    def preprocess(log, *more):
        return [*HOTSET, "preprocess", log, "--out", out, "--holdout", "0", "--memory", options.memory, *more]

    def row(name, command):
        seconds, peak, disk = watched(command, out, options.runs)
        manifest = json.loads((out / "manifest.json").read_text())
        distinct = sum(table["num_embeddings"] - 2 for table in manifest["tables"])
        sizes = " | ".join(f"{size:.2f} GiB" for size in (peak, disk, folder_gib(out)))
        verified = measure([*HOTSET, "verify", out]).seconds
        counts = f"{manifest['vocabulary_samples']:,} | {distinct:,}"
        print(f"| {name} | {counts} | {seconds:.1f} s | {sizes} | {verified:.0f} s |", flush=True)
        return seconds

    measure(preprocess(generated_log(folder, 200_000)), writes=out)  # compiles the kernels
    print("| Log | Samples | Distinct values | Time | Peak memory | Peak disk | Dataset | `verify` |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    row("A tenth", preprocess(generated_log(folder, options.rows // 10)))
    command = preprocess(generated_log(folder, options.rows))
    whole = row("Full size", command)
    undisturbed = (out / "manifest.json").read_bytes()

    shutil.rmtree(out)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        time.sleep(0.8 * whole)
        assert process.poll() is None, "the run ended before it could be killed"
        process.kill()
    rerun = measure(command).seconds
    assert (out / "manifest.json").read_bytes() == undisturbed, "a checksum differs after the kill"

    for kind in ("hex", "string") if options.distinct else ():
        (folder / "schema.toml").write_text(SCHEMA % kind)
        row(
            f"One table, {kind}",
            preprocess(distinct_log(folder, options.distinct), "--schema", folder / "schema.toml"),
        )
    print(
        f"\nKilled after {0.8 * whole:.0f} s, the full-size run took {rerun:.1f} s more: {rerun / whole:.0%} of a whole one."
    )


if __name__ == "__main__":
    main()
