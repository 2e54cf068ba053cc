"""Invented events, and the samples that plain Python makes of them."""

import collections
import random

import pyarrow.parquet as pq

from hotset.schemas import layout


def invented_events(users=60, seed=0):
    """In no order, with many tied times. Users have 1 to 30 events, and an item has one category, or none."""
    draw = random.Random(seed)
    owners = [user for user in range(users) for _ in range(user + 1 if user < 4 else draw.randint(1, 30))]
    draw.shuffle(owners)
    items = [int(200 * draw.random() ** 2) for _ in owners]
    return [
        {"user": user - 5, "item": item, "category": item % 5 or None, "time": draw.randint(0, 40)}
        for item, user in zip(items, owners, strict=True)
    ]


def write_taobao(path, events):
    def cell(value):
        return "" if value is None else str(value)

    lines = [(e["user"], e["item"], e["category"], "pv", 1_511_000_000 + e["time"]) for e in events]
    path.write_text("".join(",".join(map(cell, line)) + "\n" for line in lines))
    return path


def true_samples(events, length, listed=("item", "category"), by="time"):
    """By split. Python's sort is stable, so ties keep the order of the log."""
    by_user = collections.defaultdict(list)
    for event in sorted(events, key=lambda event: event["time"]):
        by_user[event["user"]].append(event)
    targets = []
    for own in by_user.values():
        for place, event in enumerate(own):
            if earlier := [other for other in own if other["time"] < event["time"]]:
                histories = {f"{name}_history": [other[name] for other in earlier[-length:]] for name in listed}
                targets.append((len(own) - place, {"label": 1, **event, **histories}))

    times = sorted(sample["time"] for _, sample in targets)
    held = round(len(times) / 7)
    wanted = (len(times) - held, len(times) - held + held // 2)
    starts = [min(sorted(set(times)), key=lambda time: abs(times.index(time) - before)) for before in wanted]
    samples = {split: [] for split in layout.SPLITS}
    for from_the_end, sample in targets:
        index = sum(sample["time"] >= start for start in starts) if by == "time" else max(3 - from_the_end, 0)
        samples[layout.SPLITS[index]].append(sample)
    return samples


def read_samples(folder, split):
    return [sample for path in sorted((folder / split).glob("*")) for sample in pq.read_table(path).to_pylist()]


def shrink_partitions(monkeypatch):
    """Several partitions, decks and row groups from a thousand events."""
    monkeypatch.setattr("hotset.pipeline.events.timelines.PARTITION_BYTES", 8_000)
    monkeypatch.setattr("hotset.pipeline.events.negatives.DECK_BYTES", 6_000)
    monkeypatch.setattr("hotset.pipeline.events.histories.ROW_GROUP_BYTES", 10_000)
