"""Times a runtime on a job from Python, as model.cpp does from C++: time_peer.py FOLDER THREADS MODE RUNTIME

Every mode opens the model, and makes and checks the job's calls once. `once` ends there, `latency` repeats them in
turns, and `serve` repeats them from eight threads.
"""

import importlib
import json
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from checking import Array, Tensors, checked_error
from runtimes import RUNTIMES, Description

CALLERS = 8
WARMING_MS, TURN_MS = 20, 80  # as in timing.hpp


def now_ms() -> float:
    return time.perf_counter() * 1000


def memory_mb(label: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{label}:")[1].split()[0]) / 1024


def percentile(times: list[float], percent: int) -> float:
    return sorted(times)[len(times) * percent // 100]


def load(tensor: Description) -> Array:
    return np.fromfile(tensor["file"], tensor["dtype"]).reshape(tensor["shape"])


class Contestant:
    def __init__(self, folder: Path, threads: int, runtime: str) -> None:
        job = json.loads((folder / "job.json").read_text())
        self.runtime = runtime
        self.tolerance = job["peer_tolerance"]
        self.calls = job["calls"]
        self.inputs = [{name: load(tensor) for name, tensor in call["inputs"].items()} for call in self.calls]
        module_name, open_model = RUNTIMES[runtime]
        module = importlib.import_module(module_name)
        start = now_ms()
        self.run = open_model(module, job, folder, threads)
        self.opening_ms = now_ms() - start

    def play(self) -> Iterator[tuple[Description, Tensors, float]]:
        outputs: Tensors = {}
        for call, given in zip(self.calls, self.inputs, strict=True):
            inputs = given | {name: outputs[source] for name, source in call["carried"].items()}
            outputs.clear()
            start = now_ms()
            outputs = self.run(inputs)
            yield call, outputs, now_ms() - start

    def times_for(self, least_ms: float) -> list[float]:
        times: list[float] = []
        start = now_ms()
        while now_ms() - start < least_ms:
            times += [milliseconds for call, _, milliseconds in self.play() if call["timed"]]
        return times

    def once(self) -> dict[str, float]:
        figures = {"total_ms": self.opening_ms, "error": 0.0}
        resident_mb = []
        for call, outputs, milliseconds in self.play():
            figures["total_ms"] += milliseconds
            if call["timed"]:
                figures.setdefault("ready_ms", figures["total_ms"])
                result, expected = next(iter(outputs.values())), load(call["expected"])
                figures["error"] = max(figures["error"], checked_error(self.runtime, result, expected, self.tolerance))
            resident_mb.append(memory_mb("VmRSS"))
        return figures | {"growth_mb": resident_mb[-1] - resident_mb[len(resident_mb) // 10]}

    def take_turns(self) -> None:
        print("ready", flush=True)
        for _ in sys.stdin:
            self.times_for(WARMING_MS)
            print(percentile(self.times_for(TURN_MS), 50), flush=True)

    def serve(self) -> dict[str, float]:
        starts: list[float] = []
        warm = threading.Barrier(CALLERS, lambda: starts.append(now_ms()), timeout=60)

        def call_in_a_loop(_: int) -> list[float]:
            self.once()
            warm.wait()
            return self.times_for(3000)

        with ThreadPoolExecutor(CALLERS) as pool:
            times = [each for own in pool.map(call_in_a_loop, range(CALLERS)) for each in own]
        return {"per_second": len(times) / (now_ms() - starts[0]) * 1000, "p99_ms": percentile(times, 99)}


def main(folder: str, threads: str, mode: str, runtime: str) -> None:
    python_mb = memory_mb("VmRSS")  # Python's and NumPy's share, which a C++ program would not pay
    contestant = Contestant(Path(folder), int(threads), runtime)
    figures = contestant.once()
    if mode == "serve":
        figures |= contestant.serve()
    if mode == "latency":
        contestant.take_turns()
    print(json.dumps(figures | {"peak_rss_mb": memory_mb("VmHWM") - python_mb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
