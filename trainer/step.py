"""One training step, whole: look up, model, loss, backward, exchange, update.

It reads nothing back from the device, so a GPU replays it as a CUDA graph. A graph has one shape: a short batch is
padded with samples of weight zero that look nothing up. The loss is divided by the full batch size, so a sample
counts the same in any batch.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hotset.trainer.embedding.feed import DeviceBatch
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.embedding.packing import split_values, values_width
from hotset.trainer.embedding.store import Slots
from hotset.trainer.errors import RunError
from hotset.trainer.kernels.choice import PLAIN
from hotset.trainer.kernels.fused import FusedLayers
from hotset.trainer.kernels.interface import PADDING
from hotset.trainer.models import Model
from hotset.trainer.models.layers import Layers, PlainLayers
from hotset.trainer.optimizer import DenseOptimizer
from hotset.trainer.streams import Branches, Graph


class Step:
    def __init__(
        self,
        embedding: HotEmbedding,
        model: Model,
        optimizer: DenseOptimizer,
        *,
        batch_size: int,
        precision: str,
        compile: bool,
    ) -> None:
        self.embedding = embedding
        self.batch_size = batch_size
        self.optimizer = optimizer
        self._ranks = embedding.ranks
        self._kernels = embedding.kernels
        self._columns = embedding.numbering.columns
        self._bf16 = precision == "bf16"
        self._branches = Branches(embedding.device)
        self._loss_and_weight = optimizer.weights.new_zeros(2, dtype=torch.float64)
        self._model: Callable[[Tensor, Tensor, Tensor, Layers], Tensor] = model
        self._layers: Layers = PlainLayers()
        if self._kernels is not PLAIN:
            dtype = torch.bfloat16 if self._bf16 else torch.float32
            self._layers = FusedLayers(self._kernels, optimizer.weights, dtype, self._branches)
        if compile and self._kernels is PLAIN:
            self._model = torch.compile(model, dynamic=False)
        elif compile:  # it cannot see into the fused kernels, so it gets what lies around them
            self._layers.mlp = torch.compile(PlainLayers().mlp, dynamic=False)  # type: ignore[method-assign]

    def __call__(self, values: Tensor, slots: Slots, forward_backward: Graph[Tensor] | None = None) -> None:
        """`values` and `slots` are a prefetched batch's. `captured` says when a graph is given."""
        vectors = self.embedding.look_up(slots)
        gradient = (forward_backward or self.forward_backward)(values, vectors.detach())
        vectors.backward(gradient[: len(vectors)])  # type: ignore[no-untyped-call]
        with self._ranks.averaging(self.optimizer.gradients):
            self.embedding.step()  # which exchanges the rows' gradients itself
        self._branches.join()
        self.optimizer.step()

    def forward_backward(self, values: Tensor, vectors: Tensor) -> Tensor:
        """Return the vectors' gradient. Those of the model's parameters may still be under way, on branches."""
        dense, lengths, labels, weights = split_values(values, self._columns)
        vectors = vectors.detach().requires_grad_()
        if isinstance(self._layers, FusedLayers):
            self._layers.cast_weights()
        with torch.autocast(self.embedding.device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            logits = self._model(dense, vectors, lengths, self._layers)
        scale = 1 / self.batch_size
        if logits.dim() > 1:  # the loss is the sum of each label's
            weights = weights.unsqueeze(1).expand_as(logits).flatten()
            logits, labels = logits.flatten(), labels.flatten()
        grad_logits = self._kernels.loss_backward(logits.detach(), labels, weights, scale, self._loss_and_weight)
        inputs = [vectors, *self.optimizer.parameters]
        grad_vectors, *grad_parameters = torch.autograd.grad(logits, inputs, grad_logits, allow_unused=True)
        self.optimizer.accumulate(grad_parameters)
        return grad_vectors

    def forward_backward_joined(self, values: Tensor, vectors: Tensor) -> Tensor:
        """A graph cannot end with work on a branch."""
        grad_vectors = self.forward_backward(values, vectors)
        self._branches.join()
        return grad_vectors

    def set_rates(self, rows: float, mlps: float) -> None:
        self.embedding.lr = rows
        self.optimizer.set_lr(mlps)

    def take_loss(self) -> float:
        """The mean loss over all ranks since the last call; NaN if a weight of the model is not finite."""
        ours = self._loss_and_weight.tolist() if self.optimizer.weights.isfinite().all() else [math.nan, 0]
        self._loss_and_weight.zero_()
        losses, weights = zip(*self._ranks.all_gather_object(ours), strict=True)
        return float(sum(losses) / (sum(weights) or 1))


def captured(step: Step) -> Callable[[DeviceBatch], None]:
    """`step` on a batch, with as much of it in a graph as can be.

    The whole step fits one if a single rank has all the batch's rows on its device. Otherwise the lookup and the
    update involve the host, and a graph holds the model alone. The rates are left at 0, at which its trial runs
    change nothing.
    """
    embedding = step.embedding
    columns = embedding.numbering.columns
    values = torch.empty(step.batch_size, values_width(columns), dtype=torch.float32, device=embedding.device)
    whole_graph = model_graph = None
    step.set_rates(0, 0)
    try:
        if embedding.ranks.size == 1 and embedding.placement != "hybrid":
            slots = values.new_empty(step.batch_size, columns.places, dtype=embedding.slot_type)
            whole_graph = Graph(step, [values, slots], paddings=[0, PADDING])
        if embedding.ranks.size > 1 or embedding.placement in ("fae", "hybrid"):
            vectors = values.new_empty(step.batch_size, columns.places, embedding.dim)
            model_graph = Graph(step.forward_backward_joined, [values, vectors], paddings=[0, 0])
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):  # they are slow to import
            raise
        cause = str(error).strip().partition("\n")[0]
        raise RunError(
            f"--compile failed ({cause}). It needs a C++ compiler: install g++ or name one in CXX, or leave it out."
        ) from error
    step.optimizer.forget_steps()

    def train_on(batch: DeviceBatch) -> None:
        slots = batch.slots
        if whole_graph and isinstance(slots, Tensor):
            whole_graph(batch.values, slots)
        else:
            step(batch.values, slots, model_graph)

    return train_on
