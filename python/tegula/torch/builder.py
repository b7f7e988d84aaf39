"""Describes a graph to the Graph API in formulas."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import sympy
import torch

from tegula import _core
from tegula.torch.sizes import Size, is_formula

OPSET = 23
ANY_LAYOUT = 1
MAX_RANK = 8
ONNX_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.uint32: 12,
    torch.uint64: 13,
    torch.bfloat16: 16,
}

Operand: TypeAlias = Any  # a Value, a number, or a formula


class Declined(Exception):
    """Leaves an op to PyTorch. The message names what Tegula lacks."""


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def working_type(dtype: torch.dtype) -> torch.dtype:
    """What eager mode computes a result of this type in."""
    return {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.uint8}.get(dtype, dtype)


def _binary(kind: str, dtype: torch.dtype = None, swaps: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        operands = [self, self.builder.operand(other, self.dtype)]
        return self.builder.op(kind, *(reversed(operands) if swaps else operands), dtype=dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. Only one that stands for a traced tensor knows its shape."""

    builder: "Builder"
    name: str
    dtype: torch.dtype
    known_shape: Sequence[Size] | None = None

    __add__, __radd__ = _binary("Add"), _binary("Add", swaps=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swaps=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swaps=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swaps=True)
    __lt__, __le__ = _binary("Less", torch.bool), _binary("LessOrEqual", torch.bool)
    __gt__, __ge__ = _binary("Greater", torch.bool), _binary("GreaterOrEqual", torch.bool)
    __and__, __or__, __xor__ = _binary("BitwiseAnd"), _binary("BitwiseOr"), _binary("BitwiseXor")
    __pow__, __matmul__ = _binary("Pow"), _binary("MatMul")
    equals, maximum, minimum = _binary("Equal", torch.bool), _binary("Max"), _binary("Min")

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __invert__(self) -> "Value":
        return self.op("BitwiseNot")

    @property
    def shape(self) -> list[Size]:
        assert self.known_shape is not None
        return list(self.known_shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def op(self, kind: str, *others: "Value | None", **attributes: Any) -> "Value":
        return self.builder.op(kind, self, *others, **attributes)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        # Eager mode wraps around where Tegula would saturate.
        wraps = self.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16, torch.uint16)
        source = self.to(torch.int64) if wraps else self
        return replace(source.op("Cast", dtype=dtype, to=ONNX_TYPES[dtype]), known_shape=self.known_shape)

    def widened(self) -> "Value":
        return self.to(working_type(self.dtype))

    def where(self, if_true: Operand, if_false: Operand) -> "Value":
        dtype = (if_true if isinstance(if_true, Value) else if_false).dtype
        return self.op("Where", *(self.builder.operand(each, dtype) for each in (if_true, if_false)), dtype=dtype)

    def reshape(self, shape: Sequence[Size]) -> "Value":
        return replace(self.op("Reshape", self.builder.extents(shape), allowzero=1), known_shape=shape)

    def expand(self, shape: Sequence[Size]) -> "Value":
        return replace(self.op("Expand", self.builder.extents(shape)), known_shape=shape)

    def permute(self, order: Sequence[int]) -> "Value":
        if list(order) == sorted(order):
            return self
        shape = self.known_shape and [self.known_shape[axis] for axis in order]
        return replace(self.op("Transpose", perm=list(order)), known_shape=shape)

    def slice(self, axis: int, start: Operand, end: Operand, step: int = 1) -> "Value":
        return self.op("Slice", *(self.builder.integers([each]) for each in (start, end, axis, step)))

    def reduce(self, kind: str, axes: Iterable[int], keep: bool = True) -> "Value":
        """No axes reduce nothing."""
        chosen = list(axes)
        return self.op(f"Reduce{kind}", self.builder.integers(chosen), keepdims=int(keep)) if chosen else self


@dataclass
class _Op:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    origin: str


class Builder:
    """Besides those that are declared, the graph may have inputs that bring it the values of formulas."""

    def __init__(self) -> None:
        self.origin = ""  # names the ops that follow
        self.carriers: dict[str, sympy.Basic] = {}  # inputs of the shape [formula, 0]
        self.scalars: dict[str, tuple[sympy.Basic, torch.dtype]] = {}  # inputs of rank 0
        self.custom_ops: dict[str, _core.CustomOp] = {}
        self._ops: list[_Op] = []
        self._constants: dict[str, torch.Tensor] = {}
        self._declared: dict[str, tuple[str, list[int | str | None], int]] = {}

    def declare(self, value: Value, layout: int = 0) -> Value:
        extents = [str(extent) if is_formula(extent) else int(extent) for extent in value.shape]
        self._declared.setdefault(value.name, (type_name(value.dtype), list(extents), layout))
        return value

    def is_declared(self, name: str) -> bool:
        return name in self._declared

    def input(self, name: str, dtype: torch.dtype, shape: Sequence[Size]) -> Value:
        """To Tegula an input's extent is only a name, so a reshape tells it the formula."""
        value = self.declare(Value(self, name, dtype, shape))
        return value.reshape(shape) if any(is_formula(each) and not each.is_Symbol for each in shape) else value

    def constant(self, name: str, tensor: torch.Tensor) -> Value:
        self._constants[name] = tensor
        return Value(self, name, tensor.dtype, tensor.shape)

    def ops(self, kind: str, inputs: Sequence[Value | None], types: Sequence[Any], /, **attributes: Any) -> list[Value]:
        outputs = [f"{self.origin}.{len(self._ops)}.{index}" for index in range(len(types))]
        self._ops.append(_Op(kind, [each.name if each else "" for each in inputs], outputs, attributes, self.origin))
        return [Value(self, name, dtype) for name, dtype in zip(outputs, types, strict=True)]

    def op(self, kind: str, first: Value, *others: Value | None, dtype: Any = None, **attributes: Any) -> Value:
        return self.ops(kind, [first, *others], [dtype or first.dtype], **attributes)[0]

    def operand(self, operand: Operand, dtype: torch.dtype) -> Value:
        if isinstance(operand, Value):
            return operand.to(dtype)
        if is_formula(operand):
            if operand.is_integer and self._is_polynomial(operand):
                return self.integers([operand]).reshape([]).to(dtype)
            self.scalars[f"{operand} as {dtype}"] = (operand, dtype)
            return self.input(f"{operand} as {dtype}", dtype, [])
        number = int(operand) if isinstance(operand, sympy.Integer) else operand
        if not dtype.is_floating_point and dtype != torch.bool:
            limits = torch.iinfo(dtype)
            if not limits.min <= number <= limits.max:
                raise Declined(f"the number {number} as {type_name(dtype)}")
        return self._literal(number, dtype)

    def integers(self, numbers: Sequence[Operand]) -> Value:
        """A list that Tegula can work out from shapes alone."""
        if not any(isinstance(each, Value) or is_formula(each) for each in numbers):
            return self._literal([int(each) for each in numbers], torch.int64)
        return self.op("Concat", *map(self._integer, numbers), axis=0)

    def extents(self, shape: Sequence[Size]) -> Value:
        """As `integers`, for those that cannot be negative."""
        return self.integers([each if self._is_polynomial(each) else self._carried(each) for each in shape])

    def iota(self, count: Size) -> Value:
        zero, one = (self._literal(number, torch.int64) for number in (0, 1))
        return zero.op("Range", self.extents([count]).reshape([]), one).reshape([count])

    def finish(self, outputs: Iterable[Value]) -> _core.Graph:
        """With only what the outputs need."""
        graph = _core.Graph(OPSET, list(self.custom_ops.values()))
        needed = {output.name for output in outputs}
        for name in needed:
            graph.mark_output(name)
        kept = []
        for op in reversed(self._ops):
            if not needed.isdisjoint(op.outputs):
                kept.append(replace(op, outputs=[name if name in needed else "" for name in op.outputs]))
                needed.update(op.inputs)
        for op in reversed(kept):
            graph.add_op(op.kind, op.inputs, op.outputs, op.attributes, op.origin)
        for name, tensor in self._constants.items():
            if name in needed:
                graph.add_constant(name, tensor)
        for name, declaration in self._declared.items():
            if name in needed and name not in self._constants:
                graph.add_tensor(name, *declaration)
        return graph

    def _literal(self, numbers: Any, dtype: torch.dtype) -> Value:
        name = f"{numbers!r} as {dtype}"
        known = self._constants.get(name)
        return self.constant(name, torch.tensor(numbers, dtype=dtype, device="cpu") if known is None else known)

    def _is_polynomial(self, number: Size) -> bool:
        if not is_formula(number):
            return True
        if number.is_Pow:
            return number.exp.is_Integer and number.exp > 0 and self._is_polynomial(number.base)
        if number.is_Add or number.is_Mul:
            return all(each.is_integer and self._is_polynomial(each) for each in number.args)
        return bool(number.is_Symbol and number.is_nonnegative)

    def _carried(self, extent: sympy.Basic) -> Value:
        self.carriers[f"{extent} rows"] = extent
        return self.declare(Value(self, f"{extent} rows", torch.uint8, [extent, 0])).op(
            "Shape", dtype=torch.int64, end=1
        )

    def _integer(self, number: Operand) -> Value:
        if isinstance(number, Value):
            return number
        if not is_formula(number):
            return self.integers([number])
        if not self._is_polynomial(number):
            return self._carried(sympy.Max(number, 0)) - self._carried(sympy.Max(-number, 0))
        if number.is_Symbol:
            return self._carried(number)
        parts = map(self._integer, [number.base] * int(number.exp) if number.is_Pow else number.args)
        return reduce(Value.__add__ if number.is_Add else Value.__mul__, parts)
