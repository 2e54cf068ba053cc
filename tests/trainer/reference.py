"""Plain PyTorch, to hold the trainer against; and ways to look at a run."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from torch import nn

from hotset.schemas import Manifest
from hotset.trainer import Batch, HotEmbedding, Settings, ShardReader, Skipping, fit
from hotset.trainer.data.columns import Columns
from hotset.trainer.models import build_model

OFF = Skipping(mode="off")
RATES = {"adagrad": 0.01, "sgd": 0.3}
PLACEMENTS = ["staged", "fae", "hybrid", "resident"]
on_a_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
"""Or where there is none, on the stand-in."""
needs_stand_in = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


def quick_kernels(device):
    """Triton's interpreter takes a tenth of a second for a step, so most tests on the stand-in go without."""
    return "plain" if device != "cpu" and os.environ.get("TRITON_INTERPRET") else "fused"


def small(**changes):
    """Quick settings. The last hot and the last cold batch of the shared dataset are short."""
    defaults = {"model": "small", "embedding_dim": 4, "batch_size": 24, "order": "interleaved"}
    kernels = quick_kernels(changes.get("device", "cpu"))
    return Settings(**{**defaults, "device": "cpu", "precision": "fp32", "kernels": kernels, **changes})


def layer(dataset, **options):
    kernels = quick_kernels(options.get("device", "cpu"))
    return HotEmbedding(Manifest.load(dataset), **{"dim": 4, "device": "cpu", "kernels": kernels, **options})


def plain_tables(embedding):
    weights = [tensor for name, tensor in embedding.state_dict().items() if name.endswith(".weight")]
    return nn.ModuleList(nn.Embedding.from_pretrained(weight, freeze=False) for weight in weights)


def plain_lookup(tables, ids):
    """`tables` has one for each column."""
    return torch.stack([table(torch.from_numpy(ids[:, t])) for t, table in enumerate(tables)], dim=1)


class RowwiseAdagrad(torch.optim.Adagrad):
    """Adagrad, but each row of `tables` has one sum, of its gradient's mean square."""

    def __init__(self, tables, others, lr, first_sum=0.0):
        super().__init__([{"params": list(others)}], lr=lr)
        self.squares = {table: torch.full((len(table), 1), first_sum) for table in tables}

    @torch.no_grad()
    def step(self):
        super().step()
        for table, squares in self.squares.items():
            squares += table.grad.square().mean(dim=1, keepdim=True)
            table.sub_(self.defaults["lr"] * table.grad / (squares.sqrt() + 1e-10))
            table.grad = None


def plain_optimizer(name, parameters, lr=None):
    return {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}[name](parameters, lr=lr or RATES[name])


def standardised(model, dense):
    if model.standardise is None:
        return dense
    return (dense * model.standardise.scale + model.standardise.shift).clamp(-5, 5)


def plain_logits(dlrm, dense, vectors):
    """The paper's DLRM from the model's layers, with none of the trainer's kernels."""
    bottom = vectors.sum(dim=1) if dlrm.bottom is None else dlrm.bottom(standardised(dlrm, dense))
    features = torch.cat([bottom[:, None], vectors], dim=1)
    features = features if dlrm.norm is None else dlrm.norm(features)
    later, earlier = torch.tril_indices(features.shape[1], features.shape[1], offset=-1)
    products = (features[:, later] * features[:, earlier]).sum(dim=2)
    inputs = torch.cat([vectors.flatten(1), bottom, products], dim=1)
    return dlrm.top(inputs[:, -dlrm.top[0].in_features :])[:, 0]  # with the vectors, if it has room for them


def plain_mean(table, lists):
    bag = nn.EmbeddingBag(*table.weight.shape, mode="mean", device="meta")
    bag.weight = table.weight
    offsets = np.cumsum(lists.lengths) - lists.lengths
    return bag(torch.tensor(lists.values).long(), torch.tensor(offsets).long())


def plain_dlrm(dlrm, columns, tables, batch):
    vectors = [tables[table](torch.from_numpy(batch.ids[:, c])) for c, table in enumerate(columns.ids.values())]
    vectors += [plain_mean(tables[column.table], batch.lists[name]) for name, column in columns.lists.items()]
    return plain_logits(dlrm, torch.from_numpy(batch.dense), torch.stack(vectors, dim=1))


def plain_tbsm(tbsm, columns, tables, batch):
    """One sample and one event at a time, with no padding."""
    history = max(columns.max_lengths)
    listed = [column.table for column in columns.lists.values()]
    logits = []
    for sample in (batch[i : i + 1] for i in range(len(batch))):
        single = {table: tables[table].weight[sample.ids[0, c]] for c, table in enumerate(columns.ids.values())}
        lists = [tables[c.table](torch.tensor(sample.lists[name].values)) for name, c in columns.lists.items()]
        events = []
        for age in range(max(map(len, lists)) + 1):
            own = [vectors[-age] if 0 < age <= len(vectors) else torch.zeros(vectors.shape[1]) for vectors in lists]
            own = own if age else [single[table] for table in listed]
            bottom = tbsm.bottom(
                torch.tensor([1 - age / (history + 1), *standardised(tbsm, torch.tensor(sample.dense[0])).tolist()])
            )
            vectors = [bottom, *own, *(vector for table, vector in single.items() if table not in listed)]
            products = [later @ earlier for i, later in enumerate(vectors) for earlier in vectors[:i]]
            event = tbsm.event(torch.cat([bottom, torch.stack(products), *own]))
            events.append(event / event.norm())
        target, *past = events
        scores = [(tbsm.metric @ event) @ (tbsm.metric @ target) for event in past]
        weights = tbsm.attention(torch.stack([torch.zeros(())] * (history - len(past)) + scores[::-1])).sigmoid()
        context = sum((weights[-age] * event for age, event in enumerate(past, start=1)), torch.zeros_like(target))
        logits.append(tbsm.top(torch.cat([context, target])))
    return torch.cat(logits)


def start_robustly(model, manifest):
    """Returns the samples' mean weight."""
    samples = concatenate(list(ShardReader(manifest.location)))
    rate = np.average(samples.labels, weights=samples.weights)
    nn.init.constant_(model.top[-1].bias, np.log(rate / (1 - rate)))
    if model.standardise:
        dense = np.sort(samples.dense.astype(float), axis=0)
        dense = dense.clip(dense[len(dense) // 1000], dense[-1 - len(dense) // 1000])
        model.standardise.scale = torch.tensor(1 / dense.std(axis=0)).float()
        model.standardise.shift = torch.tensor(-dense.mean(axis=0) / dense.std(axis=0)).float()
    return 1.0 if samples.weights is None else float(samples.weights.mean(dtype=float))


def train_plainly(manifest, settings, batches, world_size=1):
    """From the trainer's first weights, with `nn.Embedding`, `nn.EmbeddingBag` and `torch.optim`."""
    settings = settings.resolved(manifest)
    is_robust = settings.recipe == "robust"
    first = {"seed": settings.seed, "initial_range": 0.01 if is_robust else None}
    tables = plain_tables(HotEmbedding(manifest, dim=settings.shape.dim, device="cpu", **first))
    columns = Columns.of(manifest)
    model = build_model(columns, settings.shape, settings.seed)
    batch_size = settings.batch_size * world_size
    first_sum = (0.1 * start_robustly(model, manifest) / batch_size) ** 2 if is_robust else 0.0
    of_rows = {
        "sgd": lambda: torch.optim.SGD(tables.parameters(), settings.lr),
        "adagrad": lambda: torch.optim.Adagrad(tables.parameters(), settings.lr, initial_accumulator_value=first_sum),
        "rowwise-adagrad": lambda: RowwiseAdagrad(tables.parameters(), [], settings.lr, first_sum),
    }[settings.optimizer]()
    kind = torch.optim.Adam if is_robust else torch.optim.SGD if settings.optimizer == "sgd" else torch.optim.Adagrad
    of_mlps = kind(model.parameters(), settings.mlp_lr)
    served = {name: tensor.clone() for name, tensor in model.state_dict().items() if name != "calibration.offset"}
    by_name = {table.name: rows for table, rows in zip(manifest.tables, tables, strict=True)}
    for step, batch in enumerate(batches, start=1):
        logits = (plain_tbsm if settings.model == "tbsm" else plain_dlrm)(model, columns, by_name, batch)
        weights = None if batch.weights is None else torch.from_numpy(batch.weights)
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(batch.labels), weights, reduction="none"
        )
        (losses.sum() / batch_size).backward()
        for module, optimizer in ((tables, of_rows), (model, of_mlps)):
            for parameter in module.parameters():
                parameter.data *= 1 - optimizer.defaults["lr"] * settings.weight_decay
            optimizer.step()
            module.zero_grad()
        for name, parameter in model.named_parameters():
            served[name].lerp_(parameter.detach(), 4 / (step + 3) if is_robust else 1)
    rows = {f"rows/{t}/0": table.weight.detach() for t, table in enumerate(tables)}
    return {**rows, **{f"model/{name}": tensor for name, tensor in served.items()}}


def index_of(run):
    return json.loads((run / "checkpoint.json").read_text())


def tensors_of(run):
    """Its last checkpoint, as the docs describe it."""
    files = [safetensors.torch.load((run / name).read_bytes()) for name in index_of(run)["files"]]
    return {name: tensor for file in files for name, tensor in file.items()}


def rows_of(tensors, table):
    pieces = {int(name.split("/")[2]): rows for name, rows in tensors.items() if name.startswith(f"rows/{table}/")}
    return torch.cat([pieces[first] for first in sorted(pieces)])


def weights_of(run):
    """Those that the steps made, which the calibration is not. Under weight decay, with all that the rows owe."""
    dim = index_of(run)["shape"]["dim"]
    tensors = tensors_of(run)
    weights = {name: tensor for name, tensor in tensors.items() if name.startswith("model/")}
    weights.pop("model/calibration.offset", None)
    for name, rows in tensors.items():
        if name.startswith("rows/"):
            owed = (rows[:, -1:] - tensors["decay/clock"]).exp() if "decay/clock" in tensors else 1
            weights[name] = rows[:, :dim] * owed
    return weights


def assert_same_run(run, other):
    torch.testing.assert_close(tensors_of(run), tensors_of(other), rtol=0, atol=0)
    ours, theirs = (json.loads((folder / "metrics.json").read_text()) for folder in (run, other))
    for metrics in (ours, theirs):
        metrics["skipping"].pop("seconds_saved_estimate", None)
    for name in ("samples_trained", "samples_skipped", "validation", "test", "skipping"):
        assert ours[name] == theirs[name]


def before_each_step(look):
    """`fit` takes its batches from the layer, as any user does. Those for which `look` gives False are withheld."""
    prefetch = HotEmbedding.prefetch

    def watched(*arguments, **options):
        with contextlib.closing(prefetch(*arguments, **options)) as batches:
            yield from (batch for batch in batches if look(batch) is not False)

    return mock.patch.object(HotEmbedding, "prefetch", watched)


def without_steps():
    return before_each_step(lambda batch: False)


@contextlib.contextmanager
def recording_batches():
    batches = []
    with before_each_step(lambda batch: batches.append(batch.source)):
        yield batches


def interrupted(dataset, run, settings, *, after_steps, how="resume"):
    steps = iter(range(after_steps))

    def count(batch):
        if next(steps, None) is None:
            raise KeyboardInterrupt

    with before_each_step(count), pytest.raises(KeyboardInterrupt):
        fit(dataset, run, settings, checkpoint_seconds=0, **{how: True})


def concatenate(batches):
    def joined(field):
        return np.concatenate([getattr(batch, field) for batch in batches])

    first = batches[0]
    weights = [np.ones(len(batch), np.float32) if batch.weights is None else batch.weights for batch in batches]
    lists = {}
    for name, example in first.lists.items():
        parts = [batch.lists[name] for batch in batches]
        lists[name] = type(example)(*map(np.concatenate, zip(*((p.values, p.lengths) for p in parts), strict=True)))
    return Batch(
        **{field: joined(field) for field in ("dense", "ids", "labels", "rows")},
        is_hot=first.is_hot,
        weights=np.concatenate(weights) if any(batch.weights is not None for batch in batches) else None,
        lists=lists,
        kept={name: pa.concat_arrays([batch.kept[name] for batch in batches]) for name in first.kept},
    )


def assert_same_to_rounding(found, expected):
    """Training moves these weights by 1e-2 and more, and one lost update by 1e-3."""
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)


def as_python(lists):
    return [ids.tolist() for ids in np.split(lists.values, np.cumsum(lists.lengths))[:-1]]


def contents_of(batch):
    lists = {name: as_python(lists) for name, lists in batch.lists.items()}
    return {**vars(batch), "lists": lists, "kept": {name: kept.to_pylist() for name, kept in batch.kept.items()}}


def assert_same_batches(found, expected):
    np.testing.assert_equal(list(map(contents_of, found)), list(map(contents_of, expected)))


def epochs_of(dataset, settings):
    reader = ShardReader(dataset, batch_size=settings.batch_size, seed=settings.seed, order=settings.order)
    for epoch in range(settings.epochs):
        reader.set_epoch(epoch)
        yield from reader


def assert_equals_plain_pytorch(dataset, run, settings):
    metrics = fit(dataset, run, settings)
    expected = train_plainly(Manifest.load(dataset), settings, epochs_of(dataset, settings))
    assert_same_to_rounding(weights_of(run), expected)
    return metrics


def python(*arguments, **environment):
    """Start another interpreter that finds this checkout, and talks over loopback alone."""
    root = Path(__file__).parents[2]
    settings = {"PYTHONPATH": f"{root / '.src'}:{root}", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **settings, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def run_ranks(count, script, *arguments):
    """Each one's exit code and output. Started by hand, since torchrun would end a rank that hangs."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(count)}
    ranks = [python("-c", script, *arguments, RANK=str(r), LOCAL_RANK=str(r), **meeting) for r in range(count)]
    try:
        return [finished(rank) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def finished(process):
    """The exit code and the output. A process that hangs is ended, and fails the test."""
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    return process.returncode, output
