"""`hotset sequences` under a memory cap, on generated events and on a tenth of them."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl

from tests.benchmarks.processes import HOTSET, folder_gib, measure

EVENTS_PER_USER = 100
ITEMS = 4_000_000
CATEGORIES = 9_400
SECONDS = 9 * 86_400
EVENTS_AT_ONCE = 250_000


def generated_events(folder, events):
    """In Taobao's form and about its proportions, in no order. Some users and items are much busier than others."""
    path = folder / f"events-{events}.csv"
    if not path.exists():
        random = np.random.default_rng(0)
        with path.with_suffix(".draft").open("wb") as file:
            for done in range(0, events, EVENTS_AT_ONCE):
                size = min(EVENTS_AT_ONCE, events - done)
                items = (ITEMS * random.random(size) ** 4).astype(np.int64) * 2654435761 % ITEMS
                columns = {
                    "user": (events / EVENTS_PER_USER * random.random(size) ** 1.5).astype(np.int64),
                    "item": items,
                    "category": items % CATEGORIES * 547,
                    "behaviour": random.choice(["pv", "cart", "fav", "buy"], size, p=[0.89, 0.06, 0.03, 0.02]),
                    "time": 1_511_539_200 + random.integers(SECONDS, size=size),
                }
                pl.DataFrame(columns).write_csv(file, include_header=False)
        path.with_suffix(".draft").rename(path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"), help="keeps the generated logs")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    out = options.folder / "samples"

    def run(events):
        log = generated_events(options.folder, events)
        return measure([*HOTSET, "sequences", log, "--out", out, "--memory", options.memory], reads=log, writes=out)

    run(10_000)  # compiles the kernels
    print("| Events | Samples | Time | Peak memory | Output |")
    print("|--:|--:|--:|--:|--:|")
    seconds = []
    for events in (options.events // 10, options.events):
        measured = run(events)
        seconds.append(measured.seconds)
        samples = sum(json.loads((out / "sequences.json").read_text())["samples"].values())
        sizes = f"{measured.peak_gib:.2f} GiB | {folder_gib(out):.2f} GiB"
        print(f"| {events:,} | {samples:,} | {measured.seconds:.1f} s | {sizes} |", flush=True)
    shutil.rmtree(out)
    print(f"\nTen times the events took {seconds[1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
