"""What the unseen row should hold, when no training sample looks it up.

    hotset preprocess criteo_kaggle_137k.tsv.gz --out DATASET
    python -m tests.benchmarks.unseen DATASET --batch-size 256

Figures are means over validation and test, then over seeds, with skipping off. The change in AUC is against
random numbers under the same seed, with its standard deviation.
"""

import contextlib
import dataclasses
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import typer

from hotset.schemas import Manifest, layout
from hotset.trainer import Settings, Skipper, Skipping, fit
from hotset.trainer.reader.columns import Columns
from tests.benchmarks.skipping import spread


def random_numbers(dataset, seed):
    return mock.patch.object(layout, "UNSEEN_ID", slice(0))  # so no row is zeroed


def zeros(dataset, seed):
    return contextlib.nullcontext()


def trained(dataset, seed, share):
    """From zeros. A share of the single-valued lookups of rare values, up to the median count, goes there."""
    manifest = Manifest.load(dataset)
    columns = Columns.of(manifest)
    rng = np.random.default_rng(seed)
    is_rare = []
    for table in columns.ids.values():
        parts = [pq.read_table(Path(dataset, part.path)) for part in manifest.vocabulary if part.table == table]
        counts = np.concatenate([part["count"].to_numpy() for part in parts])
        is_rare.append(counts <= np.quantile(counts[counts > 0], 0.5))

    def redirect(self, batches, batch_size):
        for batch in batches:
            rare = np.stack([of_table[ids] for of_table, ids in zip(is_rare, batch.ids.T, strict=True)], axis=1)
            chosen = rare & (batch.ids != layout.MISSING_ID) & (rng.random(rare.shape) < share)
            yield dataclasses.replace(batch, ids=np.where(chosen, layout.UNSEEN_ID, batch.ids))

    return mock.patch.object(Skipper, "filter", redirect)


CHOICES = {
    "random numbers": random_numbers,
    "zeros": zeros,
    "trained on 5% of the rare lookups": lambda dataset, seed: trained(dataset, seed, 0.05),
    "trained on 25%": lambda dataset, seed: trained(dataset, seed, 0.25),
}


def main(
    dataset: str, model: str = "kaggle", batch_size: int = 1024, lr: float = 0.01, epochs: int = 2, seeds: int = 3
):
    runs = defaultdict(list)
    for seed in range(seeds):
        settings = Settings(model=model, batch_size=batch_size, lr=lr, seed=seed, checks=1, skip=Skipping(mode="off"))
        for name, choice in CHOICES.items():
            with tempfile.TemporaryDirectory() as run, choice(dataset, seed):
                for epoch in range(1, epochs + 1):
                    metrics = fit(dataset, run, dataclasses.replace(settings, epochs=epoch), resume=True)
                    figures = {n: (metrics["validation"][n] + metrics["test"][n]) / 2 for n in ("auc", "log_loss")}
                    runs[epoch, name].append(figures)
    print("| Epochs | The unseen row | AUC | Change | Log loss |")
    print("|--:|---|--:|--:|--:|")
    for epoch, name in sorted(runs, key=lambda key: key[0]):
        results = runs[epoch, name]
        changes = [run["auc"] - other["auc"] for run, other in zip(results, runs[epoch, "random numbers"], strict=True)]
        auc, loss = (statistics.mean(run[figure] for run in results) for figure in ("auc", "log_loss"))
        print(f"| {epoch} | {name} | {auc:.4f} | {spread(changes, '+.4f')} | {loss:.4f} |")


if __name__ == "__main__":
    typer.run(main)
