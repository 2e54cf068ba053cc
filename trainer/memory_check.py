"""Whether the sums of `schemas.memory` fit. Linux grants more than it has, and then kills without a word, so ask."""

import socket
from collections import Counter

import torch

from hotset.schemas import Manifest
from hotset.schemas.memory import Memory, of_training
from hotset.trainer import device as devices
from hotset.trainer.config import Settings
from hotset.trainer.distributed import Ranks
from hotset.trainer.errors import RunError

_SMALLER_ROWS = "Use --optimizer rowwise-adagrad or a lower --embedding-dim"
_WAYS_OUT = {
    "hot rows": f"{_SMALLER_ROWS}, or shrink the hot set with `hotset rebudget`.",
    "cold rows": f"Keep them in a file with --cold-storage FOLDER, under --placement staged. {_SMALLER_ROWS} "
    "for smaller rows, or preprocess with --min-count for fewer.",
    "file's index": "Preprocess with --min-count or --max-table-rows for fewer rows.",
    "staging": "Lower --staging-rows.",
    "skipping": "Use --skip off, or shrink the hot set with `hotset rebudget`.",
    "model": "Choose narrower layers with --bottom and --top.",
    "batch": "Lower --batch-size.",
    "feed": "Free some memory, or start fewer ranks on this machine.",
}


def require_for_training(manifest: Manifest, settings: Settings, device: torch.device, ranks: Ranks) -> str:
    """Returns a sentence on what the run needs."""
    needed = of_training(manifest, settings.for_memory(ranks.size))
    require(needed, device, neighbours=ranks.all_gather_object(socket.gethostname()).count(socket.gethostname()))
    ranks.barrier()  # none may allocate while another still asks what is free
    places = {f"on the device ({device})": needed.device, "on the host": needed.host, "on disk": needed.disk}
    sizes = "; ".join(f"{_size(sum(parts.values()))} {place}" for place, parts in places.items() if parts)
    return f"{'Each rank' if ranks.size > 1 else 'The run'} needs about {sizes}."


def require(memory: Memory, device: torch.device, neighbours: int = 1) -> None:
    """`neighbours` counts the ranks on this machine, which each need as much of its host."""
    on_host = Counter(memory.host)
    if device == devices.HOST:
        on_host.update(memory.device)
    else:
        _require(memory.device, device)
    _require({name: size * neighbours for name, size in on_host.items()}, devices.HOST)


def _require(parts: dict[str, int], place: torch.device) -> None:
    needed = sum(parts.values())
    free = devices.free_bytes(place)
    if free is not None and needed > free:
        largest = max(parts, key=parts.__getitem__)
        on_a_gpu = largest == "cold rows" and place != devices.HOST
        way_out = "Leave them on the host with --placement staged." if on_a_gpu else _WAYS_OUT[largest]
        raise RunError(
            f"This needs {_size(needed)} on {place}, and {_size(free)} is free. The largest part is the {largest}, "
            f"with {_size(parts[largest])}. {way_out}"
        )


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
