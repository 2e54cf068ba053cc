"""States that earlier releases saved in users' own loops load, and go on as they did there.

Those releases wrote the fixtures from the stored checkpoints' datasets, and must never be made again.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from hotset.schemas import Manifest
from hotset.trainer import HotEmbedding, RunError, ShardReader, Skipper, Skipping

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE = FIXTURES / "release-0.1.0"
DATASET = FIXTURES / "checkpoint-v1/dataset"


@pytest.mark.parametrize("prefetching", [False, True])
@pytest.mark.parametrize("saved", json.loads((RELEASE / "reader-states.json").read_text()))
def test_a_reader_gives_the_same_remaining_batches(saved, prefetching):
    reader = ShardReader(DATASET, **saved["options"])
    reader.load_state_dict(saved["state"])
    batches = reader
    if prefetching:
        embedding = HotEmbedding(reader.manifest, device="cpu")
        batches = (batch.source for batch in embedding.prefetch(reader, window_samples=100))
    assert [batch.rows.tolist() for batch in batches if len(batch)] == [rows for rows in saved["rest"] if rows]


def test_a_layer_and_its_skipper_go_on_alike():
    expected = json.loads((RELEASE / "what-followed.json").read_text())
    reader = ShardReader(DATASET, batch_size=48, order="mixed")
    embedding = HotEmbedding(reader.manifest, dim=4, device="cpu")
    skipper = Skipper(embedding, Skipping(share=0.3), seed=2)
    rows = safetensors.torch.load_file(RELEASE / "embedding.safetensors")
    embedding.load_state_dict(rows)
    with safetensors.safe_open(RELEASE / "skipper.safetensors", "pt") as file:
        skipper.load_state_dict({**file.metadata(), **safetensors.torch.load_file(RELEASE / "skipper.safetensors")})
    torch.testing.assert_close({name: embedding.state_dict()[name] for name in rows}, rows, rtol=0, atol=0)
    assert skipper.report() == expected["report"]

    batches = list(reader)
    kept = list(skipper.filter(batches[35:], batch_size=48))
    assert np.concatenate([batch.rows for batch in kept]).tolist() == expected["rows"]
    assert np.concatenate([batch.weights for batch in kept]).tolist() == pytest.approx(expected["weights"])

    for batch in kept:
        (embedding(batch.ids).sum(dim=(1, 2)) - torch.from_numpy(batch.labels)).square().mean().backward()
        embedding.step()
    vectors = embedding(np.array([[4, 7, 29], [0, 39, 299]]))
    assert vectors.flatten().tolist() == pytest.approx(expected["vectors"], abs=1e-6)
    skipper.measure()
    list(skipper.filter(batches, batch_size=48))
    found = skipper.report()["history"][-1]
    assert found["threshold"] == pytest.approx(expected["next_threshold"]["threshold"], rel=1e-3)
    assert found["stale_rows"] == expected["next_threshold"]["stale_rows"]


def test_a_state_with_its_id_space_in_torchs_metadata_loads_and_is_checked():
    state = torch.load(FIXTURES / "release-0.2.0/embedding.pt", weights_only=True)
    manifest = Manifest.load(FIXTURES / "checkpoint-v2/dataset")
    ours, other = (
        torch.nn.Sequential(HotEmbedding(each, dim=2, optimizer="rowwise-adagrad", device="cpu"))
        for each in (manifest, dataclasses.replace(manifest, id_space="another"))
    )
    ours.load_state_dict(state)
    torch.testing.assert_close({name: ours.state_dict()[name] for name in state}, dict(state), rtol=0, atol=0)
    with pytest.raises(RunError, match="another id space"):
        other.load_state_dict(state)
