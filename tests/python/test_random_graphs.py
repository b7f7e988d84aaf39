"""Seeded random graphs against ONNX Runtime and their unfused selves, to catch faults of fusion, layout and memory.

TEGULA_RANDOM_GRAPHS sets how many are tried.
"""

import os
from typing import NamedTuple

import numpy as np
import pytest
from harness import Net, difference, onnx_runtime, reference

COUNT = int(os.environ.get("TEGULA_RANDOM_GRAPHS", "30"))
EXTENTS = [1, 2, 3, 4, 5, 8, 17]
LARGEST = 6000


class Value(NamedTuple):
    name: str
    shape: tuple


class Grower:
    """Each step derives a value from an earlier one. Steps keep values near 1, so that one tolerance fits all."""

    def __init__(self, seed):
        self.net = Net(operands=["static", "symbolic"][seed % 2], seed=seed)
        self.values = []

    def pick(self, choices):
        return choices[self.net.rng.integers(len(choices))]

    def node(self, shape, op_type, *operands, **attributes):
        names = [x.name if isinstance(x, Value) else x for x in operands]
        self.values.append(Value(self.net.op(op_type, *names, **attributes), tuple(int(n) for n in shape)))
        return self.values[-1]

    def operand(self, shape):
        """An earlier value of this shape, a constant, or a new input."""
        earlier = [value for value in self.values if value.shape == tuple(shape)]
        if earlier and self.pick([True, True, False]):
            return self.pick(earlier)
        array = self.net.random(shape, low=-1, high=1)
        return Value(self.pick([self.net.constant, self.net.data])(array), tuple(shape))

    def axis(self, x):
        return self.pick([*range(len(x.shape)), len(x.shape) - 1])

    def unary(self, x):
        return self.node(x.shape, self.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Cos", "Gelu"]), x)

    def binary(self, x):
        shape = x.shape
        if self.pick([True, False]):
            shape = [self.pick([1, 3] if n == 1 else [1, n]) for n in shape][self.pick(range(len(shape))) :]
        operands = [x, self.operand(shape)][:: self.pick([1, -1])]
        return self.node(np.broadcast_shapes(x.shape, shape), self.pick(["Add", "Add", "Sub", "Mul", "Max"]), *operands)

    def reduce(self, x):
        axes = {self.axis(x), self.axis(x)} if self.pick([True, False, False]) else {self.axis(x)}
        keep = len(axes) == len(x.shape) or self.pick([True, False])
        shape = [1 if d in axes else n for d, n in enumerate(x.shape) if keep or d not in axes]
        y = self.node(shape, self.pick(["ReduceMean", "ReduceMax", "ReduceMin"]), x, sorted(axes), keepdims=int(keep))
        return self.node(x.shape, "Sub", x, y) if keep and self.pick([True, False]) else y

    def softmax(self, x):
        return self.node(x.shape, "Softmax", x, axis=self.axis(x))

    def transpose(self, x):
        order = self.net.rng.permutation(len(x.shape)).tolist()
        return self.node([x.shape[d] for d in order], "Transpose", x, perm=order)

    def reshape(self, x):
        shape, rest = [], int(np.prod(x.shape))
        for _ in range(self.pick([1, 2, 3])):
            shape.append(self.pick([n for n in EXTENTS if rest % n == 0]))
            rest //= shape[-1]
        at = self.pick(range(len(shape) + 1))
        return self.node([*shape[:at], rest, *shape[at:]], "Reshape", x, [*shape[:at], -1, *shape[at:]])

    def along(self, x, axis, extent):
        return (*x.shape[:axis], extent, *x.shape[axis + 1 :])

    def slice(self, x):
        axis, step = self.axis(x), self.pick([1, 1, 2, -1])
        start = self.pick(range(x.shape[axis]))
        count = len(range(x.shape[axis])[start::step])
        return self.node(self.along(x, axis, count), "Slice", x, [start], [step * 2**60], [axis], [step])

    def concatenate(self, x):
        axis = self.axis(x)
        extent = self.pick([1, x.shape[axis]])
        parts = [x, self.operand(self.along(x, axis, extent))][:: self.pick([1, -1])]
        return self.node(self.along(x, axis, x.shape[axis] + extent), "Concat", *parts, axis=axis)

    def pad(self, x):
        axis, pads = self.axis(x), [self.pick([0, 1, 2]), self.pick([0, 1])]
        fill = np.float32(self.pick([0, -1]))
        return self.node(self.along(x, axis, x.shape[axis] + sum(pads)), "Pad", x, pads, fill, [axis])

    def expand(self, x):
        shape = [self.pick([1, 4]) if n == 1 else n for n in x.shape]
        return self.node(shape, "Expand", x, shape)

    def gather(self, x):
        axis, count = self.axis(x), self.pick(EXTENTS)
        indices = self.net.data(self.net.random((count,), np.int64, -x.shape[axis], x.shape[axis] - 1))
        return self.node(self.along(x, axis, count), "Gather", x, indices, axis=axis)

    def matmul(self, x):
        if len(x.shape) < 2:
            return x
        *batch, rows, inner = x.shape
        other, other_batch = self.pick([*EXTENTS, rows, inner]), self.pick([(), (), batch])
        if self.pick([True, True, False]):
            y = self.node((*batch, rows, other), "MatMul", x, self.operand((*other_batch, inner, other)))
        else:
            y = self.node((*batch, other, inner), "MatMul", self.operand((*other_batch, other, rows)), x)
        y = self.pick([self.binary, self.softmax, self.unary, lambda same: same])(y)
        return self.node(y.shape, "Tanh", y)

    def window(self, x):
        if len(x.shape) not in (3, 4):
            return x
        (batch, channels, *image), size, stride = x.shape, self.pick([1, 3]), self.pick([1, 1, 2])
        settings = {"strides": [stride] * len(image), "pads": [size // 2] * 2 * len(image)}
        window, image = [size] * len(image), [(n - 1) // stride + 1 for n in image]
        if self.pick([True, False, False]):
            pool = self.pick(["MaxPool", "AveragePool"])
            return self.node((batch, channels, *image), pool, x, kernel_shape=window, **settings)
        group, outputs = self.pick([(1, channels), (1, self.pick(EXTENTS)), (channels, channels)])
        y = Value(self.net.convolution(x.name, channels, outputs, window, group, **settings), (batch, outputs, *image))
        return self.node(y.shape, "Relu", self.node(y.shape, "Add", y, self.operand(y.shape)))

    def grow(self, steps):
        kinds = [self.unary, self.binary, self.reduce, self.matmul, self.window, self.transpose] * 2
        kinds += [self.softmax, self.reshape, self.slice, self.concatenate, self.pad, self.expand, self.gather]
        shape = tuple(self.pick(EXTENTS) for _ in range(self.pick([2, 3, 4, 4])))
        self.values.append(Value(self.net.data(shape), shape))
        for _ in range(steps):
            small = [value for value in self.values if np.prod(value.shape) <= LARGEST] or self.values
            self.pick(kinds)(self.pick([small[-1]] * 3 + [self.pick(small)]))
        read = {name for node in self.net.nodes for name in node.input}
        self.net.expose(*[name for name, _ in self.values if name not in read or self.net.rng.random() < 0.1])
        return self.net


class BlockGrower(Grower):
    """Long chains of the layers that merge into nests, with residuals and exposed values in awkward places."""

    def layer(self, y):
        for _ in range(self.pick([0, 1, 1, 2])):
            y = self.pick([self.unary, self.unary, self.residual])(y)
        return y

    def residual(self, x):
        earlier = [value for value in self.values if value.shape == x.shape]
        return self.node(x.shape, "Tanh", self.node(x.shape, "Add", x, self.pick(earlier)))

    def convolve(self, x):
        batch, channels, *image = x.shape
        window = self.pick([(1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (5, 3), (2, 1)])
        strides = self.pick([(1, 1)] * 4 + [(2, 2), (2, 1), (3, 1)])
        dilation = self.pick([1] * 7 + [2])
        pads = self.pick([[n // 2 for n in window] * 2] * 2 + [[self.pick(range(n)) for n in window * 2]])
        spans = [image[d] + pads[d] + pads[d + 2] - (window[d] - 1) * dilation for d in (0, 1)]
        if min(spans) < 1:
            return x
        image = [(span - 1) // stride + 1 for span, stride in zip(spans, strides, strict=True)]
        if dilation == 1 and self.pick([True] + [False] * 6):
            pool = self.pick(["MaxPool", "AveragePool"])
            return self.node((batch, channels, *image), pool, x, kernel_shape=window, strides=strides, pads=pads)
        group, outputs = self.pick([(1, self.pick([8, 24, 32, 40, 80]))] * 3 + [(channels, channels)])
        settings = {"strides": strides, "pads": pads, "dilations": [dilation] * 2}
        self.values.append(
            Value(self.net.convolution(x.name, channels, outputs, window, group, **settings), (batch, outputs, *image))
        )
        return self.node(self.values[-1].shape, "Tanh", self.values[-1])

    def linear(self, x, width=None):
        width = width or self.pick([8, 24, 24, 70])
        weights = self.net.random((x.shape[-1], width)) / np.float32(np.sqrt(x.shape[-1]))
        return self.node((*x.shape[:-1], width), "MatMul", x, weights)

    def normalise(self, x):
        return self.node(x.shape, "LayerNormalization", x, self.net.random(x.shape[-1:]), epsilon=0.1)

    def gate(self, x):
        halves = [self.unary(self.linear(x, 24)) for _ in range(2)]
        return self.node(halves[0].shape, "Mul", *halves)

    def attend(self, x):
        batch, length, _ = x.shape

        def heads(order):
            split = self.node((batch, length, 3, 8), "Reshape", self.linear(x, 24), [0, 0, 3, 8])
            return self.node([split.shape[d] for d in order], "Transpose", split, perm=order)

        queries, keys, values = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
        scores = self.node((batch, 3, length, length), "MatMul", queries, keys)
        mask = self.pick([(batch, 1, 1, length), (length, length), (3, length, length), (batch, 1, length, 1)])
        shares = self.node(scores.shape, "Softmax", self.node(scores.shape, "Add", scores, self.operand(mask)))
        mixed = self.node(values.shape, "MatMul", shares, values)
        mixed = self.node((batch, length, 3, 8), "Transpose", mixed, perm=[0, 2, 1, 3])
        return self.node((batch, length, 24), "Reshape", mixed, [0, 0, 24])

    def grow(self, steps):
        if self.pick([True, False]):
            shape = (self.pick([1, 2]), self.pick([3, 32]), self.pick([7, 18, 29]), self.pick([5, 16, 35]))
            name, kinds = self.net.input(self.net.random(shape), ["batch", *shape[1:]]), [self.convolve]
        else:
            shape = (self.pick([1, 2, 3]), self.pick([1, 5, 33, 130]), 24)
            name, kinds = self.net.data(shape, fixed=[2]), [self.linear, self.normalise, self.gate, self.attend]
        self.values.append(Value(name, shape))
        for _ in range(steps):
            self.layer(self.pick(kinds)(self.values[-1]))
        self.net.expose(*[name for name, _ in self.values[1:] if self.net.rng.random() < 0.05], self.values[-1].name)
        return self.net


class ExtremeGrower(Grower):
    """Rows that no tile holds, and images that suit Winograd, of huge, equal, zero and non-finite values.

    With such values any rounding may be magnified without bound. So the body has only ops that round correctly, whose
    results must be exact, and nothing is built on the sums and softmaxes that end it.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.inexact = set()

    def operand(self, shape):
        earlier = [value for value in self.values if value.shape == tuple(shape)]
        if earlier and self.pick([True, False]):
            return self.pick(earlier)
        array = self.net.random(shape, low=-1, high=self.pick([-0.5, 1, 1]))
        array = self.pick([array, array, np.full_like(array, array.flat[0])]) * np.float32(self.pick([1, 1, 1e10]))
        if self.pick([True, False, False]):
            array *= self.net.rng.random(shape) < 0.002
        for _ in range(self.pick([0, 0, 1, 3]) if array.size > 100 else 0):
            array.flat[self.net.rng.integers(array.size)] = self.pick([np.nan, np.inf, -np.inf, 1e8, -1e20])
        # A convolution's channels must be fixed.
        return Value(self.net.data(array, fixed=[1] if len(shape) == 4 else []), tuple(shape))

    def unary(self, x):
        kind = self.pick(["Relu", "Neg", "Abs", "Floor", "Sqrt"])
        return self.node(x.shape, kind, self.node(x.shape, "Abs", x) if kind == "Sqrt" else x)

    def binary(self, x):
        other = self.operand(self.pick([x.shape, x.shape, x.shape[-1:], (1,)]))
        return self.node(x.shape, self.pick(["Add", "Sub", "Mul", "Max"]), *[x, other][:: self.pick([1, -1])])

    def scale(self, x):
        return self.node(x.shape, self.pick(["Mul", "Mul", "Div"]), x, np.float32(self.pick([0.3, -1.7, 8])))

    def multiply_add(self, x):
        return self.node(x.shape, self.pick(["Add", "Sub"]), self.scale(x), self.scale(self.operand(x.shape)))

    def reduce(self, x):
        axis = self.axis(x)
        extreme = self.node(self.along(x, axis, 1), self.pick(["ReduceMax", "ReduceMin"]), x, [axis])
        return self.node(x.shape, "Sub", x, extreme)

    def finish(self, x):
        """Sums take magnitudes, so that none cancels."""
        net, length = self.net, x.shape[-1]
        kind = self.pick(["Softmax", "LogSoftmax", "ReduceSum", "MatMul", "CumSum"])
        if len(x.shape) == 4 and x.shape[1] == 32:
            y = net.op("Conv", net.op("Abs", x.name), net.random((32, 32, 3, 3), low=0.5), pads=[1] * 4)
        elif kind == "Softmax":
            y = net.op("Mul", net.op(kind, x.name), np.float32(length))
        elif kind == "LogSoftmax":
            y = net.op(kind, x.name)
        else:
            last = {"ReduceSum": [-1], "CumSum": np.int64(-1), "MatMul": net.random((length, 3), low=0.5)}[kind]
            y = net.op(kind, net.op("Abs", x.name), last)
        self.inexact.add(y)
        net.expose(y)

    def grow(self, steps):
        shape = self.pick([(2, 8193), (3, 20011), (1, 1 << 17), (9001, 2), (2, 3, 17), (1, 32, 24, 29)])
        self.values.append(self.operand(shape))
        kinds = [self.unary, self.binary, self.scale, self.multiply_add, self.reduce] * 2 + [self.slice]
        for _ in range(steps):
            self.pick(kinds)(self.pick([self.values[-1]] * 3 + [self.pick(self.values)]))
            if self.pick([True, False, False]):
                self.finish(self.values[-1])
        self.finish(self.values[-1])
        self.net.expose(*[name for name, _ in self.values[1:] if self.net.rng.random() < 0.15])
        return self.net


def expect_agreement(cpu, net, seed, monkeypatch):
    """The cost model's own schedules, and random ones on three threads, must even give the same bits."""
    model = net.model()
    fused = cpu.run(model, net.feeds)
    for others in onnx_runtime(model, net.feeds), cpu.run(model, net.feeds, "--no-fuse", "--no-winograd"):
        for name, ours, theirs in zip(net.outputs, fused, others, strict=True):
            assert not difference(ours, theirs, 1e-4), f"{name} = {net.labels[name]}"
    monkeypatch.setenv("TEGULA_SCHEDULE_SEED", str(seed + 1))
    for name, ours, theirs in zip(net.outputs, fused, cpu.run(model, net.feeds, "--threads", "3"), strict=True):
        assert not difference(ours, theirs, 0), f"{name} = {net.labels[name]}"


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graph(cpu, seed, monkeypatch):
    expect_agreement(cpu, Grower(seed).grow(20), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_blocks(cpu, seed, monkeypatch):
    expect_agreement(cpu, BlockGrower(seed).grow(5), seed, monkeypatch)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_extremes(cpu, seed):
    """ONNX Runtime's reductions may lose a NaN, and its long sums their precision. ONNX's reference then decides."""
    grower = ExtremeGrower(seed)
    net = grower.grow(8)
    model = net.model()
    results = cpu.run(model, net.feeds), onnx_runtime(model, net.feeds), reference(model, net.feeds)
    for name, ours, theirs, defined in zip(net.outputs, *results, strict=True):
        tolerance = 3e-4 if name in grower.inexact else 0
        fault = difference(ours, theirs, tolerance)
        assert not fault or not difference(ours, defined, tolerance), f"{name} = {net.labels[name]}: {fault}"
