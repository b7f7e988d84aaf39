"""Whole models against ONNX Runtime."""

import json
import math
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import peers
from method import ROOT, TEGULA, Figures, Limits, Method, Row, execute

Inputs = dict[str, NDArray[Any]]


def make_inputs(shape: tuple[int, ...]) -> Inputs:
    """Images for a shape of four axes, else token sequences, of which all but the first end in padding."""
    random = np.random.default_rng(0)
    if len(shape) == 4:
        return {"image": random.standard_normal(shape, np.float32)}
    batch, longest = shape
    lengths = np.append(longest, random.integers(longest // 2, longest, batch - 1, endpoint=True))
    mask = (np.arange(longest) < lengths[:, None]).astype(np.int64)
    ids = random.integers(1000, 30000, shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def save_inputs(inputs: Inputs, folder: Path) -> list[str]:
    """Gives a NAME=FILE word for each."""
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    return [f"{name}={folder / name}.npy" for name in inputs]


def checked_error(name: str, actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The relative L2 error. A wrong result ends the benchmark."""
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    if actual.shape != expected.shape or not error < 1e-4:
        sys.exit(f"{name} gives a wrong result, of shape {actual.shape} and relative L2 error {error:.2e}")
    return error


def multiply_adds(event: dict[str, Any]) -> int:
    """Of one node in ONNX Runtime's profile, by the direct method."""
    operator = event["args"].get("op_name")
    if operator not in ("Conv", "Gemm", "MatMul") or "input_type_shape" not in event["args"]:
        return 0
    a, b, *_ = (shape for operand in event["args"]["input_type_shape"] for shape in operand.values())
    (result,) = event["args"]["output_type_shape"][0].values()
    depth = {"Conv": math.prod(b[1:]), "Gemm": math.prod(a) // result[0], "MatMul": a[-1]}[operator]
    return int(math.prod(result) * depth)


def run_reference(model: Path, inputs: Inputs, folder: Path) -> tuple[NDArray[Any], int]:
    """ONNX Runtime's first output, and the multiply-adds of the graph as the file spells it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")  # packed weights have no shape in the profile
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    expected = session.run(None, inputs)[0]
    return expected, sum(map(multiply_adds, json.loads(Path(session.end_profiling()).read_text())))


def measure_model(name: str, shape: tuple[int, ...], method: Method, limits: Limits, folder: Path) -> Row:
    model = peers.model_file(name)
    inputs = make_inputs(shape)
    assignments = save_inputs(inputs, folder)
    arguments = [model, "--device", "cpu", "--input", *assignments]
    cache = {"TEGULA_CACHE_DIR": str(folder / "cache")}

    def run(threads: int) -> NDArray[Any]:
        execute(TEGULA, "run", *arguments, "--threads", threads, "--output-dir", folder, environment=cache)
        return np.asarray(np.load(folder / "output_0.npy"))

    expected, work = run_reference(model, inputs, folder)
    actual = run(method.threads)
    error = checked_error(name, actual, expected)
    same_bits = all(run(threads).tobytes() == actual.tobytes() for threads in {1, 2, 3, method.threads})

    def time_warm() -> Figures:
        return method.figures(TEGULA, "bench", *arguments, "--threads", method.threads, "--json", **cache)

    def time_cold() -> Figures:
        shutil.rmtree(folder / "cache")
        return time_warm()

    timer = ROOT / "bench" / "time_onnxruntime.py"
    ours, theirs = method.alternate(
        time_cold, lambda: method.figures(sys.executable, timer, model, method.threads, *assignments)
    )
    warm = time_warm()
    return Row(
        milliseconds=ours["median_ms"],
        share_of_limit=limits.arithmetic_ms(work) / ours["median_ms"],
        error=error,
        peer_milliseconds=theirs["median_ms"],
        memory_ratio=max(ours["peak_rss_mb"], warm["peak_rss_mb"]) / theirs["peak_rss_mb"],
        cold_seconds=ours["compile_ms"] / 1000,
        compiled_when_warm=int(warm["kernels_compiled"]),
        same_bits=same_bits,
    )
