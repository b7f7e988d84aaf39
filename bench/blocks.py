"""Small graphs with seeded values, each written both as ONNX and as a list of oneDNN Graph's ops."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import DTypeLike

from calls import Call, Shape
from checking import Array, Tensors
from job import Job


class Block:
    """Values go by name. Images are channels-last for oneDNN, and at the ends of the ONNX graph."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.inputs: Tensors = {}
        self.constants: Tensors = {}
        self.shapes: dict[str, Shape] = {}
        self.types: dict[str, str] = {}  # of the ops' outputs that are not float32
        self.nodes: list[onnx.NodeProto] = []
        self.ops: list[dict[str, object]] = []
        self.same: dict[str, str] = {}  # for oneDNN, a transposed value is the one that it came from

    def normal(self, shape: Shape, deviation: float = 1) -> Array:
        return self.random.standard_normal(shape, np.float32) * np.float32(deviation)

    def input(self, name: str, values: Array) -> str:
        self.inputs[name], self.shapes[name] = values, values.shape
        return name

    def constant(self, values: Array | float, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(values, dtype)
        self.shapes[name] = self.constants[name].shape
        return name

    # A QuantisedBlock keeps the values of these three in 8 bits.

    def operand(self, name: str, values: Array, signed: bool = False) -> str:
        return self.input(name, values)

    def weights(self, values: Array) -> str:
        return self.constant(values)

    def activation(self, x: str, last: bool = False) -> str:
        return x

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """For ONNX alone."""
        output = f"value{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def op(self, output: str, kind: str, *inputs: str, shape: Shape = (), **attributes: object) -> str:
        """How oneDNN makes a node's output, which by default has the shape of the first input."""
        names = [self.same.get(name, name) for name in inputs]
        self.shapes[output] = shape = shape or self.shapes[inputs[0]]
        self.ops.append({"kind": kind, "inputs": names, "output": output, "shape": shape, "attributes": attributes})
        return output

    def transpose(self, x: str, *order: int) -> str:
        output = self.node("Transpose", x, perm=order)
        self.same[output], self.shapes[output] = x, self.shapes[x]
        return output

    def add(self, a: str, b: str) -> str:
        return self.op(self.node("Add", a, b), "Add", a, b)

    def relu(self, x: str) -> str:
        return self.op(self.node("Relu", x), "ReLU", x)

    def relu6(self, x: str) -> str:
        return self.op(self.node("Clip", x, self.constant(0), self.constant(6)), "Clamp", x, min=0.0, max=6.0)

    def dense(self, x: str, width: int, gain: float = 1) -> str:
        rows, depth = self.shapes[x]
        values = self.normal((depth, width), gain / math.sqrt(depth))
        weights = self.weights(abs(values) if width == 1 else values)  # else a ReLU could leave only zeros to check
        bias = self.constant(self.normal((width,), gain / 4) + gain / 2)
        output = self.node("Add", self.node("MatMul", x, weights), bias)
        return self.op(output, "MatMul", x, weights, bias, shape=(rows, width))

    def convolve(self, x: str, channels: int, size: int, groups: int = 1) -> str:
        *image, depth = self.shapes[x]
        shape = (channels, depth // groups, size, size)
        operands = (
            x,
            self.constant(self.normal(shape, math.prod(shape[1:]) ** -0.5)),
            self.constant(self.normal(shape[:1])),
        )
        pads, ones = [size // 2] * 2, [1, 1]
        output = self.node("Conv", *operands, pads=pads * 2, group=groups)
        window = {"pads_begin": pads, "pads_end": pads, "strides": ones, "dilations": ones, "groups": groups}
        formats = {"data_format": "NXC", "weights_format": "OIX"}
        return self.op(output, "Convolution", *operands, shape=(*image, channels), **window, **formats)

    def model(self) -> onnx.ModelProto:
        """The last node gives the output."""

        def describe(name: str, dtype: DTypeLike, shape: Shape | None) -> onnx.ValueInfoProto:
            return onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )

        inputs = [describe(name, values.dtype, values.shape) for name, values in self.inputs.items()]
        last = self.nodes[-1].output[0]
        output = describe(last, self.types.get(last, "float32"), None)
        constants = [onnx.numpy_helper.from_array(values, name) for name, values in self.constants.items()]
        graph = onnx.helper.make_graph(self.nodes, "block", inputs, [output], constants)
        return onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 20)])

    def write(self, job: Job) -> None:
        file = job.folder / "block.onnx"
        onnx.save(self.model(), file)
        ops = [op | {"dtype": self.types.get(str(op["output"]), "float32")} for op in self.ops]
        job.write(file, [Call(self.inputs)], {"constants": job.save_all(self.constants), "ops": ops})


@dataclass(frozen=True)
class Grid:
    """The 256 values that cover a tensor's range, or each of its columns'."""

    scale: Array
    zero: Array

    @staticmethod
    def covering(values: Array, signed: bool, axis: int | None = None) -> "Grid":
        if signed:
            scale = np.asarray(abs(values).max(axis) / 127)
            return Grid(scale, np.zeros(scale.shape, np.int8))
        least = values.min(initial=0)
        scale = np.asarray((values.max(initial=0) - least) / 255)
        return Grid(scale, np.asarray(np.rint(-least / scale), np.uint8))

    def round(self, values: Array) -> Array:
        limits = np.iinfo(self.zero.dtype)
        rounded: Array = np.rint(values / self.scale) + self.zero
        return rounded.clip(limits.min, limits.max).astype(self.zero.dtype)


class QuantisedBlock(Block):
    """As QuantizeLinear and DequantizeLinear around f32 ops, which is also how oneDNN Graph spells it."""

    def convert(self, kind: str, x: str, grid: Grid) -> str:
        output = self.node(f"{kind}Linear", x, self.constant(grid.scale), self.constant(grid.zero, grid.zero.dtype))
        levels: dict[str, Any] = {"scales": grid.scale.ravel().tolist(), "zps": grid.zero.ravel().tolist()}
        return self.op(output, kind, x, qtype="per_channel" if grid.scale.ndim else "per_tensor", axis=1, **levels)

    def operand(self, name: str, values: Array, signed: bool = False) -> str:
        grid = Grid.covering(values, signed)
        return self.convert("Dequantize", self.input(name, grid.round(values)), grid)

    def weights(self, values: Array) -> str:
        grid = Grid.covering(values, signed=True, axis=0)
        return self.convert("Dequantize", self.constant(grid.round(values), np.int8), grid)

    def activation(self, x: str, last: bool = False) -> str:
        """x is the last node's output. The graph so far runs, to find its range."""
        session = onnxruntime.InferenceSession(self.model().SerializeToString(), providers=["CPUExecutionProvider"])
        grid = Grid.covering(session.run([x], self.inputs)[0], signed=False)
        quantised = self.convert("Quantize", x, grid)
        self.types[quantised] = grid.zero.dtype.name
        return quantised if last else self.convert("Dequantize", quantised, grid)


def matmul(block: Block, m: int, n: int, k: int) -> None:
    operands = block.operand("x", block.normal((m, k))), block.weights(block.normal((k, n), k**-0.5))
    block.op(block.node("MatMul", *operands), "MatMul", *operands, shape=(m, n))


def linear(block: Block, m: int, n: int, k: int) -> None:
    product = block.node(
        "MatMul", block.input("x", block.normal((m, k))), block.input("w", block.normal((k, n), k**-0.5))
    )
    block.node("Gelu", block.node("Add", product, block.input("bias", block.normal((n,)))))


def mlp(block: Block, batch: int, features: int, *widths: int) -> None:
    x = block.operand("x", block.normal((batch, features)))
    for layer, width in enumerate(widths, 1):
        x = block.activation(block.relu(block.dense(x, width)), last=layer == len(widths))


def attention(block: Block, batch: int, sequence: int, heads: int, size: int) -> None:
    """Each sequence ends in up to an eighth of padding."""
    q, k, v = (block.operand(name, block.normal((batch, heads, sequence, size)), signed=name != "q") for name in "qkv")
    lengths = sequence - block.random.integers(0, sequence // 8, (batch, 1, 1, 1), endpoint=True)
    mask = block.input("mask", np.where(np.arange(sequence) < lengths, 0, -10000).astype(np.float32))
    scores = block.node("MatMul", q, block.transpose(k, 0, 1, 3, 2))
    block.op(scores, "MatMul", q, k, shape=(batch, heads, sequence, sequence), transpose_b=True)
    scale = block.constant(np.full(1, size**-0.5))
    masked = block.add(block.op(block.node("Mul", scores, scale), "Multiply", scores, scale), mask)
    weights = block.activation(block.op(block.node("Softmax", masked, axis=3), "SoftMax", masked, axis=3))
    mixed = block.op(block.node("MatMul", weights, v), "MatMul", weights, v, shape=block.shapes[q])
    block.activation(mixed, last=True)


def bottleneck(block: Block, side: int, channels: int, inner: int) -> None:
    x = block.transpose(block.input("x", block.normal((1, side, side, channels))), 0, 3, 1, 2)
    narrow = block.relu(block.convolve(block.relu(block.convolve(x, inner, 1)), inner, 3))
    block.transpose(block.relu(block.add(block.convolve(narrow, channels, 1), x)), 0, 2, 3, 1)


def inverted(block: Block, side: int, channels: int, inner: int) -> None:
    x = block.transpose(block.input("x", block.normal((1, side, side, channels))), 0, 3, 1, 2)
    wide = block.relu6(block.convolve(x, inner, 1))
    block.ops[-1]["exposed"] = True  # else oneDNN 3.13 joins the next convolution to it, and fails on their biases
    wide = block.relu6(block.convolve(wide, inner, 3, groups=inner))
    block.transpose(block.add(block.convolve(wide, channels, 1), x), 0, 2, 3, 1)


def residual_stack(block: Block, layers: int) -> None:
    """Narrow, so that the graph counts and not its weights. The small gain keeps rounding errors from growing."""
    x = block.input("x", block.normal((16, 32)))
    for _ in range(layers):
        added = block.add(block.dense(block.relu(block.dense(x, 64)), 32, gain=0.02), x)
        x = block.node("LayerNormalization", added, block.constant(1 + block.normal((32,), 0.01)))
        block.shapes[x] = block.shapes[added]


BLOCKS: dict[str, Callable[..., None]] = {
    function.__name__: function for function in (matmul, linear, mlp, attention, bottleneck, inverted, residual_stack)
}


def write_block(job: Job, kind: str, shape: Shape, form: type[Block] = Block) -> None:
    block = form()
    BLOCKS[kind](block, *shape)
    block.write(job)
