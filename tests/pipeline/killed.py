"""`python -m tests.pipeline.killed STAGE RECEIPTS LOG OUT`: a small run that gets SIGKILL within a stage."""

import os
import signal
import sys

import pytest

from hotset.pipeline import preprocess
from hotset.schemas import storage
from tests.pipeline import miniature

OPTIONS = {"target_hot_share": 0.5, "max_table_rows": 900, "workers": 1}


def main(stage, receipts, log, out):
    write, left = storage.write, int(receipts)

    def write_or_die(location, content):
        nonlocal left
        left -= f"/{stage}/" in location or location.endswith(stage)
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        write(location, content)

    with pytest.MonkeyPatch.context() as monkeypatch:
        miniature.shrink_tasks(monkeypatch)
        miniature.shrink_files(monkeypatch)
        monkeypatch.setattr(storage, "write", write_or_die)
        preprocess(log, out, **OPTIONS)


if __name__ == "__main__":
    main(*sys.argv[1:])
