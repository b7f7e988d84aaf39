"""Seeded random graphs against ONNX Runtime, to catch faults of fusion, layout and the memory plan.

TEGULA_RANDOM_GRAPHS sets how many are tried.
"""

import os
from typing import NamedTuple

import numpy as np
import pytest
from harness import Net

COUNT = int(os.environ.get("TEGULA_RANDOM_GRAPHS", "40"))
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


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graph(cpu, seed):
    cpu.check(Grower(seed).grow(20), tolerance=1e-4)
