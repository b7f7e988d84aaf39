"""Builds ONNX models, runs them through the command, and compares the results with an oracle's."""

import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("TEGULA_BUILD", ROOT / "build")).resolve() / "bin"
FAILURE, UNSUPPORTED = 1, 3

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


@cache
def why_missing(device):
    listed = subprocess.run([BINARIES / "tegula", "devices", "--json"], stdout=subprocess.PIPE, check=True).stdout
    return next(
        (each["description"] for each in json.loads(listed) if each["name"] == device and not each["available"]), ""
    )


def require_device(device):
    if why_missing(device):
        pytest.skip(why_missing(device))


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Net:
    """A model under construction, with the values of its inputs.

    `operands` says what `data` makes: "static" inputs, "symbolic" ones, whose extents over 1 are named after their
    values, or "constant" initializers.
    """

    def __init__(self, opset=21, operands="static", seed=0):
        self.opset, self.operands = opset, operands
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []
        self.feeds, self.outputs, self.labels = {}, [], {}

    def _name(self, stem, label):
        name = f"{stem}_{len(self.labels)}"
        self.labels[name] = label
        return name

    def random(self, shape, dtype=np.float32, low=-2, high=2):
        if dtype is np.bool_:
            return np.asarray(self.rng.random(shape) < 0.5)
        if np.issubdtype(dtype, np.integer):
            return np.asarray(self.rng.integers(max(low, np.iinfo(dtype).min), high, shape, dtype, endpoint=True))
        return np.asarray(self.rng.uniform(low, high, shape), dtype)

    def constant(self, array):
        array = np.asarray(array)
        name = self._name("constant", f"{array.dtype}{list(array.shape)}" if array.size > 8 else str(array.tolist()))
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def input(self, array, extents=None):
        name = self._name("input", f"{array.dtype}{list(array.shape)}")
        self.inputs.append(helper.make_tensor_value_info(name, type_code(array.dtype), extents or array.shape))
        self.feeds[name] = array
        return name

    def data(self, array, fixed=()):
        """An operand; a tuple stands for random floats of that shape. The axes in `fixed` are never symbolic."""
        array = self.random(array) if isinstance(array, tuple) else array
        if self.operands == "constant":
            return self.constant(array)
        named = self.operands == "symbolic"
        return self.input(
            array, [f"n{n}" if named and n > 1 and d not in fixed else n for d, n in enumerate(array.shape)]
        )

    def op(self, op_type, *operands, results=1, **attributes):
        """Adds a node. An operand is a value's name, None if left out, or what NumPy makes a constant of."""
        inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
        label = f"{op_type}({', '.join(self.labels.get(x, x)[:60] for x in inputs)}) {attributes or ''}"
        outputs = [self._name(op_type.lower(), label) for _ in range(results)]
        domain, _, op_type = op_type.rpartition(".")
        attributes |= {"domain": domain} if domain else {}
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name=f"node_{outputs[0]}", **attributes))
        return outputs[0] if results == 1 else outputs

    def expose(self, *names):
        self.outputs += [name for name in names if name not in self.outputs]

    def case(self, op_type, *operands, results=1, **attributes):
        """Adds a node whose results are outputs of the model."""
        outputs = self.op(op_type, *operands, results=results, **attributes)
        self.expose(*([outputs] if results == 1 else outputs))
        return outputs

    def convolution(self, x, inputs, outputs, window, group=1, bias=True, **attributes):
        """Adds a Conv with random weights, scaled so that its results stay near 1."""
        weights = self.random((outputs, inputs // group, *window))
        weights /= np.float32(np.sqrt(weights[0].size))
        return self.op("Conv", x, weights, *([self.random((outputs,))] if bias else []), group=group, **attributes)

    def model(self):
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, outputs, self.initializers)
        versions = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*v) for v in versions.items()], ir_version=10
        )


def parse(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "com.microsoft": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def reference(model, feeds):
    """The onnx package's evaluator, which has the element types that ONNX Runtime lacks."""
    with np.errstate(all="ignore"):
        return [np.asarray(value) for value in ReferenceEvaluator(model).run(None, feeds)]


def difference(actual, expected, tolerance=None):
    """Says how two arrays differ, or gives None. Floats may be off by the tolerance, relative or absolute."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"got {actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}"
    if actual.dtype.kind == "f":
        tolerance = TOLERANCES[actual.dtype.name] if tolerance is None else tolerance
        wrong = ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} differ; at {at} got {actual[at]}, expected {expected[at]}"


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Tegula:
    """`tegula run` on one device, with its files in `folder`."""

    def __init__(self, folder, device):
        self.folder, self.device = folder, device

    def attempt(self, model, feeds=None, *flags):
        """Gives the finished process and the outputs. The model may be a path or bytes, and so may an input."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        if not isinstance(model, Path):
            (folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
            model = folder / "model.onnx"
        command = [BINARIES / "tegula", "run", model, "--device", self.device, "--output-dir", folder / "out", *flags]
        for index, (name, value) in enumerate((feeds or {}).items()):
            path = value if isinstance(value, Path) else folder / f"input_{index}.npy"
            if path is not value:
                np.save(path, value)
            command += ["--input", f"{name}={path}"]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300, check=False)
        count = len(list(folder.glob("out/*")))
        return process, [np.load(folder / "out" / f"output_{index}.npy") for index in range(count)]

    def run(self, model, feeds=None, *flags):
        process, outputs = self.attempt(model, feeds, *flags)
        assert process.returncode == 0, process.stderr
        return outputs

    def explain(self, net, *flags):
        """Gives the kernels that the net's own inputs would run."""
        path = Path(tempfile.mkdtemp(dir=self.folder)) / "model.onnx"
        onnx.save(net.model(), path)
        command = [BINARIES / "tegula", "explain", path, "--device", self.device, "--json", *flags]
        for name, value in net.feeds.items():
            command += ["--shape", f"{name}={'x'.join(map(str, value.shape))}"] if value.shape else []
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=300, check=True).stdout)["kernels"]

    def refusal(self, model, feeds=None, status=FAILURE):
        """Gives the message of a run that must fail."""
        process, outputs = self.attempt(model, feeds)
        assert process.returncode == status, process.stderr
        assert not outputs
        return process.stderr

    def check(self, net, oracle=onnx_runtime, tolerance=None):
        """Compares every output with the oracle's, which may also be given as a list."""
        model = net.model()
        expected = oracle(model, net.feeds) if callable(oracle) else oracle
        faults = [
            f"{name} = {net.labels[name]}: {fault}"
            for name, ours, theirs in zip(net.outputs, self.run(model, net.feeds), expected, strict=True)
            if (fault := difference(ours, theirs, tolerance))
        ]
        assert not faults, "\n".join(faults)
