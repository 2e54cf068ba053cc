"""The end of a run: held-out metrics, and where its time and bytes went."""

from typing import Any

import torch

from hotset.schemas import storage
from hotset.trainer import device as devices
from hotset.trainer.models.dlrm import DLRM
from hotset.trainer.reader.reader import ShardReader
from hotset.trainer.settings import as_json
from hotset.trainer.training.journal import Journal
from hotset.trainer.training.metrics import of_split
from hotset.trainer.training.state import TrainingState

_SHORTFALL = 0.03
_LEAST_LIVE_SHARE = 0.05


def training_seconds(state: TrainingState) -> float:
    """Reading, staging, steps, checks and all that skipping costs; not set-up, checkpoints or the last evaluation."""
    return state.seconds["steps"] + state.seconds["staleness"] + state.seconds["probes"]


def samples_per_second(state: TrainingState) -> float:
    """The rate at which the run gets through the data, so a skipped sample counts."""
    return (state.samples_trained + state.samples_skipped) / training_seconds(state)


def conclude(state: TrainingState, dataset: storage.PathLike, journal: Journal) -> dict[str, Any]:
    skipping = state.skipper.report()
    splits = {}
    with state.timing("evaluation"):
        best = state.best
        if best and best.checks_since:
            state.load_weights(best.files)
        for split in ("validation", "test"):
            splits[split] = of_split(state.model, state.tables, dataset, split, state.ranks)
        if _ignores_dense_columns(state, dataset):
            journal.note(
                "The model ignores the dense columns: its bottom MLP gives zeros for nearly every sample. "
                "Adagrad's first steps can do that. Train again with another --seed, or a lower --lr."
            )
    if state.settings.skipping.active:
        _explain(skipping, state, journal)
        spared = state.samples_skipped * state.seconds["steps"] / state.samples_trained
        skipping["seconds_saved_estimate"] = spared - state.seconds["staleness"]
    metrics = {
        "samples_trained": state.samples_trained,
        "samples_skipped": state.samples_skipped,
        "samples_per_second": samples_per_second(state),
        **splits,
        "best": best and {name: getattr(best, name) for name in ("epoch", "step", "validation_loss", "checks_since")},
        "seconds": {"training": training_seconds(state), **state.seconds},
        "bytes_moved": dict(state.tables.link.bytes_moved),
        "embedding_bytes": state.tables.nbytes,
        "peak_device_bytes": devices.peak_bytes(state.device),
        "skipping": skipping,
        "notes": journal.notes,
        "device": str(state.device),
        "kernels": state.kernels.name,
        "world_size": state.ranks.size,
        "settings": as_json(state.settings),
    }
    journal.conclude(metrics)
    return metrics


@torch.no_grad()
def _ignores_dense_columns(state: TrainingState, dataset: storage.PathLike) -> bool:
    """Once the ReLUs of a layer are all off, no gradient passes them, and the loss still looks plausible."""
    if not isinstance(state.model, DLRM) or state.model.bottom is None:
        return False
    batch = next(iter(ShardReader(dataset, batch_size=1024, order="mixed", shuffle=False, kept=False)))
    dense = torch.from_numpy(batch.dense[batch.dense.any(axis=1)]).to(state.device)
    live = state.model.bottom(dense).any(dim=1)
    return int(live.sum()) < _LEAST_LIVE_SHARE * len(live)


def _explain(skipping: dict[str, Any], state: TrainingState, journal: Journal) -> None:
    """Say why less was skipped than was asked for."""
    reached = skipping["share_reached"]
    target = skipping["share"]
    if reached is None and state.reader.manifest.shards_of("train", "hot"):
        journal.note("The run was too short to go on after two snapshots, so it trained on everything.")
    elif reached is None:
        journal.note("There are no hot samples, so none was skipped.")
    elif reached < target - _SHORTFALL:
        cause = "Too few were eligible for that share under this rule and --skip-alpha."
        if skipping["back_offs"]:
            cause = f"The guard cut back, since the validation loss was up at {skipping['back_offs']} checks."
        journal.note(f"Skipping fell short: {reached:.1%} after the warm-up, for a target of {target:.1%}. {cause}")
