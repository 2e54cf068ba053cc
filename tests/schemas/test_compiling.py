"""A read-only container leaves Numba no place for its cache."""

import subprocess
import sys

import pytest

from tests.trainer.generated import write_dataset

# Root may write anywhere, so a folder's permissions would prove nothing. Numba tests each place with this call.
WITHOUT_A_CACHE = """
import sys
import numba.core.caching

def read_only(locator):
    raise OSError("Read-only file system")

numba.core.caching._CacheLocator.ensure_cache_path = read_only

import hotset.pipeline.cli
from hotset.trainer import HotEmbedding, ShardReader, Skipper, fit
import hotset.trainer.kernels.cpu

print(sum(map(len, ShardReader(sys.argv[1]))))
"""


@pytest.mark.slow
def test_both_sides_import_and_the_reader_reads_without_a_cache(tmp_path):
    command = [sys.executable, "-c", WITHOUT_A_CACHE, write_dataset(tmp_path, train=500)]
    assert subprocess.check_output(command, text=True) == "500\n"
