import pytest

from tests.trainer.generated import write_dataset


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """2,000 training samples in uneven shards, over tables so small that cold rows recur all the time."""
    return write_dataset(tmp_path_factory.mktemp("dataset"))
