"""Writes a kernel as IR text, runs it, and compares what it stores with what NumPy expects."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from harness import BINARIES
from ml_dtypes import bfloat16, finfo

INTEGERS = {f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}") for sign in "iu" for bits in (8, 16, 32, 64)}
FLOATS = {
    "f16": np.dtype("f2"),
    "bf16": np.dtype(bfloat16),
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
}
DTYPES = {"boolean": np.dtype(bool)} | INTEGERS | FLOATS
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def tile(dtype, shape=()):
    return dtype + (f"[{', '.join(map(str, shape))}]" if shape else "")


def view(dtype, shape, writable=False, kind="view"):
    return f"{'mut ' * writable}{kind}<{tile(dtype, shape)}>"


def type_of(array):
    return tile(NAMES[array.dtype], array.shape)


@dataclass(frozen=True)
class Value:
    name: str
    type: str

    @property
    def dtype(self):
        return self.type.split("<")[-1].split("[")[0].rstrip(">")


def mismatches(actual, expected, ulps, signed_zeros):
    if NAMES[expected.dtype] not in FLOATS:
        return actual != expected
    tolerance = ulps * float(finfo(expected.dtype).eps)
    actual, expected = actual.astype("f8"), expected.astype("f8")
    wrong = ~np.isclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return wrong | ((expected == 0) & (np.signbit(actual) != np.signbit(expected)) & signed_zeros)


class Kernel:
    """Ops go into one phase with one task, unless `lines` is set to `top`. A Python int stands for an i64 constant."""

    def __init__(self):
        self.functions, self.top, self.body = [], [], []
        self.lines = self.body
        self.parameters, self.arrays, self.expectations = [], [], []
        self.used = set()  # each op, with the element type of its first operand or else of its result
        self.count = 0

    def value(self, type_):
        self.count += 1
        return Value(f"%{self.count}", type_)

    def parameter(self, array, type_, traits=""):
        value = self.value(type_)
        self.parameters.append(f"{value.name}: {type_} {traits}")
        self.arrays.append(array)
        return value

    def memory(self, array, writable=False, layout="dense"):
        return self.parameter(array, view(NAMES[array.dtype], "?" * array.ndim, writable), layout)

    def output(self, initial, expected, label, ulps=0, signed_zeros=True):
        """Writable memory, which must hold `expected` in the end."""
        self.expectations.append((len(self.arrays), np.asarray(expected), label, ulps, signed_zeros))
        return self.memory(initial, writable=True)

    def start(self, name, operands, attributes=(), text="", types=()):
        operands = [x if isinstance(x, Value) else self.constant(np.int64(x)) for x in operands]
        results = [self.value(type_) for type_ in types]
        self.used.add((name, next((x.dtype for x in operands + results), None)))
        line = f"{', '.join(x.name for x in results)} = " if results else ""
        line += f"{name} {', '.join(x.name for x in operands)} [{', '.join(map(str, attributes))}]"
        self.lines.append(line + (f' "{text}"' if text else "") + (f" : {', '.join(types)}" if types else ""))
        return results

    def op(self, name, operands=(), type_=None, attributes=(), text=""):
        return next(
            iter(self.start(name, operands, attributes, text, [type_] if type_ else [])),
            None,
        )

    @contextmanager
    def region(self, *types):
        """Adds a region to the op before it. The caller ends it with a yield."""
        arguments = [self.value(type_) for type_ in types]
        self.lines[-1] += f" ({', '.join(f'{x.name}: {x.type}' for x in arguments)}) {{"
        yield arguments
        self.lines.append("}")

    def constant(self, array):
        numbers = array.astype("f8") if NAMES[array.dtype] in FLOATS else array
        return self.op(
            "constant",
            [],
            type_of(array),
            [str(x).lower() for x in numbers.ravel().tolist()],
        )

    def zero(self, dtype):
        return self.constant(np.zeros((), DTYPES[dtype]))

    def load(self, array):
        """A tile of these values that no pass can know."""
        at = [0] * array.ndim
        return self.op(
            "load",
            [self.memory(array), *at, self.zero(NAMES[array.dtype])],
            type_of(array),
        )

    def expect(self, value, expected, label, **tolerances):
        expected = np.asarray(expected)
        output = self.output(np.full_like(expected, 1), expected, label, **tolerances)
        self.op("store", [output, *[0] * expected.ndim, value])

    def case(self, name, operands, expected, attributes=(), **tolerances):
        """One op, whose result has the type and the values of `expected`."""
        expected = np.asarray(expected)
        result = self.op(name, operands, type_of(expected), attributes)
        self.expect(
            result,
            expected,
            f"{name} {list(attributes)} giving {result.type}",
            **tolerances,
        )

    def text(self):
        header = f"kernel ({', '.join(self.parameters)}) {{"
        return "\n".join(
            [
                *self.functions,
                header,
                *self.top,
                "phase {",
                *self.body,
                "yield }",
                "yield }",
            ]
        )

    def run(self, device, folder):
        (folder / "kernel.tile").write_text(self.text())
        files = [folder / f"argument_{index}" for index in range(len(self.arrays))]
        for file, array in zip(files, self.arrays, strict=True):
            file.write_bytes(f"{' '.join(map(str, array.shape))}\n".encode() + array.tobytes())
        command = [BINARIES / "run_ir", device, folder / "kernel.tile", *files]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def check(self, device, folder):
        """Returns what the kernel printed."""
        process = self.run(device, folder)
        assert process.returncode == 0, process.stderr
        self.compare(lambda index: (folder / f"argument_{index}").read_bytes().partition(b"\n")[2])
        return process.stdout

    def compare(self, bytes_of_argument):
        faults = []
        for index, expected, label, ulps, signed_zeros in self.expectations:
            actual = np.frombuffer(bytes_of_argument(index), expected.dtype).reshape(expected.shape)
            wrong = mismatches(actual, expected, ulps, signed_zeros)
            if wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                faults.append(f"{label}: {wrong.sum()} differ; at {at} got {actual[at]}, expected {expected[at]}")
        assert not faults, "\n".join(faults)
