"""The embedding layer, for `fit` and for other people's models."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hotset.schemas import Manifest, SettingsError, memory, storage
from hotset.schemas.memory import WINDOW_SAMPLES
from hotset.schemas.options import COUNT, FACTOR, NATURAL, RATE, check_arguments
from hotset.schemas.outputs import output_folder
from hotset.trainer import device as devices
from hotset.trainer import distributed, memory_check
from hotset.trainer.config import LEARNING_RATES, OPTIONS
from hotset.trainer.data.batch import Batch, unpadded
from hotset.trainer.data.ragged import IdLists
from hotset.trainer.data.window import window_samples_of, windows_of
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding import state as states
from hotset.trainer.embedding.feed import DeviceBatch, feed
from hotset.trainer.embedding.gradients import Lookup, LookupGradient, PendingGradients
from hotset.trainer.embedding.initial import initialise
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.optimizer import SparseOptimizer, Usage
from hotset.trainer.embedding.packing import pack
from hotset.trainer.embedding.placements import PLACEMENTS
from hotset.trainer.embedding.plain import PlainEmbedding, by_column
from hotset.trainer.embedding.store import Slots, Store, StoreOptions
from hotset.trainer.errors import RunError
from hotset.trainer.kernels.interface import PADDING, Optimizer

_LOOKUPS_BEFORE_WARNING = 64
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)  # new in torch 2.7


@dataclasses.dataclass
class _Prefetching:
    ranks: Ranks | None = None
    """Those that go through its windows together. None while the layer is not prefetching."""
    batch: DeviceBatch | None = None


class HotEmbedding(nn.Module):
    """All of a dataset's tables: ids [samples, id columns] in, vectors [samples, id columns, dim] out.

    With list columns it takes a batch, and gives a pair: those vectors, and for each list's name its vectors
    [samples, max_length, dim] with its lengths [samples]. Past a list's end the vectors are zeros.

    The layer is its own sparse optimiser: call `step()` after `backward()`, or `scaler.step(layer)` under a
    GradScaler. Its one parameter is a stand-in for the rows, through which `requires_grad_` and `zero_grad` reach them.
    It stays on the device that it was built for.

    Under torch.distributed all ranks build the layer alike and train it together, and it applies the mean of their
    gradients.

    Args:
        weight_decay: Each step shrinks all rows by `lr` times this. Only those in use are touched for that.
        initial_range: The first weights are within plus and minus this. The default follows each table's size.
        initial_accumulator_value: Where Adagrad's sums start, as in `torch.optim.Adagrad`.
        seed: For the first weights. None leaves them zeros, for a layer that is about to be loaded.
        process_group: The ranks that train together. The default is all of them.
        shard: Each of those ranks stores only its share of the cold rows. They must then also look up, save and
            load together.
        check_finite: Leave out a step whose gradients are not finite.
    """

    _step_supports_amp_scaling = True  # so GradScaler always calls `step`, with `grad_scale` and `found_inf` set

    def __init__(
        self,
        manifest: Manifest,
        *,
        dim: int = 16,
        placement: str = memory.SizeOptions.placement,
        optimizer: str = memory.SizeOptions.optimizer,
        lr: float | None = None,
        weight_decay: float = 0,
        initial_range: float | None = None,
        initial_accumulator_value: float = 0,
        device: str | torch.device = "auto",
        seed: int | None = 0,
        staging_rows: int = memory.SizeOptions.staging_rows,
        kernels: str = "auto",
        cold_storage: storage.PathLike | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
        shard: bool = False,
        check_finite: bool = True,
    ) -> None:
        super().__init__()
        for name, value in {"placement": placement, "optimizer": optimizer, "kernels": kernels}.items():
            OPTIONS[name].values.checked(name, value)
        check_arguments(COUNT, dim=dim, staging_rows=staging_rows)
        check_arguments(NATURAL, seed=seed or 0)
        check_arguments(FACTOR, weight_decay=weight_decay, initial_range=initial_range or 0)
        check_arguments(FACTOR, initial_accumulator_value=initial_accumulator_value)
        if shard and placement not in ("staged", "resident"):
            raise SettingsError(f"Placement {placement} cannot be sharded. Use staged.")
        self.dim = dim
        self.device = devices.choose(device)
        self.numbering = Numbering(manifest)
        self.slot_type = torch.int32 if 2 * self.numbering.rows < 1 << 31 else torch.int64
        self.anchor = nn.Parameter(torch.zeros(1, device=self.device))
        self.usage: Usage | None = None
        """A Skipper sets it."""
        self._manifest = manifest
        self.placement = placement
        self._lr = LEARNING_RATES[optimizer] if lr is None else RATE.checked("lr", lr)
        self._group = process_group
        self._ranks = Ranks()
        self._check_finite = check_finite
        self._origin: str | None = f"seed {seed}" + "".join(
            f", {n:g}" for n in (initial_range, initial_accumulator_value) if n
        )
        """Equal on two ranks if their rows are. None once that takes a checksum."""
        self._options = StoreOptions(
            rows=self.numbering.rows,
            hot_rows=self.numbering.hot_rows,
            dim=dim,
            optimizer=Optimizer.named(optimizer),
            weight_decay=weight_decay,
            device=self.device,
            kernels=kernels,
            staging_rows=staging_rows,
            cold_storage=None if cold_storage is None else output_folder(cold_storage, "--cold-storage"),
            owners=self.ranks if shard else Ranks(),
        )
        self._allocate()
        if process_group is not None:
            self._require_alike(self.ranks)
        if seed is not None:
            initialise(self.store, self.numbering, seed, initial_range, initial_accumulator_value)

    def _allocate(self) -> None:
        options = self._options
        needed = memory.of_rows(
            hot=options.hot_rows,
            cold=options.rows - options.hot_rows,
            values=options.width,
            placement=self.placement,
            staging_rows=options.staging_rows,
            ranks=options.owners.size,
            cold_storage=options.cold_storage is not None,
        )
        memory_check.require(needed, self.device)
        self._placement = PLACEMENTS[self.placement](options)
        self.lr = self._lr
        self.kernels = self._placement.store.kernels
        self._pending = PendingGradients()
        self._optimizer = SparseOptimizer(self._placement.store, check_finite=self._check_finite)
        self._prefetching = _Prefetching()

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if lr * self._options.weight_decay >= 1:
            raise SettingsError(f"lr is {lr:g}, and its product with weight_decay must be below 1.")
        self._placement.store.set_lr(lr)
        self._lr = lr

    @property
    def ranks(self) -> Ranks:
        """Found anew each time, since torch.distributed may be set up after the layer is built."""
        group = distributed.world() if self._group is None else self._group
        if self._ranks.group is not group or (group is None and self._ranks.size > 1):
            self._ranks = Ranks(group)
        return self._ranks

    @property
    def store(self) -> Store:
        """All rows by their number, with their latest values."""
        self._placement.flush()
        return self._placement.store

    def hot_records(self) -> Tensor:
        """The hot rows' records on the device, with their latest values."""
        self._placement.flush_hot_rows()
        store = self._placement.store
        return store.settled(store.records[: self.numbering.hot_rows])

    def prefetch(
        self, batches: Iterable[Batch], *, window_samples: int = WINDOW_SAMPLES
    ) -> Generator[DeviceBatch, None, None]:
        """Move batches to the device ahead of their turn, and under `staged` their cold rows too.

        What it yields has `.dense`, `.labels` and `.weights` as tensors, `.kept`, and the Batch as `.source`; the
        layer takes it in place of ids. It reads up to two windows ahead, and passes over empty batches.
        """
        check_arguments(COUNT, window_samples=window_samples)
        if self._prefetching.ranks:
            raise RunError("This layer is still prefetching other batches. Finish or close() that iterator.")
        self._require_step()
        ranks = self.ranks if self._is_learning or self._placement.store.host.is_sharded else Ranks()
        self._require_alike(ranks)
        samples = min(window_samples, max(window_samples_of(self.numbering.columns) // ranks.size, 1))
        link = self._placement.store.link
        packer = functools.partial(pack, numbering=self.numbering, slot_type=self.slot_type, link=link)
        self._prefetching.ranks = ranks
        try:
            with contextlib.closing(feed(windows_of(batches, samples), packer, self._placement, ranks)) as fed:
                for self._prefetching.batch in fed:
                    yield self._prefetching.batch
                    self._require_step()
        finally:
            self._prefetching.ranks = self._prefetching.batch = None
            self._pending.clear()

    def forward(
        self,
        ids: DeviceBatch | Batch | Tensor | NDArray[np.integer],
        lists: Mapping[str, IdLists | tuple[Tensor, Tensor]] | None = None,
    ) -> Any:
        """A Batch, or its ids and lists, work at any time, but wait while their cold rows are fetched.

        So does another layer's prefetched batch. A list may also come as padded ids and lengths.
        """
        if torch.jit.is_tracing() or _is_exporting():  # type: ignore[attr-defined, no-untyped-call]
            raise RunError(
                "A HotEmbedding cannot be exported, as it finds its rows on the host. Export its to_module()."
            )
        if torch.compiler.is_compiling():  # it runs between a compiled model's graphs
            return torch.compiler.disable(self.forward)(ids, lists)  # type: ignore[no-untyped-call]
        if isinstance(ids, DeviceBatch) and ids.owner is not self._placement:
            ids = ids.source
        if isinstance(ids, DeviceBatch):
            if ids is not self._prefetching.batch:
                raise RunError("A prefetched batch is good only until the next one is taken.")
            slots = ids.slots
        else:
            if self._is_learning and self._prefetching.ranks:
                raise RunError("While prefetching, pass the batch itself, or use no_grad() to look up other ids.")
            if isinstance(ids, Batch):
                lists = ids.lists
                ids = ids.ids
            given = {name: unpadded(name, _on_host(column), len(ids)) for name, column in (lists or {}).items()}
            slots = self.numbering.number(self.numbering.lay_out(_on_host(ids), given))
        vectors = self.look_up(slots)
        columns = self.numbering.columns
        if not columns.lists:
            return vectors
        is_padding = self._placement.store.on_device(slots) == PADDING
        lengths = [(~part).sum(dim=1) for part in torch.split(is_padding, columns.sizes, dim=1)[len(columns.ids) :]]
        # A mean over an empty list gives its padding gradients that are not finite, and the mask stops those.
        return by_column(columns, vectors.masked_fill(is_padding.unsqueeze(2), 0), torch.stack(lengths, dim=1))

    def look_up(self, slots: Slots) -> Tensor:
        """`forward` without its checks, for the `slots` of the batch in hand: a vector for each, padding included."""
        store = self._placement.store if isinstance(slots, Tensor) else self.store
        if not self._is_learning:
            return store.read(slots)
        batch = self._prefetching.batch

        def receive(gradient: Tensor) -> None:
            if batch is not self._prefetching.batch:  # its slots may hold other rows by now
                raise RunError("Call backward() and the layer's step() before taking the next batch.")
            self._pending.add(self.anchor, LookupGradient(slots, gradient))

        if len(self._pending.current(self.anchor)) == _LOOKUPS_BEFORE_WARNING:
            warnings.warn(
                f"HotEmbedding has had over {_LOOKUPS_BEFORE_WARNING} lookups without a step(). Its rows learn "
                "nothing until then, and it keeps every gradient in memory. Call its step() after backward().",
                stacklevel=2,
            )
        vectors: Tensor = Lookup.apply(self.anchor, functools.partial(store.read, slots), receive)  # type: ignore[no-untyped-call]
        return vectors

    def step(self) -> None:
        """Update the rows by the gradients that have reached them since the last step. It does not wait for a GPU."""
        lookups = self._pending.current(self.anchor)
        self._pending.clear()
        ranks = self._training_ranks(lookups)
        if lookups and ranks.size == 1:
            self._origin = None
        self._optimizer.step(
            lookups,
            ranks,
            self._prefetching.batch,
            usage=self.usage,
            scale=getattr(self, "grad_scale", None),
            expects_overflows=hasattr(self, "found_inf"),
        )

    def clip_grad_norm_(self, max_norm: float, parameters: Iterable[Tensor] = ()) -> Tensor:
        """`torch.nn.utils.clip_grad_norm_` over the rows and other `parameters` together. Returns the total norm."""
        lookups = self._pending.current(self.anchor)
        return self._optimizer.clip_grad_norm_(
            lookups, self._training_ranks(lookups), self._prefetching.batch, max_norm, parameters
        )

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """Where GradScaler looks for an optimiser's gradients."""
        return [{"params": self._pending.as_parameters(self.anchor)}]

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        self._pending.clear()

    def to_module(self) -> nn.Module:
        """A copy of all rows as a plain module on the CPU, which `torch.export` takes. Lists come to it padded."""
        state = self.state_dict()
        tables = {table.name: state[f"{table.name}.weight"] for table in self._manifest.tables}
        return PlainEmbedding(self.numbering.columns, tables).eval()

    @property
    def _is_learning(self) -> bool:
        return self.training and torch.is_grad_enabled() and self.anchor.requires_grad

    def _require_step(self) -> None:
        if self._pending.current(self.anchor):
            raise RunError("Call the layer's step() after backward(), before taking the next batch.")

    def _training_ranks(self, lookups: list[LookupGradient]) -> Ranks:
        ranks = self._prefetching.ranks or self.ranks
        if lookups and ranks.size < self.ranks.size:
            raise RunError(
                "This prefetch began while the layer was not learning, and so without the other ranks. Call train() "
                "and requires_grad_() before it."
            )
        if not self._prefetching.ranks:
            self._require_alike(ranks)
        return ranks

    def _require_alike(self, ranks: Ranks) -> None:
        if ranks.size == 1:
            return
        if ranks.total(self._origin is None):
            self._origin = f"checksum {states.checksum(self.numbering, self.store):08x}"
        ours = {
            "id_space": self._manifest.id_space,
            "hot_rows": [table.hot_rows for table in self._manifest.tables],
            "placement": self.placement,
            "staging_rows": self._options.staging_rows,
            "dim": self.dim,
            "optimizer": self._options.optimizer.name.lower(),
            "lr": self._lr,
            "weight_decay": self._options.weight_decay,
            "origin": self._origin,
        }
        if difference := ranks.first_difference(ours):
            raise RunError(
                f"Layers that train together must be built and loaded alike, but their {difference}. "
                "To train them apart, give each a process_group of its own rank."
            )

    def __getstate__(self) -> dict[str, Any]:
        """A copy has all rows, and no part in what this layer is in the middle of, nor in its process group."""
        made_anew = ("_placement", "kernels", "_pending", "_optimizer", "_prefetching")
        return {
            **{name: value for name, value in vars(self).items() if name not in made_anew},
            "_group": None,
            "_ranks": Ranks(),
            "_options": dataclasses.replace(self._options, owners=Ranks()),
            "records": self.store.settled(self.store.copy_out(np.arange(self.numbering.rows))),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        records = state.pop("records")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._allocate()
        self.store.copy_in(np.arange(self.numbering.rows), records.cpu())

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        state = states.state_of(self._manifest, self.numbering, self.store)
        destination.update({prefix + key: tensor for key, tensor in state.items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if self._prefetching.ranks:
            raise RunError("Rows cannot be loaded while the layer is prefetching.")
        state = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        keys = states.keys_of(self._manifest, self.store)
        missing_keys += [prefix + key for key in keys if key not in state]
        unexpected_keys += [prefix + key for key in sorted(set(state) - {*keys, states.ID_SPACE})]
        faults = states.load(state, local_metadata, self._manifest, self.numbering, self.store)
        error_msgs += [prefix + fault for fault in faults]
        self._origin = None


def _on_host(ids: Any) -> Any:
    """Tensors as arrays, those of a pair too."""
    if isinstance(ids, tuple | list):
        return tuple(torch.as_tensor(part).cpu().numpy() for part in ids)
    return ids.cpu().numpy() if isinstance(ids, Tensor) else ids
