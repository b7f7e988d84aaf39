"""One contestant of the sweep, which serves all its rows: starting a process for each would take most of the time.

time_sweep.py FOLDER THREADS RUNTIME

A line with a row's name opens that row, and an empty line times a turn of it. Each gets a line of JSON in answer.
ONNX Runtime opens a row first, and leaves its results in the folder for Tegula to check its own against.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from checking import TOLERANCE, Array, Tensors
from sweep_cases import CASES

WARM_UP_SECONDS, TURN_SECONDS, FEWEST_CALLS = 0.004, 0.012, 3


def open_onnxruntime(model: bytes, inputs: Tensors, threads: int, results: Path) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    call = partial(onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run, None, inputs)
    np.savez(results, *call())
    return call


def is_right(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    difference = found.astype(float) - expected
    if expected.dtype.kind == "f":
        return bool(np.linalg.norm(difference) <= TOLERANCE * np.linalg.norm(expected.astype(float)))
    # A quantised value may round the other way.
    return bool(np.abs(difference).max(initial=0) <= (expected.dtype == np.uint8))


def open_tegula(model: bytes, inputs: Tensors, threads: int, results: Path) -> Callable[[], object]:
    import tegula

    call = partial(tegula.load(model, "cpu", threads=threads).run, inputs)
    if not all(map(is_right, call().values(), np.load(results).values())):
        raise ArithmeticError("its result differs from ONNX Runtime's")
    return call


def median_ms(call: Callable[[], object], seconds: float, fewest_calls: int) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < fewest_calls:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main(folder: Path, threads: int, runtime: str) -> None:
    open_row = open_tegula if runtime == "tegula" else open_onnxruntime
    print("ready", flush=True)
    for line in sys.stdin:
        answer: float | str | None = None
        if name := line.strip():
            model, inputs = CASES[name]()
            try:
                call = open_row(model.SerializeToString(), inputs, threads, folder / "results.npz")
            except Exception as error:  # ONNX Runtime's have no class in common
                answer = str(error)
        else:
            median_ms(call, WARM_UP_SECONDS, 1)
            answer = median_ms(call, TURN_SECONDS, FEWEST_CALLS)
        print(json.dumps(answer), flush=True)
    print("{}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
