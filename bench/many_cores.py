"""Models many cores, by replaying measured times of tasks and barriers. It leaves memory bandwidth out."""

import heapq
import json
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import peers
from calls import Shape, declared_inputs, input_shapes
from generation import model_folder
from method import Method, Work, build, execute
from table import SHARE, TIME, WHOLE, Row, Table

THREADS = 16, 64
RUNS_IN_GROUP = 8  # as in task_sharing.hpp


@dataclass(frozen=True)
class Recording:
    """In milliseconds. Each time is the median of a few runs."""

    phases: list[list[float]]
    host: float  # of a call, outside its tasks
    transfer: float  # of a cache line between two cores, of which a barrier of two threads makes two

    def barrier(self, threads: int) -> float:
        """A group's threads add to its counter in turn, then the groups to the last one, and then all read that."""
        return self.transfer * (RUNS_IN_GROUP + threads / RUNS_IN_GROUP + 1)

    def phase(self, tasks: list[float], threads: int) -> float:
        """Each thread runs its own share, and then looks at each of the others' in turn for tasks to steal."""
        shares = [deque(each) for each in np.array_split(np.array(tasks), threads)]
        free, end = [(0.0, place, 0) for place in range(threads)], 0.0
        while free:
            now, place, distance = heapq.heappop(free)
            if share := shares[(place + distance) % threads]:
                now += share.popleft() + (self.transfer if distance else 0)
                end = max(end, now)
                heapq.heappush(free, (now, place, distance))
            elif distance + 1 < threads:
                heapq.heappush(free, (now + self.transfer, place, distance + 1))
        return end + self.barrier(threads)

    def modelled(self, threads: int) -> float:
        """A series of single tasks ends with one transfer, which is left out."""
        shared = [tasks for tasks in self.phases if len(tasks) > 1 and threads > 1]
        alone = sum(map(sum, self.phases)) - sum(map(sum, shared))
        return self.host + alone + sum(self.phase(tasks, threads) for tasks in shared)


def record(model: Path, shapes: dict[str, Shape], threads: int) -> Recording:
    words = (f"{name}={'x'.join(map(str, shape))}" for name, shape in shapes.items())
    printed = json.loads(execute(build("bench_task_times"), model, threads, *words))
    runs, clock = printed["runs"], printed["clock_ms"]
    # Timing a task reads the clock twice, and about one of those falls within its time.
    alike = zip(*(run["phases"] for run in runs), strict=True)
    phases = [np.maximum(np.median(each, axis=0) - clock / 2, 0).tolist() for each in alike if each[0]]
    count = sum(map(len, phases))
    host = np.median([run["whole_ms"] - sum(map(sum, run["phases"])) for run in runs]) - count * clock / 2
    return Recording(phases, max(float(host), 0), printed["barrier_ms"] / 2)


def model_and_shapes(work: Work) -> tuple[Path, dict[str, Shape]]:
    kind = work.kind.removeprefix("cores_")
    if "_int" not in kind:
        return peers.model_file(kind), input_shapes(declared_inputs(peers.model_file(kind)), work.shape)
    folder, (depth,) = model_folder(kind), work.shape
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    cache = 1, decoder["num_key_value_heads"], depth, decoder["head_size"]
    names = (
        f"past_key_values.{layer}.{part}" for layer in range(decoder["num_hidden_layers"]) for part in ("key", "value")
    )
    return folder / "model.onnx", {"input_ids": (1, 1), "attention_mask": (1, depth + 1)} | dict.fromkeys(names, cache)


def print_many_cores(work: list[Work], method: Method) -> None:
    columns = {"One thread, ms": TIME, "Barriers": WHOLE, "Of two threads, us": TIME}
    for threads in THREADS:
        columns |= {f"{threads}, ms": TIME, f"Efficiency at {threads}": SHARE}
    table = Table("Modelled", columns)
    for each in work:
        model, shapes = model_and_shapes(each)
        alone = record(model, shapes, 1).modelled(1)
        row: Row = {"One thread, ms": alone}
        for threads in THREADS:
            recording = record(model, shapes, threads)
            milliseconds = recording.modelled(threads)
            row |= {f"{threads}, ms": milliseconds, f"Efficiency at {threads}": alone / threads / milliseconds}
        row |= {
            "Barriers": sum(len(tasks) > 1 for tasks in recording.phases),
            "Of two threads, us": recording.transfer * 2000,
        }
        table.add(str(each), row)
