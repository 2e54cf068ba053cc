"""The sums of `schemas.memory`, against what `fit` allocates."""

import pytest

from hotset.schemas import Manifest, memory
from hotset.trainer import RunError, fit, load_model
from hotset.trainer import device as devices
from tests.trainer.reference import OFF, small


@pytest.mark.parametrize(
    "options",
    [
        *({"optimizer": name} for name in memory.OPTIMIZERS),
        *({"placement": name} for name in memory.PLACEMENTS[1:]),
        {"weight_decay": 0.1},
    ],
)
def test_rows_take_what_was_foretold(short_dataset, tmp_path, options):
    settings = small(staging_rows=100, skip=OFF, **options)
    told = memory.of_training(Manifest.load(short_dataset), settings.for_memory())
    rows = {
        place: sum(parts.get(name, 0) for name in ("hot rows", "cold rows", "staging"))
        for place, parts in (("device", told.device), ("host", told.host))
    }
    assert fit(short_dataset, tmp_path, settings)["embedding_bytes"] == rows


@pytest.mark.parametrize("model", ["standard", "kaggle", "tbsm"])
def test_the_model_takes_what_was_foretold(list_dataset, tmp_path, model):
    settings = small(model=model, batch_size=500)
    fit(list_dataset, tmp_path, settings)
    weights = sum(parameter.nbytes for parameter in load_model(tmp_path).model.parameters())
    assert memory.of_training(Manifest.load(list_dataset), settings.for_memory()).device["model"] == 5 * weights


def test_tables_that_do_not_fit_name_the_option_that_helps(short_dataset, tmp_path, monkeypatch, capsys):
    options = {"embedding_dim": 512, "batch_size": 1, "staging_rows": 3, "top": (), "bottom": (), "skip": OFF}
    told = memory.of_training(Manifest.load(short_dataset), small(**options).for_memory())
    monkeypatch.setattr(devices, "free_bytes", lambda device: sum(told.device.values()) + 2 * told.host["feed"])
    with pytest.raises(RunError, match=r"largest part is the cold rows.*--cold-storage"):
        fit(short_dataset, tmp_path / "run", small(**options))
    fit(short_dataset, tmp_path / "run", small(**options, cold_storage=tmp_path / "cold"), progress=True)
    assert "1.4 MiB on disk" in capsys.readouterr().err
