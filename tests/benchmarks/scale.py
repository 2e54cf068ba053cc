"""`hotset preprocess` under a memory cap: Kaggle's size, a tenth of it, a rerun after a kill, and one huge table."""

import argparse
import json
import os
import shutil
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


def work_folder(out):
    return out.with_name(f".{out.name}.hotset-work")


def tasks_finished(out):
    return sum(name.endswith(".json") for _, _, names in os.walk(work_folder(out)) for name in names)


def watched(command, out):
    """A run, the most disk that its work folder took, and the tasks that it had finished after 80% of its time."""
    shutil.rmtree(out, ignore_errors=True)
    seen = [(0.0, 0)]
    done = threading.Event()

    def watch():
        while not done.wait(1):
            seen.append((folder_gib(work_folder(out)), tasks_finished(out)))

    threading.Thread(target=watch, daemon=True).start()
    run = measure(command, writes=out)
    done.set()
    return run, max(seen)[0], seen[len(seen) * 4 // 5][1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_840_617)
    parser.add_argument("--distinct", type=int, default=100_000_000)
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    folder = options.folder
    out = options.folder / "dataset"

    def preprocess(log, *more):
        return [*HOTSET, "preprocess", log, "--out", out, "--holdout", "0", "--memory", options.memory, *more]

    def row(name, command):
        run, disk, late = watched(command, out)
        manifest = json.loads((out / "manifest.json").read_text())
        distinct = sum(table["num_embeddings"] - 2 for table in manifest["tables"])
        sizes = " | ".join(f"{size:.2f} GiB" for size in (run.peak_gib, disk, folder_gib(out)))
        verified = measure([*HOTSET, "verify", out]).seconds
        counts = f"{manifest['vocabulary_samples']:,} | {distinct:,}"
        print(f"| {name} | {counts} | {run.seconds:.1f} s | {sizes} | {verified:.0f} s |", flush=True)
        return run.seconds, late

    measure(preprocess(generated_log(folder, 200_000)), writes=out)  # compiles the kernels
    print("| Log | Samples | Distinct values | Time | Peak memory | Peak disk | Dataset | `verify` |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    row("A tenth", preprocess(generated_log(folder, options.rows // 10)))
    command = preprocess(generated_log(folder, options.rows))
    whole, late = row("Full size", command)
    undisturbed = (out / "manifest.json").read_bytes()

    shutil.rmtree(out)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and tasks_finished(out) < late:
            time.sleep(0.2)
        process.kill()
    assert not out.exists(), "the run ended before it could be killed"
    rerun = measure(command).seconds
    assert (out / "manifest.json").read_bytes() == undisturbed, "a checksum differs after the kill"

    for kind in ("hex", "string") if options.distinct else ():
        (folder / "schema.toml").write_text(SCHEMA % kind)
        row(
            f"One table, {kind}", preprocess(distinct_log(folder, options.distinct), "--schema", folder / "schema.toml")
        )
    print(f"\nKilled at 80%, the full-size run took {rerun:.1f} s more: {rerun / whole:.0%} of a whole one.")


if __name__ == "__main__":
    main()
