"""Builds graph IR in formulas, with PyTorch's types and sizes."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy import functions

from tegula import _core
from tegula._error import Error
from tegula.torch.options import Options
from tegula.torch.sizes import Size, is_formula

MAX_RANK = 8
IR_TYPES = {
    torch.bool: "boolean",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
TORCH_TYPES = {name: dtype for dtype, name in IR_TYPES.items()}

# SymPy's operations that the IR's extents have too. Each joins its operands from the left.
DIM_OPERATIONS: dict[type, Callable[[_core.Dim, _core.Dim], _core.Dim]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    **dict.fromkeys([functions.FloorDiv, functions.CleanDiv], operator.floordiv),
    **dict.fromkeys([functions.Mod, functions.PythonMod], lambda a, b: a - a // b * b),
    **dict.fromkeys([sympy.Min, functions.Min], _core.Dim.minimum),
    **dict.fromkeys([sympy.Max, functions.Max], _core.Dim.maximum),
}

Operand: TypeAlias = Any  # a Value, a number, or a formula


class Declined(Exception):
    """Leaves an op to PyTorch. The message names what Tegula lacks."""


@contextmanager
def declining_the_unsupported() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.kind == "unsupported":
            raise Declined(str(error)) from None
        raise


def lack_of(dtype: torch.dtype) -> str:
    """What Tegula lacks for tensors of this type, if anything."""
    return "" if dtype in IR_TYPES else f"the type {type_name(dtype)}"


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def working_type(dtype: torch.dtype) -> torch.dtype:
    """What eager mode computes a result of this type in."""
    return {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.uint8}.get(dtype, dtype)


def is_dim(number: Size) -> bool:
    """Whether the IR can compute it from sizes. Its symbols are never negative."""
    if isinstance(number, int | sympy.Integer):
        return True
    if number.is_Pow:
        return number.exp.is_Integer and number.exp > 0 and is_dim(number.base)
    if type(number) in DIM_OPERATIONS:
        return all(map(is_dim, number.args))
    return bool(number.is_Symbol and number.is_integer and number.is_nonnegative)


def _binary(code: str, swaps: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        converted = self.builder.operand(other, self.dtype)
        return converted.op(code, self) if swaps else self.op(code, converted)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. Only one that stands for a traced tensor knows its shape in PyTorch's terms."""

    builder: "Builder"
    handle: _core.GraphValue
    known_shape: Sequence[Size] | None = None

    __add__, __radd__ = _binary("add"), _binary("add", swaps=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swaps=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swaps=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swaps=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swaps=True)
    __le__, __ge__ = _binary("le"), _binary("le", swaps=True)
    __and__, __or__, __xor__ = _binary("bit_and"), _binary("bit_or"), _binary("bit_xor")
    __pow__, equals, maximum, minimum = _binary("pow"), _binary("eq"), _binary("max"), _binary("min")

    def __neg__(self) -> "Value":
        return self.op("neg")

    def __invert__(self) -> "Value":
        return self.op("bit_not")

    def __matmul__(self, other: "Value") -> "Value":
        return self.apply("matmul", other.to(self.dtype))

    @property
    def dtype(self) -> torch.dtype:
        return TORCH_TYPES[self.handle.dtype]

    @property
    def shape(self) -> list[Size]:
        assert self.known_shape is not None
        return list(self.known_shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def op(self, code: str, *others: "Value") -> "Value":
        """An element-wise op of src/ir/ops.def."""
        return self.builder.apply("elementwise", code, [self, *others])

    def apply(self, function: str, *arguments: Any) -> "Value":
        """As `Builder.apply`, with this as the first argument."""
        return self.builder.apply(function, self, *arguments)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        # Eager mode wraps around where Tegula would saturate.
        wraps = self.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16, torch.uint16)
        source = self.to(torch.int64) if wraps else self
        return replace(source.apply("cast", dtype), known_shape=self.known_shape)

    def rounded(self, dtype: torch.dtype) -> "Value":
        """As `to`, for an op's result that was computed in a wider type. The next op of its kernel may get it whole."""
        if self.dtype != torch.float32 or working_type(dtype) != torch.float32:
            return self.to(dtype)
        return replace(self.apply("round_result", dtype), known_shape=self.known_shape)

    def widened(self) -> "Value":
        return self.to(working_type(self.dtype))

    def where(self, if_true: Operand, if_false: Operand) -> "Value":
        dtype = (if_true if isinstance(if_true, Value) else if_false).dtype
        return self.op("select", *(self.builder.operand(each, dtype) for each in (if_true, if_false)))

    def shaped(self, shape: Sequence[Size]) -> "Value":
        """Checks that it has this shape, and then has it in the same formulas."""
        return replace(self.apply("shaped", self.builder.extents(shape), "its result"), known_shape=shape)

    def reshape(self, shape: Sequence[Size]) -> "Value":
        return replace(self.apply("reshape", self.builder.extents(shape)), known_shape=shape)

    def expand(self, shape: Sequence[Size]) -> "Value":
        return replace(self.apply("broadcast", self.builder.extents(shape)), known_shape=shape)

    def permute(self, order: Sequence[int]) -> "Value":
        shape = self.known_shape and [self.known_shape[axis] for axis in order]
        return replace(self.apply("transpose", order), known_shape=shape)

    def slice(self, axis: int, start: Size | _core.Dim, count: Size, step: int = 1) -> "Value":
        """All the elements must lie inside."""
        shape = self.shape
        shape[axis] = count
        return replace(self.apply("slice", axis, start, self.builder.extent(count), step), known_shape=shape)

    def gather(self, indices: "Value", axis: int) -> "Value":
        return self.apply("gather_points", [indices], axis)

    def reduce(self, reduction: str, axes: Iterable[int], keep: bool = True) -> "Value":
        """`reduction` is "mean" or one of the IR's. No axes reduce nothing."""
        if not (chosen := list(axes)):
            return self
        return (
            self.apply("mean", chosen, keep) if reduction == "mean" else self.apply("reduce", reduction, chosen, keep)
        )


class Builder:
    """To run the graph takes the values of its `symbols`, and a tensor of rank 0 for each of its `scalars` too."""

    def __init__(self) -> None:
        self.symbols: dict[sympy.Basic, _core.Dim] = {}  # in the graph's order
        self.scalars: dict[str, tuple[sympy.Basic, torch.dtype]] = {}  # by the names of their inputs
        self._graph = _core.GraphBuilder()
        self._inputs: dict[str, _core.GraphValue] = {}

    def set_origin(self, origin: str, allows_tf32: bool = False) -> None:
        self._graph.set_origin(origin)
        self._graph.allow_tf32(allows_tf32)

    def call(self, function: str, *arguments: Any) -> Any:
        """A function of src/api/graph_functions.cpp. It takes values, PyTorch's types and formulas for its own."""
        with declining_the_unsupported():
            return self._wrapped(self._graph.call(function, self._unwrapped(arguments)))

    def apply(self, function: str, *arguments: Any) -> Value:
        """As `call`, for one that gives a tensor."""
        result: Value = self.call(function, *arguments)
        return result

    def custom(self, op: _core.CustomOp, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> list[Value]:
        with declining_the_unsupported():
            return [Value(self, each) for each in self._graph.custom(op, self._unwrapped(inputs), attributes)]

    def gradients(self, forward: Callable[..., Value], gradient: Value, *inputs: Value) -> list[Value]:
        """Those of the inputs by autodiff, given that of `forward(*inputs)`."""

        def build(handles: list[_core.GraphValue]) -> _core.GraphValue:
            return forward(*(replace(like, handle=each) for like, each in zip(inputs, handles, strict=True))).handle

        with declining_the_unsupported():
            return [
                Value(self, each) for each in self._graph.gradients(self._unwrapped(inputs), gradient.handle, build)
            ]

    def compile(self, device: _core.Device, options: Options) -> _core.CompiledPartition:
        """Its inputs are only those that the outputs need."""
        return self._graph.compile(device, options.fuse, options.winograd, options.tune)

    def input(self, name: str, dtype: torch.dtype, shape: Sequence[Size], strides: Sequence[int] = ()) -> Value:
        """An input's extent is a number or a symbol, so it takes a reshape to tell the IR a formula."""
        if name not in self._inputs:
            extents = [self._symbol(each) if is_formula(each) else each for each in shape]
            self._inputs[name] = self.apply("input", name, dtype, extents, strides).handle
        return Value(self, self._inputs[name]).reshape(shape)

    def constant(self, tensor: torch.Tensor) -> Value:
        return Value(self, self._graph.constant(tensor), tensor.shape)

    def operand(self, operand: Operand, dtype: torch.dtype) -> Value:
        if isinstance(operand, Value):
            return operand.to(dtype)
        if not is_formula(operand):
            return replace(self._literal(operand, dtype), known_shape=[])
        if is_dim(operand):
            return self.index(operand).to(dtype)
        self.scalars[f"{operand} as {dtype}"] = (operand, dtype)
        return self.input(f"{operand} as {dtype}", dtype, [])

    def index(self, number: Size | _core.Dim) -> Value:
        """An int64 scalar that is known from the sizes alone."""
        return replace(self.apply("known", number, torch.int64), known_shape=[])

    def iota(self, count: Size) -> Value:
        return replace(self.apply("iota", self.extent(count)), known_shape=[count])

    def dim(self, number: Size) -> _core.Dim:
        """What the IR cannot compute becomes a symbol, or the difference of two if it may be negative."""
        if not is_formula(number):
            return _core.Dim(int(number))
        if not is_dim(number):
            if number.is_nonnegative:
                return self._symbol(number)
            return self._symbol(sympy.Max(number, 0)) - self._symbol(sympy.Max(-number, 0))
        if number.is_Symbol:
            return self._symbol(number)
        if number.is_Pow:
            return reduce(operator.mul, [self.dim(number.base)] * int(number.exp))
        return reduce(DIM_OPERATIONS[type(number)], map(self.dim, number.args))

    def extent(self, number: Size) -> _core.Dim:
        """As `dim`, for one that cannot be negative."""
        return self.dim(number) if is_dim(number) else self._symbol(number)

    def extents(self, shape: Sequence[Size]) -> list[_core.Dim]:
        return [self.extent(each) for each in shape]

    def _symbol(self, number: sympy.Basic) -> _core.Dim:
        if number not in self.symbols:
            self.symbols[number] = self.call("symbol", str(number))
        return self.symbols[number]

    def _literal(self, number: Any, dtype: torch.dtype) -> Value:
        if dtype.is_floating_point:
            return self.apply("scalar", float(number), dtype)
        if dtype == torch.bool:
            return self.apply("known", bool(number), dtype)
        if not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
            raise Declined(f"the number {number} as {type_name(dtype)}")
        # The IR keeps the bits of a uint64 in an int64.
        return self.apply("known", int(number) if number < 2**63 else int(number) - 2**64, dtype)

    def _unwrapped(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            return argument.handle
        if isinstance(argument, list | tuple | range):
            return [self._unwrapped(each) for each in argument]
        if isinstance(argument, torch.dtype):
            if lack := lack_of(argument):
                raise Declined(lack)
            return IR_TYPES[argument]
        if isinstance(argument, sympy.Basic):
            return self.dim(argument) if is_formula(argument) else int(argument)
        return argument

    def _wrapped(self, result: Any) -> Any:
        if isinstance(result, list):
            return [self._wrapped(each) for each in result]
        return Value(self, result) if isinstance(result, _core.GraphValue) else result
