import gc
import os
from pathlib import Path

import pytest

if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or torch's idle threads spin on the other workers' cores

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import, and torch may import Triton at any time


def pytest_collection_finish():
    gc.freeze()  # all libraries are loaded by now, and to walk them takes a while


@pytest.fixture(scope="session")
def samples():
    """The folder of real click logs, which are not ours to distribute."""
    if not os.environ.get("HOTSET_SAMPLES"):
        pytest.skip("HOTSET_SAMPLES does not name the folder of real click logs")
    return Path(os.environ["HOTSET_SAMPLES"]).resolve()
