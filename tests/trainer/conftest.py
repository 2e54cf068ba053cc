import pytest
import torch

from tests.trainer.generated import WITH_LISTS, write_dataset
from tests.trainer.stand_in import standing_in


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """2,000 training samples in uneven shards, over tables so small that cold rows recur all the time."""
    return write_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def short_dataset(tmp_path_factory):
    """The same tables and 300 samples, for the stand-in, which is slow."""
    return write_dataset(tmp_path_factory.mktemp("short"), train=300, validation=40, test=40)


@pytest.fixture(scope="session")
def list_dataset(tmp_path_factory):
    """1,000 training samples with lists that share tables with id columns, weights, and kept columns."""
    return write_dataset(tmp_path_factory.mktemp("lists"), train=1000, part_samples=400, hot_share=0.85, **WITH_LISTS)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Without a GPU, "cuda" is the stand-in."""
    if request.param == "cpu" or torch.cuda.is_available():
        yield request.param
    else:
        with standing_in():
            yield request.param
