"""What each way of skipping costs, over skip shares and seeds.

    hotset synth --rows 6000000 --out log.tsv
    hotset preprocess log.tsv --out DATASET --target-hot-share 0.75
    python -m tests.benchmarks.skipping DATASET --share 0.3 --share 0.5 --seeds 3

Figures are means over validation and test, then over seeds, with the standard deviation. The change in AUC is against
the run with the same seed and skipping off. Only the default has the guard.
"""

import contextlib
import statistics
import sys
import tempfile
from collections import defaultdict
from typing import Annotated
from unittest import mock

import typer

from hotset.trainer import Settings, Skipper, Skipping, fit
from hotset.trainer.checkpoint.manager import CheckpointManager
from hotset.trainer.skipping import skipper

METHODS = {
    "default": {"guard": True, "share": None},
    "stale": {},
    "stale, paper's rule": {"rule": "paper"},
    "stale-updates": {"mode": "stale-updates"},
    "random": {"mode": "random"},
    "any non-click": {"alpha": 1},  # the weighted rule with staleness taken out
    "stop early": {"mode": "off"},  # after as many samples as the method before it trained on
}


def stopping_after(samples):
    def until_spent(self, batches, batch_size):
        nonlocal samples
        for batch in batches:
            yield batch[:samples]
            samples = max(samples - len(batch), 0)

    return mock.patch.object(Skipper, "filter", until_spent)


def measure(dataset, settings, patch=None):
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(CheckpointManager, "save"),
        patch or contextlib.nullcontext(),
    ):
        metrics = fit(dataset, run, settings)
    figures = {n: (metrics["validation"][n] + metrics["test"][n]) / 2 for n in ("auc", "log_loss")}
    return {**figures, "trained": metrics["samples_trained"]}


def spread(values, style):
    deviation = f" ± {statistics.stdev(values):{style.lstrip('+')}}" if len(values) > 1 else ""
    return f"{statistics.mean(values):{style}}{deviation}"


def main(
    dataset: str,
    share: Annotated[list[float] | None, typer.Option(show_default="0.3")] = None,
    method: Annotated[list[str] | None, typer.Option(help="; ".join(METHODS), show_default="all")] = None,
    seeds: int = 3,
    first_seed: int = 0,
    model: str | None = None,
    epochs: int = 1,
    device: str = "auto",
):
    runs = defaultdict(list)
    for seed in range(first_seed, first_seed + seeds):
        shared = {"model": model, "epochs": epochs, "keep": "last", "device": device, "seed": seed}
        runs["off", 0].append(last := measure(dataset, Settings(**shared, skip=Skipping(mode="off"))))
        for target in share or [0.3]:
            for name in method or METHODS:
                patch = stopping_after(last["trained"]) if name == "stop early" else None
                if name == "any non-click":
                    patch = mock.patch.object(skipper, "_THINNED_SHARE", 1.0)
                skip = Skipping(**{"share": target, "guard": False, **METHODS[name]})
                runs[name, target].append(last := measure(dataset, Settings(**shared, skip=skip), patch))
                print(f"seed {seed}, {name}, {target}: {last}, off: {runs['off', 0][-1]}", file=sys.stderr)

    print("| Method | Target | Skipped | AUC | Change | Log loss |")
    print("|---|--:|--:|--:|--:|--:|")
    for (name, target), results in runs.items():
        pairs = list(zip(results, runs["off", 0], strict=True))
        cells = [
            f"{target:.0%}",
            f"{statistics.mean(1 - run['trained'] / off['trained'] for run, off in pairs):.1%}",
            spread([run["auc"] for run in results], ".4f"),
            spread([run["auc"] - off["auc"] for run, off in pairs], "+.4f"),
            spread([run["log_loss"] for run in results], ".4f"),
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
