"""What a run says of itself at its end: where its time and bytes went, and what the user should know."""

from typing import Any

from hotset.schemas import Manifest
from hotset.trainer import device as devices
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.progress import Best, Progress

_SHORTFALL = 0.03


def of_skipping(report: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """A Skipper's report, with the skipped samples at the run's mean cost, less the time for snapshots."""
    spared = progress.samples_skipped * progress.seconds["steps"] / progress.samples_trained
    return {**report, "seconds_saved_estimate": spared - progress.seconds["staleness"]}


def of_best(best: Best) -> dict[str, Any]:
    return {name: getattr(best, name) for name in ("epoch", "step", "validation_loss", "checks_since")}


def of_progress(progress: Progress) -> dict[str, Any]:
    return {
        "samples_trained": progress.samples_trained,
        "samples_skipped": progress.samples_skipped,
        "samples_per_second": progress.samples_per_second,
        "rate_cuts": progress.rate_cuts,
        "seconds": {"training": progress.training_seconds, **progress.seconds},
    }


def of_hardware(embedding: HotEmbedding) -> dict[str, Any]:
    return {
        "bytes_moved": dict(embedding.store.link.bytes_moved),
        "embedding_bytes": embedding.store.nbytes,
        "peak_device_bytes": devices.peak_bytes(embedding.device),
        "device": str(embedding.device),
        "kernels": embedding.kernels.NAME,
        "world_size": embedding.ranks.size,
    }


def shortfall_note(skipping: dict[str, Any], target: float | None, manifest: Manifest) -> str | None:
    """Why less was skipped than was asked for, by a Skipper's report."""
    reached = skipping["share_reached"]
    if reached is None and manifest.shards_of("train", "hot"):
        return "The run was too short to go on after two snapshots, so it trained on everything."
    if reached is None:
        return "There are no hot samples, so none was skipped."
    if target is None or reached >= target - _SHORTFALL:
        return None
    cause = "Too few were eligible for that share under this rule and --skip-alpha."
    if skipping["back_offs"]:
        cause = f"The guard cut back, since the validation loss was up at {skipping['back_offs']} checks."
    return f"Skipping fell short: {reached:.1%} after the warm-up, for a target of {target:.1%}. {cause}"
