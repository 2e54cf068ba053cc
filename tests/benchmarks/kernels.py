"""The time of each kernel in a step of the `kaggle` model, by torch's profiler.

    python -m tests.benchmarks.kernels [--batch-size 1024 --batch-size 8192]

Kernels on branches overlap, so their times add up to more than the step's. On the CPU it lists torch's operations.
"""

import tempfile
from typing import Annotated

import torch
import typer
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from hotset.trainer import Settings, fit
from hotset.trainer import device as devices
from tests.trainer.generated import kaggle_like
from tests.trainer.reference import before_each_step

WARM_UP_STEPS = 2
STEPS = 10


def profile_steps(dataset, run, settings):
    """For each kernel: its name, and its launches and microseconds in a step. The dataset must fit one window."""
    device = devices.choose(settings.device)
    on_a_gpu = ProfilerActivity.CUDA in torch.profiler.supported_activities() and device.type == "cuda"
    profiler = profile(activities=[ProfilerActivity.CUDA if on_a_gpu else ProfilerActivity.CPU])
    steps = 0

    def start_or_stop(batch):
        nonlocal steps
        if steps in (WARM_UP_STEPS, WARM_UP_STEPS + STEPS):
            devices.synchronize(device)
            (profiler.start if steps == WARM_UP_STEPS else profiler.stop)()
        steps += 1

    with before_each_step(start_or_stop):
        fit(dataset, run, settings, overwrite=True)
    found = []
    for event in profiler.key_averages():
        if event.device_type == (DeviceType.CUDA if on_a_gpu else DeviceType.CPU):
            microseconds = event.self_device_time_total if on_a_gpu else event.self_cpu_time_total
            found.append((event.key, event.count / STEPS, microseconds / STEPS))
    return sorted(found, key=lambda kernel: -kernel[2])


def main(batch_size: Annotated[list[int] | None, typer.Option(show_default="1024, 8192")] = None, device: str = "auto"):
    for size in batch_size or [1024, 8192]:
        with tempfile.TemporaryDirectory() as folder:
            dataset = kaggle_like(folder, size * (WARM_UP_STEPS + STEPS + 1), scale=0.01)
            kernels = profile_steps(dataset, f"{folder}/run", Settings(batch_size=size, device=device))
        print(f"Batch {size:,}: {sum(launches for _, launches, _ in kernels):.0f} launches in a step.\n")
        print("| Kernel | Launches | µs |\n|---|--:|--:|")
        for name, launches, microseconds in kernels:
            print(f"| {name[:90]} | {launches:g} | {microseconds:.1f} |")
        print(flush=True)


if __name__ == "__main__":
    typer.run(main)
