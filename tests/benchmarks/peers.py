"""What one would train with instead. Each gives its samples a second, on the same DLRM and optimiser as `fit`.

Their batches are made beforehand, so reading costs them nothing.
"""

import itertools
import time

import torch
from torch import nn

from hotset.trainer import ShardReader, to_torchrec, torchrec_tables
from hotset.trainer import device as devices
from hotset.trainer.models.choice import build
from hotset.trainer.reader.columns import Columns
from hotset.trainer.settings import learning_rate

WARM_UP_STEPS = 10
MOST_STEPS = 300
OPTIMIZERS = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}


def textbook(dataset, settings):
    """An eager, sparse EmbeddingBag on the host for each table, and the MLPs on the device."""
    manifest, batches = _read(dataset, settings)
    device = devices.choose(settings.device)
    bags = nn.ModuleList(
        nn.EmbeddingBag(table.num_embeddings, settings.shape.dim, mode="sum", sparse=True) for table in manifest.tables
    )
    for bag in bags:
        nn.init.uniform_(bag.weight, -(bag.num_embeddings**-0.5), bag.num_embeddings**-0.5)
    dlrm = build(Columns.of(manifest), settings.shape).to(device)
    groups = [{"params": bags.parameters()}, {"params": dlrm.parameters()}]
    optimizer = OPTIMIZERS[settings.optimizer](groups, lr=learning_rate(settings.optimizer, settings.lr))

    def loss_of(batch):
        ids = torch.from_numpy(batch.ids.T.copy()).long()
        vectors = torch.stack([bag(ids[t, :, None]) for t, bag in enumerate(bags)], dim=1)
        logits = dlrm(torch.from_numpy(batch.dense).to(device), vectors.to(device), lengths_bl=None)
        return nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(batch.labels).to(device))

    with torch.sparse.check_sparse_tensor_invariants(False):
        return _rate(loss_of, optimizer, batches, settings)


def torchrec(dataset, settings):
    """TorchRec's DLRM, with all tables on the device, and FBGEMM's kernels that update rows in the backward pass."""
    from torchrec.models.dlrm import DLRM, DLRMTrain
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    manifest, batches = _read(dataset, settings)
    device = devices.choose(settings.device)
    shape = settings.shape
    kind = OPTIMIZERS[settings.optimizer]
    lr = learning_rate(settings.optimizer, settings.lr)
    tables = FusedEmbeddingBagCollection(
        torchrec_tables(manifest, embedding_dim=shape.dim), kind, {"lr": lr}, device=device
    )
    dlrm = DLRM(tables, len(manifest.dense_columns), [*shape.bottom, shape.dim], [*shape.top, 1], dense_device=device)
    dlrm.inter_arch.to(device)
    optimizer = kind([*dlrm.dense_arch.parameters(), *dlrm.over_arch.parameters()], lr=lr)
    model = DLRMTrain(dlrm)
    on_device = [to_torchrec(batch, manifest).to(device) for batch in batches]
    return _rate(lambda batch: model(batch)[0], optimizer, on_device, settings)


def _read(dataset, settings):
    reader = ShardReader(dataset, batch_size=settings.batch_size, order="mixed")
    full = (batch for batch in reader if len(batch) == settings.batch_size)
    return reader.manifest, list(itertools.islice(full, WARM_UP_STEPS + MOST_STEPS))


def _rate(loss_of, optimizer, batches, settings):
    device = devices.choose(settings.device)

    def train(some):
        for batch in some:
            loss = loss_of(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert loss.isfinite()  # which also waits for the device

    with devices.selected(device, settings.precision):
        train(batches[:WARM_UP_STEPS])
        start = time.perf_counter()
        train(batches[WARM_UP_STEPS:])
        seconds = time.perf_counter() - start
    return (len(batches) - WARM_UP_STEPS) * settings.batch_size / seconds
