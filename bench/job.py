"""Lays out one piece of work in a folder, with its right results, and starts contestants on it."""

import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnxruntime

import peers
from calls import Call
from checking import TOLERANCE, Array, Tensors
from method import BUILD, ROOT, Contestant, Method, build


def multiply_adds(event: dict[str, Any]) -> int:
    """Of one node in ONNX Runtime's profile, by the direct method."""
    operator = event["args"].get("op_name")
    if operator not in ("Conv", "Gemm", "MatMul") or "input_type_shape" not in event["args"]:
        return 0
    a, b, *_ = (shape for operand in event["args"]["input_type_shape"] for shape in operand.values())
    (result,) = event["args"]["output_type_shape"][0].values()
    if 0 in result:
        return 0
    depth = {"Conv": math.prod(b[1:]), "Gemm": math.prod(a) // result[0], "MatMul": a[-1]}[operator]
    return int(math.prod(result) * depth)


def open_reference(model: Path, profile: Path | None) -> onnxruntime.InferenceSession:
    """It runs the graph as the file spells it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")  # packed weights have no shape in the profile
    options.enable_profiling = profile is not None
    options.profile_file_prefix = str(profile)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@dataclass
class Job:
    method: Method
    folder: Path
    multiply_adds: int = 0  # counted only in a job of one call
    saved: int = 0

    def save(self, array: Array) -> dict[str, object]:
        self.saved += 1
        file = self.folder / f"{self.saved}.raw"
        array.tofile(file)
        return {"file": str(file), "dtype": array.dtype.name, "shape": array.shape}

    def save_all(self, tensors: Tensors) -> dict[str, object]:
        return {name: self.save(array) for name, array in tensors.items()}

    def write(self, model: Path, calls: Sequence[Call], more: Mapping[str, object] | None = None) -> Array:
        """Returns the right result of the last call."""
        session = open_reference(model, self.folder / "profile" if len(calls) == 1 else None)
        names = [output.name for output in session.get_outputs()]
        outputs: Tensors = {}
        entries = []
        for call in calls:
            inputs = call.inputs | {name: outputs[source] for name, source in call.carried.items()}
            outputs = dict(zip(names, session.run(None, inputs), strict=True))
            expected = {"expected": self.save(outputs[names[0]].astype("float32"))} if call.timed else {}
            entries.append(
                {"inputs": self.save_all(call.inputs), "carried": call.carried, "timed": call.timed} | expected
            )
        extents: dict[str, int] = {}  # those that a peer may take as fixed
        if len(calls) == 1:
            self.multiply_adds = sum(map(multiply_adds, json.loads(Path(session.end_profiling()).read_text())))
            for declared in session.get_inputs():
                axes = zip(declared.shape, inputs[declared.name].shape, strict=True)
                extents |= {name: extent for name, extent in axes if isinstance(name, str)}
        job = {"model": str(model), "calls": entries, "extents": extents, **(more or {})}
        (self.folder / "job.json").write_text(json.dumps(job | {"tolerance": TOLERANCE, "peer_tolerance": TOLERANCE}))
        return outputs[names[0]]

    def amended(self, **changes: object) -> "Job":
        """The same calls and results, with other entries in job.json."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "job.json").write_text(json.dumps(json.loads((self.folder / "job.json").read_text()) | changes))
        return replace(self, folder=folder)

    def program(
        self, name: str, *words: object, threads: int | None = None, under: tuple[object, ...] = ()
    ) -> Contestant:
        """A C++ contestant. Tegula's kernel cache has what the job's earlier runs compiled."""
        command = (*under, build(name), self.folder, threads or self.method.threads, *words)
        return self.method.start(*command, TEGULA_CACHE_DIR=str(self.folder / "kernels"))

    def tegula(self, mode: str, *switch: str, threads: int | None = None, cold: bool = False) -> Contestant:
        if cold:
            shutil.rmtree(self.folder / "kernels", ignore_errors=True)
        return self.program("bench_model", mode, *switch, threads=threads)

    def python(self, script: Path, *words: object, build: Path = BUILD) -> Contestant:
        """A contestant that can import the peers and Tegula, whose kernel cache is the job's."""
        paths = os.pathsep.join(map(str, [peers.WHEELS, build / "python"]))
        cache = str(self.folder / "kernels")
        return self.method.start(sys.executable, script, *words, PYTHONPATH=paths, TEGULA_CACHE_DIR=cache)

    def peer(self, runtime: str, mode: str, threads: int | None = None, build: Path = BUILD) -> Contestant:
        words = self.folder, threads or self.method.threads, mode, runtime
        return self.python(ROOT / "bench" / "time_peer.py", *words, build=build)


@contextmanager
def new_job(method: Method) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        yield Job(method, Path(folder))
