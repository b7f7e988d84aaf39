"""Says where the time of gpu_torch.py's rows goes, kernel by kernel.

A kernel's time runs from the end of the one before to its own end, since a dependent launch starts early and waits.
"""

import argparse
import fcntl
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import torch

import gpu_torch_work
import tegula.torch
from gpu_torch import CALLS, ROUNDS, holding, step, wall_ms

PROCESSES, WARM_UPS = 14, 3
COMPILERS: dict[str, Callable[..., Callable[..., torch.Tensor]]] = {
    "tegula": partial(torch.compile, backend="tegula"),
    "inductor": partial(torch.compile, mode="reduce-overhead"),
    "eager": lambda function: function,
}


def kernel_times(call: Callable[[], object]) -> list[tuple[str, float]]:
    """In microseconds, of the last of several calls, which the host has had time to queue."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        wall_ms(call, WARM_UPS)
    on_gpu = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    times, last_end = [], 0.0
    for event in sorted(on_gpu, key=lambda event: event.time_range.end):
        times.append((event.name, event.time_range.end - max(event.time_range.start, last_end)))
        last_end = event.time_range.end
    return times[-(len(times) // WARM_UPS) :]


def listing(times: Iterable[tuple[str, float]], reports: Iterable[tegula.torch.Report]) -> str:
    """Each of Tegula's kernels gets the schedule and the ops of the next one in the plan that has its name."""
    planned = [kernel for report in reports for partition in report.explain() for kernel in partition]
    lines = []
    for name, microseconds in times:
        kernel = next((each for each in planned if name == f"tg_{each.name[:100]}"), None)
        lines.append(f"{microseconds:8.1f} {name[:70]}" + (f" | {kernel.schedule} | {kernel.nodes}" if kernel else ""))
        if kernel:
            planned.remove(kernel)
    return "\n".join(lines)


def profile_row(name: str, arguments: argparse.Namespace) -> None:
    row_name, _, who = name.partition(":")
    torch.manual_seed(0)
    with holding(arguments.lock, fcntl.LOCK_SH):
        row = gpu_torch_work.ROWS[row_name]()
        call = partial(step, row, COMPILERS[who or "tegula"](row.function))
        with tegula.torch.reports() as reports:
            first_s = wall_ms(call, 1) / 1000
        wall_ms(call, WARM_UPS)
        found, wanted = call().float(), step(row, row.function).float()
        kernel_times(call)  # the profiler takes seconds to start
    with holding(arguments.lock, fcntl.LOCK_EX):
        wall = statistics.median(wall_ms(call, CALLS) for _ in range(ROUNDS))
        start = time.perf_counter()
        call()
        host = (time.perf_counter() - start) * 1000
        times = kernel_times(call)
    print(
        f"{name}: {wall:.3f} ms, host {host:.3f}, {len(times)} kernels {sum(each for _, each in times) / 1000:.3f};"
        f" first call {first_s:.0f} s; L2 error {float((found - wanted).norm() / wanted.norm()):.1e}"
    )
    for report in reports:
        for operator, reason in {(op.operator, op.reason) for op in report.ops if op.reason}:
            print(f"PyTorch runs {operator}, as Tegula lacks {reason[:300]}")
    totals, counts = Counter[str](), Counter(kernel for kernel, _ in times)
    for kernel, microseconds in times:
        totals[kernel] += round(microseconds)
    for kernel, total in totals.most_common(arguments.top):
        print(f"  {total:6} us {counts[kernel]:4} x {kernel[:60]}")
    if arguments.listings:
        (arguments.listings / f"{name}.txt").write_text(listing(times, reports))


def profile_apart(options: list[str], name: str) -> str:
    row, *settings = name.split("+")
    environment = os.environ | dict(setting.split("=", 1) for setting in settings)
    command = [sys.executable, __file__, row, *options]
    finished = subprocess.run(command, capture_output=True, text=True, env=environment)
    return " ".join([*settings, finished.stdout]) if finished.returncode == 0 else f"{name}: {finished.stderr[-900:]}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="+", help="ROW, ROW:inductor or ROW:eager, and then +NAME=VALUE for each variable"
    )
    parser.add_argument("--top", type=int, default=8, help="how many kernels to show for each row")
    parser.add_argument("--listings", type=Path, help="a folder for each row's kernels in order")
    parser.add_argument("--lock", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.lock:
        return profile_row(arguments.rows[0], arguments)
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(PROCESSES) as pool:
        options = ["--lock", lock.name, "--top", str(arguments.top)]
        options += ["--listings", str(arguments.listings)] if arguments.listings else []
        for finished in as_completed(pool.submit(profile_apart, options, row) for row in arguments.rows):
            print(finished.result(), end="", flush=True)


if __name__ == "__main__":
    main()
