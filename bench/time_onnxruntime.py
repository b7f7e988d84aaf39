"""Times ONNX Runtime as `tegula bench` times Tegula: time_onnxruntime.py MODEL THREADS NAME=FILE..."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np


def memory_mb(label: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{label}:")[1].split()[0]) / 1024


def time_runs(run: Callable[[], object], least_runs: int, total_ms: float) -> list[float]:
    times: list[float] = []
    while len(times) < least_runs or sum(times) < total_ms:
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1000)
    return times


def main(model: str, threads: str, *assignments: str) -> None:
    python_mb = memory_mb("VmRSS")  # Python's and NumPy's share, which a C++ program would not pay
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs = {name: np.load(file) for name, file in (assignment.split("=", 1) for assignment in assignments)}
    time_runs(lambda: session.run(None, inputs), 2, 200)
    times = time_runs(lambda: session.run(None, inputs), 10, 1000)
    print(json.dumps({"median_ms": statistics.median(times), "peak_rss_mb": memory_mb("VmHWM") - python_mb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
