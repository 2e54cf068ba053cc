"""`make gpu-check`: the GPU tests, then the trainer's benchmarks, into one Markdown file with the hardware.

It needs only the trainer's own dependencies and pytest. A part that outlasts its share of ten minutes is stopped,
and what it had printed is kept.
"""

import contextlib
import importlib.metadata
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import typer

ROOT = Path(__file__).parents[2]
SECONDS = 570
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
        f"- GPU: {'; '.join(names) or '**none**, so the tests ran on a stand-in, and all figures are from the CPU'}\n"
        f"- Host: {processor or platform.machine()}, {len(os.sched_getaffinity(0))} cores, {memory / 2**30:.0f} GiB\n"
        f"- {', '.join(versions)}\n"
    )


def run(arguments, seconds):
    """What a module printed, and how it ended."""
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-u", "-m", *arguments]
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
        try:
            ending = "failed" if process.wait(seconds) else "done"
        except subprocess.TimeoutExpired:
            ending = "stopped for lack of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return output.read().strip(), ending


def main(out: Path = Path("out/gpu-check.md"), scale: float = 1.0):
    """--scale shrinks the benchmarks' tables, for a host with under 8 GB to spare."""
    deadline = time.monotonic() + SECONDS
    out.parent.mkdir(parents=True, exist_ok=True)
    endings = []
    with tempfile.TemporaryDirectory() as folder, out.open("w") as page:
        print(f"# hotset's GPU check\n\n{hardware()}\nThe benchmarks' data is generated.", file=page, flush=True)
        shared = ["--folder", folder, "--scale", str(scale)]
        train = ["tests.benchmarks.train", *shared]
        parts = [
            ("Tests", 200, ["pytest", "tests/trainer", "-m", "gpu", "-q", "--tb=short", "--color=no"]),
            ("Training", 300, train),
            ("The feed alone", 120, ["tests.benchmarks.feed", *shared, "--repeats", "1"]),
            ("Large batches", 60, [*train, "--batch-size", "8192", "--program", "staged", "--program", "resident"]),
        ]
        for title, most_seconds, arguments in parts:
            print(f"{title}...", file=sys.stderr)
            start = time.monotonic()
            printed, ending = run(arguments, min(most_seconds, deadline - start))
            is_table = all(line.startswith("|") for line in printed.splitlines())
            body = printed if is_table else f"```text\n{printed}\n```"
            print(f"\n## {title}: {ending}, {time.monotonic() - start:.0f} s\n\n{body}", file=page, flush=True)
            endings.append(ending)
    print(out.read_text(), f"This is also in {out}", sep="\n")
    sys.exit("failed" in endings or endings[0] != "done")


if __name__ == "__main__":
    typer.run(main)
