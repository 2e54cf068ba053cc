"""A manifest and the options of `fit` in; the bytes that one rank takes on its device, its host and its disk out.

The sums for rows are exact. Those for a batch and for the feed are estimates, and leave out the libraries themselves.
"""

import itertools
from dataclasses import dataclass

from hotset.schemas.errors import SettingsError
from hotset.schemas.manifest import Manifest
from hotset.schemas.models import EVENT_WIDTH, PRESETS, Shape, pairs_of
from hotset.schemas.options import at_least, flag, one_of

OPTIMIZERS = ("adagrad", "rowwise-adagrad", "sgd")
PLACEMENTS = ("staged", "fae", "hybrid", "resident")
SKIP_MODES = ("stale", "stale-updates", "random", "off")
PRECISIONS = ("tf32", "bf16", "fp32")

WINDOW_SAMPLES = 1 << 17
WINDOW_PLACES = 64
"""Where a sample has more lookups than this, a window has fewer samples."""
SHUFFLE_SAMPLES = 1 << 19


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `fit` that change its memory, with its defaults. `ranks` is the number of processes."""

    model: str = "kaggle"
    embedding_dim: int | None = None
    bottom: tuple[int, ...] | None = None
    top: tuple[int, ...] | None = None
    optimizer: str = "adagrad"
    batch_size: int = 1024
    skip: str | None = None
    placement: str = "staged"
    precision: str = "tf32"
    staging_rows: int = 1 << 19
    cold_storage: bool = False
    ranks: int = 1

    def __post_init__(self) -> None:
        one_of("--model", self.model, list(PRESETS))
        one_of("--optimizer", self.optimizer, OPTIMIZERS)
        one_of("--skip", self.skip_mode, SKIP_MODES)
        one_of("--placement", self.placement, PLACEMENTS)
        one_of("--precision", self.precision, PRECISIONS)
        counts = ("embedding_dim", "batch_size", "staging_rows", "ranks")
        at_least(1, **{flag(name): getattr(self, name) for name in counts})
        for name in ("bottom", "top"):
            _check_widths(flag(name), getattr(self, name))

    @property
    def shape(self) -> Shape:
        return PRESETS[self.model].changed(self.embedding_dim, self.bottom, self.top)

    @property
    def skip_mode(self) -> str:
        """`hybrid` cannot skip, and TBSM loses too much by it: see docs/tbsm.md."""
        off = self.placement == "hybrid" or PRESETS[self.model].architecture == "tbsm"
        return self.skip or ("off" if off else "stale")


@dataclass(frozen=True)
class Memory:
    """Bytes by what they are for. A part that takes none is left out."""

    device: dict[str, int]
    """Of: hot rows, cold rows, staging, skipping, model, batch."""
    host: dict[str, int]
    """Of: hot rows, cold rows, file's index, skipping, feed."""
    disk: dict[str, int]
    """Under --cold-storage, of: hot rows, cold rows, spare."""


def record_values(optimizer: str, dim: int) -> int:
    """The floats of a row with its optimiser state."""
    return dim + {"adagrad": dim, "rowwise-adagrad": 1, "sgd": 0}[optimizer]


def of_training(manifest: Manifest, options: Options, hot_rows: int | None = None) -> Memory:
    """`hot_rows`, over all tables, stands in for the manifest's.

    The device's total rises with it until fewer than `staging_rows` rows are cold. From there the staging area
    shrinks, and the total may fall, but not below that with every row hot.
    """
    hot = sum(table.hot_rows for table in manifest.tables) if hot_rows is None else hot_rows
    shape = options.shape
    rows = of_rows(
        hot,
        sum(table.num_embeddings for table in manifest.tables) - hot,
        record_values(options.optimizer, shape.dim),
        options.placement,
        options.staging_rows,
        options.ranks,
        options.cold_storage,
    )
    several = options.ranks > 1
    watched = hot if options.skip_mode in ("stale", "stale-updates") else 0
    parameters, step_values = _model_sizes(manifest, shape)
    lookups = _places(manifest) * options.batch_size
    # Each rank's gradients arrive in one buffer, and those of rows are then laid out in another.
    exchanged = (options.ranks + 1) * (parameters + 2 * lookups * (shape.dim + 1)) if several else 0
    sample_bytes = 4 * (_places(manifest) + len(manifest.dense_columns) + len(manifest.list_columns) + 2)
    train = manifest.splits["train"].samples if "train" in manifest.splits else 0
    window = min(WINDOW_SAMPLES, WINDOW_SAMPLES * WINDOW_PLACES // _places(manifest), train) // options.ranks
    step = options.batch_size * step_values * (2 if options.precision == "bf16" else 4)
    device = {
        **rows.device,
        "skipping": watched * (4 * shape.dim + (13 if several else 9)),  # snapshot, uses, frozen, and how far it moved
        "model": 4 * parameters * (2 if options.optimizer == "sgd" else 3),
        "batch": step + 4 * (lookups * shape.dim + exchanged) + 2 * window * sample_bytes,
    }
    host = {
        **rows.host,
        "skipping": 10 * watched,
        "feed": (3 * min(SHUFFLE_SAMPLES, train) + 2 * window) * sample_bytes,
    }
    return Memory(_taken(device), _taken(host), rows.disk)


def of_rows(
    hot: int, cold: int, values: int, placement: str, staging_rows: int, ranks: int, cold_storage: bool
) -> Memory:
    """For rows of so many `values` alone. On the device each has four bytes more, to find repeated lookups by."""
    on_device = {
        "hot rows": 0 if placement == "hybrid" else hot,
        "cold rows": cold if placement == "resident" else 0,
        "staging": 2 * min(staging_rows, cold) if placement == "staged" else 0,
    }
    on_host = {
        "hot rows": hot if placement in ("fae", "hybrid") else 0,
        "cold rows": 0 if placement == "resident" else -(-cold // ranks),
    }
    device = _taken({name: 4 * (values + 1) * rows for name, rows in on_device.items()})
    stored = _taken({name: 4 * values * rows for name, rows in on_host.items()})
    if not cold_storage or not stored:
        return Memory(device, stored, {})
    rows = sum(on_host.values())
    spare = spare_records(rows)
    return Memory(device, {"file's index": 4 * rows + (rows + spare) // 8}, {**stored, "spare": 4 * values * spare})


def spare_records(rows: int) -> int:
    """The free places in a file of rows, which let it be written in order."""
    return rows // 4 + 1


def _taken(parts: dict[str, int]) -> dict[str, int]:
    return {name: size for name, size in parts.items() if size}


def _places(manifest: Manifest) -> int:
    return sum(column.max_length or 1 for column in manifest.columns if column.role in ("id", "list"))


def _model_sizes(manifest: Manifest, shape: Shape) -> tuple[int, int]:
    """Its parameters; and what a step holds for a sample: the layers' outputs, and the largest gradients."""
    dense = len(manifest.dense_columns)
    singles = len(manifest.id_columns)
    lists = len(manifest.list_columns)
    if shape.architecture == "dlrm":
        pairs = pairs_of(singles + lists)
        parameters = _mlp_size(shape.dim + pairs, *shape.top, 1)
        parameters += _mlp_size(dense, *shape.bottom, shape.dim) if dense else 0
        return parameters, sum(shape.bottom) + sum(shape.top) + 2 * pairs + _places(manifest) * shape.dim
    history = max((column.max_length or 0 for column in manifest.columns), default=0)
    features = shape.dim + pairs_of(singles) + lists * shape.dim
    parameters = (
        _mlp_size(1 + dense, *shape.bottom, shape.dim)
        + _mlp_size(features, EVENT_WIDTH, EVENT_WIDTH)
        + EVENT_WIDTH**2
        + _mlp_size(history, EVENT_WIDTH, EVENT_WIDTH, history)
        + _mlp_size(2 * EVENT_WIDTH, *shape.top, 1)
    )
    return parameters, (history + 1) * (sum(shape.bottom) + features + singles * shape.dim) + sum(shape.top)


def _mlp_size(*widths: int) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(widths))


def _check_widths(name: str, widths: object) -> None:
    fit = isinstance(widths, tuple | list) and all(isinstance(width, int) and width >= 1 for width in widths)
    if widths is not None and not fit:
        raise SettingsError(f"{name} is {widths!r}, but must be a tuple of widths, each at least 1.")
