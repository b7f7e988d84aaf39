"""Element-wise ops, with PyTorch's promotion of types."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.node import map_arg

from tegula.torch.builder import Declined, Operand, Value, working_type
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import is_formula

# Those that have ATen's name in the IR, and in the tensor library.
IR_OPS = "abs cos erf exp log log2 log10 neg sigmoid sin sqrt tanh"
LIBRARY_FUNCTIONS = "acos acosh asin asinh atan atanh cosh mish sinh tan"


def truncated(x: Value) -> Value:
    return (x < 0).where(x.op("ceil"), x.op("floor")) if x.dtype.is_floating_point else x


def rounded(code: str, x: Value) -> Value:
    return x.op(code) if x.dtype.is_floating_point else x


def hardsigmoid(x: Value) -> Value:
    return (x + 3).maximum(0).minimum(6) / 6


def clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x.maximum(low) if low else x
    return x.minimum(high) if high else x


# Every argument is promoted to the result's working type.
FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: operator.methodcaller("op", name) for name in IR_OPS.split()},
    **{name: operator.methodcaller("apply", name) for name in LIBRARY_FUNCTIONS.split()},
    **{name: partial(rounded, name) for name in ("ceil", "floor", "round")},
    "trunc": truncated,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.op("sqrt"),
    "log1p": lambda x: x.equals(math.inf).where(x, x.apply("log_of_one_plus")),
    "expm1": lambda x: x.apply("exp_minus_one"),
    "relu": lambda x: x.maximum(0),
    "sign sgn": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "silu": lambda x: x * x.op("sigmoid"),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: x * hardsigmoid(x),
    "leaky_relu": lambda x, slope: (x > 0).where(x, x * slope),
    "add.Tensor add.Scalar": lambda x, y, alpha: x + y * alpha,
    "sub.Tensor sub.Scalar": lambda x, y, alpha: x - y * alpha,
    "rsub.Tensor rsub.Scalar": lambda x, y, alpha: y - x * alpha,
    "mul.Tensor mul.Scalar": operator.mul,
    "div.Tensor div.Scalar true_divide.Tensor": operator.truediv,
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "clamp clamp.Tensor hardtanh": clamp,
    "clamp_min clamp_min.Tensor": Value.maximum,
    "clamp_max clamp_max.Tensor": Value.minimum,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "threshold_backward": lambda gradient, x, threshold: (x <= threshold).where(0, gradient),
}

# Every argument is converted to the type that they have in common.
TESTS: dict[str, Callable[..., Value]] = {
    "eq.Tensor eq.Scalar": Value.equals,
    "ne.Tensor ne.Scalar": lambda x, y: ~x.equals(y),
    "lt.Tensor lt.Scalar": operator.lt,
    "le.Tensor le.Scalar": operator.le,
    "gt.Tensor gt.Scalar": operator.gt,
    "ge.Tensor ge.Scalar": operator.ge,
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: x.to(torch.promote_types(x.dtype, torch.float32)).op("abs").equals(math.inf),
}

# Every argument is converted to the result's own type.
LOGIC: dict[str, Callable[..., Value]] = {
    "logical_not bitwise_not": operator.invert,
    "logical_and bitwise_and.Tensor bitwise_and.Scalar": operator.and_,
    "logical_or bitwise_or.Tensor bitwise_or.Scalar": operator.or_,
    "logical_xor bitwise_xor.Tensor bitwise_xor.Scalar": operator.xor,
}


def apply_formula(formula: Callable[..., Value], call: Call, *arguments: Operand) -> Value:
    return formula(*(None if each is None else call.promoted(each) for each in arguments))


def apply_test(test: Callable[..., Value], call: Call, *arguments: Operand) -> Value:
    traced = map_arg(call.node.args, lambda node: node.meta["val"])
    _, common = elementwise_dtypes(*traced, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
    return test(*(call.builder.operand(each, common).widened() for each in arguments))


def apply_logic(logic: Callable[..., Value], call: Call, *arguments: Operand) -> Value:
    return logic(*(call.builder.operand(each, call.dtype) for each in arguments))


for table, apply in [(FORMULAS, apply_formula), (TESTS, apply_test), (LOGIC, apply_logic)]:
    for names, function in table.items():
        lowers(names)(partial(apply, function))


@lowers("where.self")
def where(call: Call, condition: Value, x: Value, y: Value) -> Value:
    return condition.to(torch.bool).where(x.to(call.dtype), y.to(call.dtype))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(call: Call, x: Value, mask: Value, fill: Operand) -> Value:
    return mask.where(call.builder.operand(fill, call.dtype), x)


@lowers("gelu")
def gelu(call: Call, x: Value, approximate: str) -> Value:
    return x.widened().op("gelu") if approximate == "none" else x.widened().apply("gelu_by_tanh")


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(call: Call, base: Operand, exponent: Operand) -> Value:
    x = call.promoted(base)
    if isinstance(exponent, int | float) and call.dtype.is_floating_point and exponent in (0.5, -0.5, -1, -2):
        positive = x.op("sqrt") if abs(exponent) == 0.5 else x**-exponent
        return positive if exponent > 0 else 1 / positive
    if not call.dtype.is_floating_point and not (isinstance(exponent, int) and 0 <= exponent < 64):
        raise Declined("powers of integers with any exponent")
    y = call.promoted(exponent)
    return x**y if call.dtype.is_floating_point else x.apply("integer_power", y)


def divisor_of(call: Call, divisor: Operand) -> Value:
    """Eager mode raises an error for an integer divisor of 0."""
    is_safe = divisor.is_positive if is_formula(divisor) else not isinstance(divisor, Value) and divisor != 0
    if not call.dtype.is_floating_point and not is_safe:
        raise Declined("an error for a division by zero")
    return call.promoted(divisor)


def truncating_remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """And whether the quotient is negative and not whole."""
    rest = x.apply("truncated_remainder", y)
    return rest, ~rest.equals(0) & ((rest < 0) ^ (y < 0))


@lowers("fmod.Tensor fmod.Scalar")
def fmod(call: Call, x: Operand, y: Operand) -> Value:
    return truncating_remainder(call.promoted(x), divisor_of(call, y))[0]


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(call: Call, x: Operand, y: Operand) -> Value:
    divisor = divisor_of(call, y)
    rest, is_below = truncating_remainder(call.promoted(x), divisor)
    return is_below.where(rest + divisor, rest)


@lowers("div.Tensor_mode div.Scalar_mode floor_divide")
def divide(call: Call, dividend: Operand, divisor: Operand, rounding: str | None = "floor") -> Value:
    x, y = call.promoted(dividend), divisor_of(call, divisor)
    if rounding is None:
        return x / y
    if working_type(call.dtype) != call.dtype:
        raise Declined("a rounded quotient of 16 bits")
    if rounding == "trunc":
        return truncated(x / y)
    rest, is_below = truncating_remainder(x, y)
    if not call.dtype.is_floating_point:
        return x / y - is_below.to(x.dtype)
    floored = ((x - rest) / y - is_below.to(x.dtype)).op("round")
    # A zero takes the sign of the true quotient.
    return y.equals(0).where(x / y, floored.equals(0).where(x / y * 0, floored))


@lowers("_to_copy prims::convert_element_type clone lift_fresh_copy")
def convert(call: Call, x: Value, *options: Any) -> Value:
    return x.to(call.dtype)


@lowers("copy")
def copy(call: Call, destination: Value, source: Value, non_blocking: bool) -> Value:
    return convert(call, source).expand(call.shape)
