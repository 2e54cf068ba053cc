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
from unittest import mock

import typer

from hotset.schemas import layout
from hotset.trainer import Settings, Skipping, fit
from tests.benchmarks.skipping import spread

CHOICES = {"random numbers": 0.0, "zeros": 0.0, "trained in 5% of the samples": 0.05, "trained in 25%": 0.25}


def first_values(choice):
    unzeroed = mock.patch.object(layout, "UNSEEN_ID", slice(0))
    return unzeroed if choice == "random numbers" else contextlib.nullcontext()


def main(
    dataset: str, model: str = "kaggle", batch_size: int = 1024, lr: float = 0.01, epochs: int = 2, seeds: int = 3
):
    runs = defaultdict(list)
    for seed in range(seeds):
        settings = Settings(model=model, batch_size=batch_size, lr=lr, seed=seed, checks=1, skip=Skipping(mode="off"))
        for name, share in CHOICES.items():
            with tempfile.TemporaryDirectory() as run, first_values(name):
                for epoch in range(1, epochs + 1):
                    metrics = fit(
                        dataset, run, dataclasses.replace(settings, epochs=epoch, unseen_share=share), resume=True
                    )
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
