"""Times torch.compile on a CUDA GPU: Tegula beside eager mode, and Inductor with CUDA graphs.

Each row has a process of its own. Rows compile side by side, and each has the GPU to itself while it is timed.
"""

import argparse
import fcntl
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch

import gpu_torch_work
from table import ERROR, RATIO, TIME, WHOLE, Row, Table

COLUMNS = {
    "Tegula, ms": TIME,
    "In kernels": TIME,
    "Eager, ms": TIME,
    "Inductor, ms": TIME,
    "Speed": RATIO,
    "First call, s": WHOLE,
    "Inductor's, s": WHOLE,
    "Peak, MB": WHOLE,
    "Inductor's, MB": WHOLE,
    "L2 error": ERROR,
    "Inductor's": ERROR,
}
PROCESSES, ROUNDS, CALLS = 14, 5, 8


@contextmanager
def holding(lock: str, mode: int) -> Iterator[None]:
    with open(lock) as file:
        fcntl.flock(file, mode)
        yield


def step(row: gpu_torch_work.Row, function: Callable[..., torch.Tensor]) -> torch.Tensor:
    torch.compiler.cudagraph_mark_step_begin()
    with torch.set_grad_enabled(bool(row.leaves)):
        result = function(*row.arguments)
    if row.leaves:
        torch.autograd.grad(result.float().square().mean(), row.leaves)
    return result.detach()


def wall_ms(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count * 1000


def kernel_ms(call: Callable[[], object]) -> float:
    """A sum, so it counts twice where dependent launches overlap."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        wall_ms(call, 1)
    return float(sum(event.device_time_total for event in profile.key_averages())) / 1000


def peak_mb(call: Callable[[], object]) -> float:
    """Beyond what was allocated before the call."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    wall_ms(call, 1)
    return float(torch.cuda.max_memory_allocated() - before) / 1e6


def measure(name: str, lock: str) -> Row:
    torch.manual_seed(0)
    with holding(lock, fcntl.LOCK_SH):
        row = gpu_torch_work.ROWS[name]()
        calls = {
            "eager": partial(step, row, row.function),
            "inductor": partial(step, row, torch.compile(row.function, mode="reduce-overhead")),
            "tegula": partial(step, row, torch.compile(row.function, backend="tegula")),
        }
        first_ms, peaks, results = {}, {}, {}
        for who, call in calls.items():
            # A CUDA graph's replays allocate nothing, so only Inductor's first call shows what it needs.
            start = time.perf_counter()
            peaks[who] = peak_mb(call)
            first_ms[who] = (time.perf_counter() - start) * 1000
            results[who] = call().to(torch.float32, copy=True)
            wall_ms(call, 2)
        kernel_ms(calls["tegula"])  # the profiler takes seconds to start
    with holding(lock, fcntl.LOCK_EX):
        times = {who: statistics.median(wall_ms(call, CALLS) for _ in range(ROUNDS)) for who, call in calls.items()}
        in_kernels = kernel_ms(calls["tegula"])
    errors = {who: float((each - results["eager"]).norm() / results["eager"].norm()) for who, each in results.items()}
    return {
        "Tegula, ms": times["tegula"],
        "In kernels": in_kernels,
        "Eager, ms": times["eager"],
        "Inductor, ms": times["inductor"],
        "Speed": min(times["eager"], times["inductor"]) / times["tegula"],
        "First call, s": first_ms["tegula"] / 1000,
        "Inductor's, s": first_ms["inductor"] / 1000,
        "Peak, MB": peaks["tegula"],
        "Inductor's, MB": peaks["inductor"],
        "L2 error": errors["tegula"],
        "Inductor's": errors["inductor"],
    }


def measure_apart(lock: str, name: str) -> Row:
    """Empty if the row failed."""
    finished = subprocess.run([sys.executable, __file__, name, "--lock", lock], capture_output=True, text=True)
    if finished.returncode != 0:
        print(f"{name} failed:\n{finished.stderr[-2000:]}", file=sys.stderr)
        return {}
    return dict(json.loads(finished.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(gpu_torch_work.ROWS)}; else all")
    parser.add_argument("--lock", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.rows or list(gpu_torch_work.ROWS)
    if unknown := set(names) - set(gpu_torch_work.ROWS):
        parser.error(f"there is no row {min(unknown)}")
    if arguments.lock:
        print(json.dumps(measure(names[0], arguments.lock)))
        return
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    rows: dict[str, Row] = {}
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(PROCESSES) as pool:
        # In batches, so that no process is importing PyTorch while another's host time is measured.
        for start in range(0, len(names), PROCESSES):
            batch = names[start : start + PROCESSES]
            rows |= zip(batch, pool.map(partial(measure_apart, lock.name), batch), strict=True)
    table = Table("Row", COLUMNS)
    for name in sorted(rows, key=lambda name: rows[name].get("Speed", 0)):
        table.add(name, rows[name])
    table.add_geometric_means("Speed")
    sys.exit(not all(rows.values()))


if __name__ == "__main__":
    main()
