"""What one would train with instead, on the same DLRM and optimiser as `fit`.

Each gives its samples a second, and its peak of memory on a GPU. Their batches are made beforehand, so reading costs
them nothing.
"""

import itertools
import time

import torch
from torch import nn

from hotset.trainer import ShardReader, to_torchrec, torchrec_tables
from hotset.trainer import device as devices
from hotset.trainer.data.columns import Columns
from hotset.trainer.models import build_model

WARM_UP_STEPS = 10
MOST_STEPS = 480
OPTIMIZERS = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}


def textbook(dataset, settings):
    """Eager PyTorch, with a sparse EmbeddingBag for each table. All is on the device, the batches too."""
    manifest, batches = _read(dataset, settings)
    device = devices.choose(settings.device)
    bags = nn.ModuleList(
        nn.EmbeddingBag(table.num_embeddings, settings.shape.dim, mode="sum", sparse=True, device=device)
        for table in manifest.tables
    )
    for bag in bags:
        nn.init.uniform_(bag.weight, -(bag.num_embeddings**-0.5), bag.num_embeddings**-0.5)
    dlrm = build_model(Columns.of(manifest), settings.shape).to(device)
    groups = [{"params": bags.parameters()}, {"params": dlrm.parameters()}]
    optimizer = OPTIMIZERS[settings.optimizer](groups, lr=settings.learning_rate)

    def loss_of(batch):
        dense, ids, labels = batch
        vectors = torch.stack([bag(ids[t, :, None]) for t, bag in enumerate(bags)], dim=1)
        return nn.functional.binary_cross_entropy_with_logits(dlrm(dense, vectors, lengths_bl=None), labels)

    arrays = [(batch.dense, batch.ids.T.astype("int64", order="C"), batch.labels) for batch in batches]
    on_device = [[torch.from_numpy(array).to(device) for array in batch] for batch in arrays]
    with torch.sparse.check_sparse_tensor_invariants(False):
        return _rate(loss_of, optimizer, on_device, settings)


def torchrec(dataset, settings):
    """TorchRec's DLRM, with all tables on the device, and FBGEMM's kernels that update rows in the backward pass."""
    from torchrec.models.dlrm import DLRM, DLRMTrain
    from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

    manifest, batches = _read(dataset, settings)
    device = devices.choose(settings.device)
    shape = settings.shape
    kind = OPTIMIZERS[settings.optimizer]
    lr = settings.learning_rate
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
    return (len(batches) - WARM_UP_STEPS) * settings.batch_size / seconds, devices.peak_bytes(device)
