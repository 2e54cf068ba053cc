"""Row-wise Adagrad, against FBGEMM's and against plain PyTorch."""

import pytest
import torch

from hotset.trainer import ShardReader
from tests.trainer.reference import OFF, assert_equals_plain_pytorch, layer, small


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["plain", "fused"])
def test_it_equals_fbgemms(dataset, kernels):
    ops = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    embedding = layer(dataset, dim=8, optimizer="rowwise-adagrad", lr=0.1, kernels=kernels)
    first = [rows for name, rows in embedding.state_dict().items() if name.endswith(".weight")]
    theirs = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(*rows.shape, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for rows in first],
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=0.1,
        eps=1e-10,
    )
    for weights, rows in zip(theirs.split_embedding_weights(), first, strict=True):
        weights.detach().copy_(rows)

    generator = torch.Generator().manual_seed(0)
    for batch in embedding.prefetch(ShardReader(dataset, batch_size=100)):
        ids = torch.from_numpy(batch.source.ids).T.flatten().long()
        targets = torch.randn(len(batch), 24, generator=generator)
        for vectors in (embedding(batch).flatten(1), theirs(ids, torch.arange(len(ids) + 1))):
            (vectors - targets).square().mean().backward()
        embedding.step()

    ours = embedding.state_dict()
    for table, weights in enumerate(theirs.split_embedding_weights()):
        torch.testing.assert_close(ours[f"C{table + 1}.weight"], weights, rtol=0, atol=1e-5)
        (squares,) = theirs.split_optimizer_states()[table]
        torch.testing.assert_close(ours[f"C{table + 1}.squares"], squares[:, None], rtol=1e-4, atol=0)
        assert (weights - first[table]).abs().max() > 0.05


@pytest.mark.parametrize("placement", ["staged", "fae", "hybrid"])
def test_fit_equals_plain_pytorch(short_dataset, tmp_path, placement):
    settings = small(optimizer="rowwise-adagrad", placement=placement, skip=OFF)
    assert_equals_plain_pytorch(short_dataset, tmp_path, settings)
