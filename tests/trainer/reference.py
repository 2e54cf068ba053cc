"""Plain PyTorch, to hold the trainer against; and ways to look at a run."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from hotset.schemas import Manifest
from hotset.trainer import HotEmbedding, Settings, ShardReader, Skipping, fit
from hotset.trainer.models.dlrm import build
from hotset.trainer.settings import learning_rate
from hotset.trainer.training import checkpoint

OFF = Skipping(mode="off")
PLACEMENTS = ["staged", "fae", "hybrid", "resident"]
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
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


def plain_optimizer(name, parameters, lr=None):
    return {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}[name](parameters, lr=learning_rate(name, lr))


def plain_logits(dlrm, dense, vectors):
    """The paper's DLRM from the model's layers, with none of the trainer's kernels."""
    bottom = vectors.sum(dim=1) if dlrm.bottom is None else dlrm.bottom(dense)
    features = torch.cat([bottom[:, None], vectors], dim=1)
    features = features if dlrm.norm is None else dlrm.norm(features)
    later, earlier = torch.tril_indices(features.shape[1], features.shape[1], offset=-1)
    products = (features[:, later] * features[:, earlier]).sum(dim=2)
    return dlrm.top(torch.cat([bottom, products], dim=1))[:, 0]


def train_plainly(manifest, settings, batches, world_size=1):
    """From the trainer's first weights, with `nn.Embedding` and `torch.optim`."""
    tables = plain_tables(HotEmbedding(manifest, dim=settings.shape.dim, seed=settings.seed, device="cpu"))
    dlrm = build(manifest, settings.shape, settings.seed)
    optimizer = plain_optimizer(settings.optimizer, [*tables.parameters(), *dlrm.parameters()], settings.lr)
    names = [table.name for table in manifest.tables]
    by_column = [tables[names.index(column.table)] for column in manifest.columns if column.role == "id"]
    for batch in batches:
        logits = plain_logits(dlrm, torch.from_numpy(batch.dense), plain_lookup(by_column, batch.ids))
        weights = None if batch.weights is None else torch.from_numpy(batch.weights)
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(batch.labels), weights, reduction="none"
        )
        optimizer.zero_grad()
        (losses.sum() / (settings.batch_size * world_size)).backward()
        optimizer.step()
    rows = {f"rows/{t}/0": table.weight.detach() for t, table in enumerate(tables)}
    return {**rows, **{f"model/{name}": tensor for name, tensor in dlrm.state_dict().items()}}


def tensors_of(run):
    return dict(checkpoint.read_tensors(run, checkpoint.read_index(run)))


def weights_of(run):
    dim = checkpoint.read_index(run).shape.dim
    return {
        name: tensor[:, :dim] if name.startswith("rows/") else tensor
        for name, tensor in tensors_of(run).items()
        if name.startswith(("rows/", "model/"))
    }


def assert_same_to_rounding(found, expected):
    """Training moves these weights by 1e-2 and more, and one lost update by 1e-3."""
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)


def assert_same_batches(found, expected):
    np.testing.assert_equal([vars(batch) for batch in found], [vars(batch) for batch in expected])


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


def finished(process):
    """The exit code and the output. A process that hangs is ended, and fails the test."""
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    return process.returncode, output
