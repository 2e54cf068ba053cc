"""Whole processes, timed from start to exit, with the peak memory of each process tree."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HOTSET = [str(Path(sys.executable).with_name("hotset"))]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gib: float


def measure(command, *, reads=None, writes=None):
    """`reads` is first brought into the page cache, and `writes` is removed, neither on the clock.

    The kernel reports the largest single process. Nothing measured here starts a second one.
    """
    if writes:
        shutil.rmtree(writes, ignore_errors=True)
    os.sync()
    if reads:
        with open(reads, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{messages.decode()}")
    return Measured(time.perf_counter() - started, usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20))


def generated_log(folder, rows):
    path = folder / f"{rows}.tsv"
    if not path.exists():
        measure([*HOTSET, "synth", "--rows", rows, "--out", path])
    return path


def folder_gib(folder):
    """Files may vanish while it counts."""
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.stat(os.path.join(root, name)).st_size
            except FileNotFoundError:
                continue
    return total / 2**30
