"""`make gpu-check`: all that is to be known of the trainer on a GPU, within ten minutes, in one Markdown file.

That is gpu-check.md, in the folder $OUT or else in out. Each part writes to it as it goes. A part has until its
deadline, and so whatever time the earlier ones have left. The check fails if any part fails or is stopped.

It needs only the trainer's own dependencies and pytest. Without a GPU it is a rehearsal, at small sizes.
"""

import contextlib
import importlib.metadata
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import typer

from tests.benchmarks.train import installed_peers

ROOT = Path(__file__).parents[2]
NO_GPU = "**none**. This is a rehearsal: the tests run on a stand-in, and all figures are from the CPU"
LIBRARIES = ("torch", "triton", "numba", "numpy", "pyarrow", "torchrec")


def hardware():
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    names = [f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, sm_{gpu.major}{gpu.minor}" for gpu in gpus]
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(": \t")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    versions = [f"Python {platform.python_version()}", f"CUDA {torch.version.cuda}"]
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return (
        f"- GPU: {'; '.join(names) or NO_GPU}\n"
        f"- Host: {processor or platform.machine()}, {len(os.sched_getaffinity(0))} cores, {memory / 2**30:.0f} GiB\n"
        f"- {', '.join(versions)}\n"
    )


def run(arguments, page, seconds):
    """Run a module with its output going straight to the page, and say how it ended."""
    command = [sys.executable, "-u", "-m", *map(str, arguments)]
    process = subprocess.Popen(command, cwd=ROOT, stdout=page, stderr=page, start_new_session=True)
    try:
        return "Failed" if process.wait(max(seconds, 0)) else "Passed"
    except subprocess.TimeoutExpired:
        return "Stopped for lack of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def check(parts, path):
    """`parts` each have a title, a deadline in seconds from now, and a module with its arguments. Did all pass?"""
    start = time.monotonic()
    endings = []
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# hotset's GPU check\n\n{hardware()}\nAll data is generated.\n")
    with path.open("a", buffering=1) as page:
        for title, deadline, arguments in parts:
            print(f"{title}...", file=sys.stderr)
            began = time.monotonic()
            print(f"\n## {title}\n\n```text", file=page)
            endings.append(run(arguments, page, start + deadline - began))
            print(f"```\n\n{endings[-1]}, after {time.monotonic() - began:.0f} s.", file=page)
    return set(endings) == {"Passed"}


def main(scale: float = 1.0):
    """--scale shrinks the benchmark's tables, for a host with under 8 GB to spare."""
    sizes = ["--scale", scale] if torch.cuda.is_available() else ["--scale", 0.05, "--samples", 150_000]
    programs = [word for name in (*installed_peers(), "defaults", "staged") for word in ("--program", name)]
    parts = [
        ("Speed", 230, ["tests.benchmarks.train", *sizes, "--batch-size", 1024, "--batch-size", 8192, *programs]),
        ("The CPU's quality, a resume and predict", 300, ["tests.benchmarks.devices"]),
        ("Tests", 540, ["pytest", "tests/trainer", "-m", "gpu", "-q", "--tb=short", "--color=no"]),
        ("The time of each kernel", 575, ["tests.benchmarks.kernels"]),
    ]
    path = Path(os.environ.get("OUT") or "out") / "gpu-check.md"
    passed = check(parts, path)
    print(path.read_text(), f"{'Passed' if passed else 'FAILED'}. This is also in {path}", sep="\n")
    sys.exit(not passed)


if __name__ == "__main__":
    typer.run(main)
