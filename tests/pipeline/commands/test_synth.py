import collections
import gzip

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hotset.pipeline import synth
from hotset.schemas import SettingsError


def columns(content):
    return list(zip(*(line.split("\t") for line in content.decode().splitlines()), strict=True))


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    path = tmp_path_factory.mktemp("synth") / "log.tsv"
    synth(path, rows=137_139)
    return path.read_bytes()


def test_seeds_and_lengths(generated, tmp_path):
    synth(tmp_path / "short.gz", rows=66_000)
    synth(tmp_path / "other", rows=10, seed=1)
    assert generated.startswith(gzip.decompress((tmp_path / "short.gz").read_bytes()))
    assert not generated.startswith((tmp_path / "other").read_bytes())
    with pytest.raises(SettingsError, match="already exists"):
        synth(tmp_path / "other", rows=5)


@pytest.mark.slow
def test_labels_can_be_learnt(generated):
    """Adding up each id's smoothed click rate is enough to rank unseen rows."""
    label, *features = columns(generated)
    clicks, scores = np.array(label) == "1", np.zeros(37_139)
    for ids in features[13:]:
        codes = np.unique(ids, return_inverse=True)[1]
        sums, counts = (np.bincount(codes[:100_000], weights, codes.max() + 1) for weights in (clicks[:100_000], None))
        scores += ((sums + 20 * clicks.mean()) / (counts + 20))[codes[100_000:]]
    assert roc_auc_score(clicks[100_000:], scores) > 0.65


@pytest.mark.slow
def test_it_resembles_the_real_sample(generated, samples):
    ours, real = (columns(generated), columns(gzip.decompress((samples / "criteo_kaggle_137k.tsv.gz").read_bytes())))
    assert ours[0].count("1") == pytest.approx(real[0].count("1"), rel=0.05)
    for index in range(1, 40):
        mine, theirs = collections.Counter(ours[index]), collections.Counter(real[index])
        assert mine.pop("", 0) == pytest.approx(theirs.pop("", 0), abs=0.01 * 137_139), index
        if index < 14:
            medians = [np.median([int(cell) for cell in found.elements()]) for found in (mine, theirs)]
            assert medians[0] == pytest.approx(medians[1], rel=0.1, abs=1), index
            continue
        assert len(mine) == pytest.approx(len(theirs), rel=0.12, abs=5), index
        for top in (1, 100):
            shares = [sum(count for _, count in found.most_common(top)) / found.total() for found in (mine, theirs)]
            assert shares[0] == pytest.approx(shares[1], abs=0.05), index
