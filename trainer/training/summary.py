"""The end of a run: held-out metrics, and where its time and bytes went."""

import dataclasses
import math
from typing import Any

from hotset.schemas import storage
from hotset.trainer import device as devices
from hotset.trainer.errors import RunError
from hotset.trainer.training.journal import Journal
from hotset.trainer.training.metrics import evaluate, held_out
from hotset.trainer.training.state import Run

_SHORTFALL = 0.03


def training_seconds(run: Run) -> float:
    """Reading, staging, steps and all that skipping costs; not set-up, checkpoints or the last evaluation."""
    return run.seconds["steps"] + run.seconds["staleness"] + run.seconds["probes"]


def samples_per_second(run: Run) -> float:
    """The rate at which the run gets through the data, so a skipped sample counts."""
    return (run.samples_trained + run.samples_skipped) / training_seconds(run)


def conclude(run: Run, dataset: storage.PathLike, journal: Journal) -> dict[str, Any]:
    skipping, splits = run.skipper.report(), {}
    with run.timing("evaluation"):
        for split in ("validation", "test"):
            batches = held_out(dataset, run.reader.manifest, split, run.ranks)
            splits[split] = evaluate(run.model, run.embedding, batches, run.ranks)
            if not math.isfinite(splits[split]["log_loss"] or 0):
                raise RunError(f"The loss on the {split} split is not finite. Lower --lr, or check its dense values.")
    if run.settings.skipping.active:
        _explain(skipping, run, journal)
        spared = run.samples_skipped * run.seconds["steps"] / run.samples_trained
        skipping["seconds_saved_estimate"] = spared - run.seconds["staleness"] - run.seconds["probes"]
    metrics = {
        "samples_trained": run.samples_trained,
        "samples_skipped": run.samples_skipped,
        "samples_per_second": samples_per_second(run),
        **splits,
        "seconds": {"training": training_seconds(run), **run.seconds},
        "bytes_moved": dict(run.placement.link.bytes_moved),
        "embedding_bytes": {"device": run.placement.device.nbytes, "host": run.placement.host.nbytes},
        "peak_device_bytes": devices.peak_bytes(run.device),
        "skipping": skipping,
        "notes": journal.notes,
        "device": str(run.device),
        "world_size": run.ranks.size,
        "settings": dataclasses.asdict(run.settings),
    }
    journal.conclude(metrics)
    return metrics


def _explain(skipping: dict[str, Any], run: Run, journal: Journal) -> None:
    """Say why less was skipped than was asked for."""
    reached, target = skipping["share_reached"], skipping["share"]
    if reached is None and run.reader.manifest.shards_of("train", "hot"):
        journal.note("The run was too short to go on after two snapshots, so it trained on everything.")
    elif reached is None:
        journal.note("There are no hot samples, so none was skipped.")
    elif reached < target - _SHORTFALL:
        cause = "Too few were eligible for that share under this rule and --skip-alpha."
        if skipping["back_offs"]:
            cause = f"The guard cut back, since the validation loss was up at {skipping['back_offs']} checks."
        journal.note(f"Skipping fell short: {reached:.1%} after the warm-up, for a target of {target:.1%}. {cause}")
