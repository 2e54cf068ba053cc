"""Whether a GPU learns what the CPU does under the default options, across a resume, and predicts alike.

    python -m tests.benchmarks.devices

The data is generated, with Kaggle's columns and a hundredth of its rows. It fails if a difference is over its limit.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import typer

from hotset.schemas import Manifest
from hotset.trainer import Settings, ShardReader, fit, predict
from tests.trainer.generated import kaggle_like
from tests.trainer.reference import index_of, interrupted

MOST_AUC_DIFFERENCE = 0.005
MOST_PROBABILITY_DIFFERENCE = 1e-4


def compare(dataset, folder, settings):
    """Print the figures, and return the faults. `settings` has the device to hold against the CPU."""
    on_cpu = fit(dataset, folder / "cpu", dataclasses.replace(settings, device="cpu"))
    steps = len(ShardReader(dataset, batch_size=settings.batch_size_for(Manifest.load(dataset)), order="mixed"))
    interrupted(dataset, folder / "resumed", settings, after_steps=steps * 2 // 3)
    resumed_at = index_of(folder / "resumed")["position"]["step"]
    resumed = fit(dataset, folder / "resumed", settings, resume=True)
    print("| Run | Kernels | Validation AUC | Test AUC | Test log loss | Skipped |\n|---|---|--:|--:|--:|--:|")
    for name, metrics in {"cpu": on_cpu, f"{resumed['device']}, resumed at step {resumed_at}": resumed}.items():
        figures = (metrics["validation"]["auc"], metrics["test"]["auc"], metrics["test"]["log_loss"])
        cells = [name, metrics["kernels"], *(f"{figure:.4f}" for figure in figures), f"{metrics['samples_skipped']:,}"]
        print(f"| {' | '.join(cells)} |", flush=True)

    scores = []
    for device in ("cpu", settings.device):
        predict(folder / "resumed", dataset, folder / "scores.parquet", device=device)
        scores.append(pq.read_table(folder / "scores.parquet")["probability"].to_numpy())
    difference = np.abs(scores[0] - scores[1]).max()
    print(f"\n`predict` differs between the two devices by at most {difference:.1e}.")
    auc_difference = max(abs(on_cpu[split]["auc"] - resumed[split]["auc"]) for split in ("validation", "test"))
    faults = {
        f"The kernels are not the CPU's: {resumed['notes']}": resumed["kernels"] != on_cpu["kernels"],
        f"The AUC differs by {auc_difference:.4f}.": not auc_difference <= MOST_AUC_DIFFERENCE,
        "The predictions differ.": not difference <= MOST_PROBABILITY_DIFFERENCE,
    }
    return [fault for fault, is_found in faults.items() if is_found]


def main(samples: int = 300_000, device: str = "auto"):
    with tempfile.TemporaryDirectory() as folder:
        dataset = kaggle_like(folder, samples, scale=0.01, held_out=samples // 6)
        sys.exit("\n".join(compare(dataset, Path(folder), Settings(device=device))) or None)


if __name__ == "__main__":
    typer.run(main)
