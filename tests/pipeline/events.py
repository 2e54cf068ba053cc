"""Invented events, and the samples that plain Python makes of them."""

import collections
import random

import pyarrow.parquet as pq

from hotset.schemas import layout


def invented_events(users=60, seed=0):
    """In no order, with many tied times. Users have 1 to 30 events, and every event has an item of its own."""
    draw = random.Random(seed)
    owners = [user for user in range(users) for _ in range(user + 1 if user < 4 else draw.randint(1, 30))]
    draw.shuffle(owners)
    return [
        {"user": user - 5, "item": item, "category": draw.choice([None, 0, 1, 2, 3]), "time": draw.randint(0, 12)}
        for item, user in enumerate(owners)
    ]


def write_taobao(path, events):
    def cell(value):
        return "" if value is None else str(value)

    lines = [(e["user"], e["item"], e["category"], "pv", 1_511_000_000 + e["time"]) for e in events]
    path.write_text("".join(",".join(map(cell, line)) + "\n" for line in lines))
    return path


def true_samples(events, length, travelling=("item", "category")):
    """By split. Python's sort is stable, so ties keep the order of the log."""
    by_user = collections.defaultdict(list)
    for event in sorted(events, key=lambda event: event["time"]):
        by_user[event["user"]].append(event)
    samples = {split: [] for split in layout.SPLITS}
    for own in by_user.values():
        for place in range(1, len(own)):
            split = {1: "test", 2: "validation"}.get(len(own) - place, "train")
            histories = {f"{name}_history": [e[name] for e in own[:place][-length:]] for name in travelling}
            samples[split].append({"label": 1, **own[place], **histories})
    return samples


def read_samples(folder, split):
    return [sample for path in sorted((folder / split).glob("*")) for sample in pq.read_table(path).to_pylist()]


def shrink_partitions(monkeypatch):
    """Several partitions, decks and row groups from a thousand events."""
    monkeypatch.setattr("hotset.pipeline.stages.group.PARTITION_BYTES", 8_000)
    monkeypatch.setattr("hotset.pipeline.stages.shuffle.DECK_BYTES", 6_000)
    monkeypatch.setattr("hotset.pipeline.stages.histories.ROW_GROUP_BYTES", 10_000)
