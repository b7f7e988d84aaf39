"""Helpers for tests of the command itself: its arguments, files and messages."""

import json
import os
import subprocess

import numpy as np
import onnx
from harness import BINARIES, type_code

USAGE = 2
SCALE = "scale (float[rows, 3] x, float[3] factor) => (float[rows, 3] y) { y = Mul(x, factor) }"


def call(*arguments, status=0, environment=None, **options):
    process = subprocess.run(
        [BINARIES / "tegula", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, **(environment or {})},
        **options,
    )
    assert process.returncode == status, process.stderr
    return process


def call_json(*arguments, **options):
    return json.loads(call(*arguments, "--json", **options).stdout)


def refusal(*arguments, status=1, **options):
    """The message of a call that must fail, and print no result."""
    process = call(*arguments, status=status, **options)
    assert process.stdout == ""
    return process.stderr


def save_model(text, path="model.onnx"):
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text), path)
    return path


def save_identity(arrays, path="model.onnx"):
    """A model that returns its inputs, which have these arrays' names, types and shapes."""

    def describe(name, array):
        return onnx.helper.make_tensor_value_info(name, type_code(array.dtype), array.shape)

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Identity", [name], [f"{name}.copy"]) for name in arrays],
        "identity",
        [describe(name, array) for name, array in arrays.items()],
        [describe(f"{name}.copy", array) for name, array in arrays.items()],
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def save_inputs(**arrays):
    """Gives the options that pass these arrays."""
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return [word for name in arrays for word in ("--input", f"{name}={name}.npy")]
