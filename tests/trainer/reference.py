"""Plain PyTorch, to hold the trainer against; and ways to look at a run."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

from hotset.trainer import HotEmbedding, Settings, Skipping
from hotset.trainer.models import dlrm as model
from hotset.trainer.settings import learning_rate
from hotset.trainer.training import checkpoint

OFF = Skipping(mode="off")


def small(**changes):
    """Quick settings. The last hot and the last cold batch of the shared dataset are short."""
    defaults = {"model": "small", "embedding_dim": 4, "batch_size": 24, "order": "interleaved"}
    return Settings(**{**defaults, "device": "cpu", "precision": "fp32", **changes})


def plain_tables(embedding):
    weights = [tensor for name, tensor in embedding.state_dict().items() if name.endswith(".weight")]
    return nn.ModuleList(nn.Embedding.from_pretrained(weight, freeze=False) for weight in weights)


def plain_lookup(tables, ids):
    return torch.stack([table(torch.from_numpy(ids[:, t])) for t, table in enumerate(tables)], dim=1)


def plain_optimizer(name, parameters, lr=None):
    return {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}[name](parameters, lr=learning_rate(name, lr))


def train_plainly(manifest, settings, batches, world_size=1):
    """From the trainer's first weights, with `nn.Embedding` and `torch.optim`."""
    tables = plain_tables(HotEmbedding(manifest, dim=settings.shape.dim, seed=settings.seed, device="cpu"))
    dlrm = model.build(manifest, settings)
    optimizer = plain_optimizer(settings.optimizer, [*tables.parameters(), *dlrm.parameters()], settings.lr)
    for batch in batches:
        logits = dlrm(torch.from_numpy(batch.dense), plain_lookup(tables, batch.ids))
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(batch.labels), reduction="none"
        )
        optimizer.zero_grad()
        (losses.sum() / (settings.batch_size * world_size)).backward()
        optimizer.step()
    rows = {f"rows/{t}/0": table.weight.detach() for t, table in enumerate(tables)}
    return {**rows, **{f"model/{name}": tensor for name, tensor in dlrm.state_dict().items()}}


def tensors_of(run):
    return dict(checkpoint.read_tensors(run, checkpoint.read_index(run)))


def weights_of(run):
    dim = checkpoint.read_index(run).settings.shape.dim
    return {
        name: tensor[:, :dim] if name.startswith("rows/") else tensor
        for name, tensor in tensors_of(run).items()
        if name.startswith(("rows/", "model/"))
    }


def assert_same_to_rounding(found, expected):
    """Training moves these weights by 1e-2 and more, and one lost update by 1e-3."""
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)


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
