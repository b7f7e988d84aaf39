"""Softmax and the norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tegula.torch.builder import Declined, Value
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import Size, is_formula, is_on_gpu, traced


def along(function: str, x: Value, axis: int) -> Value:
    return x.apply(function, [axis] if x.rank else [])


@lowers("_softmax")
def softmax(call: Call, x: Value, axis: int, half_to_float: bool) -> Value:
    return along("softmax", x, axis)


@lowers("_log_softmax")
def log_softmax(call: Call, x: Value, axis: int, half_to_float: bool) -> Value:
    return along("log_softmax", x, axis)


@lowers("_safe_softmax")
def safe_softmax(call: Call, x: Value, axis: int, dtype: Any) -> Value:
    x = x.to(call.dtype)
    is_hidden = x.widened().reduce("max", [axis] if x.rank else []).equals(-math.inf)
    return is_hidden.where(0, along("softmax", x, axis))


def standardised(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """And the mean, and the inverse of the deviation."""
    if is_formula(epsilon):
        raise Declined("an epsilon that varies")
    values, mean, deviation = x.builder.call("standardise", x, axes, float(epsilon))
    return [values, mean, 1 / deviation]


def inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / (variance + epsilon).op("sqrt")


def affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x * weight if weight else x
    return x + bias if bias else x


def per_channel(x: Value, *vectors: Value | None) -> list[Any]:
    return [each and each.widened().reshape([x.shape[1]] + [1] * (x.rank - 2)) for each in vectors]


@lowers("native_layer_norm")
def layer_norm(
    call: Call, x: Value, shape: Sequence[Size], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    y, mean, scale = standardised(x, range(x.rank - len(shape), x.rank), epsilon)
    return [affine(y, weight, bias), mean, scale]


@lowers("native_group_norm")
def group_norm(call: Call, x: Value, weight: Value | None, bias: Value | None, *sizes_and_epsilon: Any) -> list[Value]:
    images, channels, _, groups, epsilon = sizes_and_epsilon
    # The axes of the image stay apart, so that it may lie in memory in any order.
    grouped = x.widened().reshape([images, groups, channels // groups, *x.shape[2:]])
    y, mean, scale = standardised(grouped, range(2, x.rank + 1), epsilon)
    y = affine(y.reshape(x.shape), *per_channel(x, weight, bias))
    return [y, mean.reshape([images, groups]), scale.reshape([images, groups])]


@lowers("_native_batch_norm_legit_no_training")
def frozen_batch_norm(call: Call, x: Value, *vectors_and_numbers: Any) -> list[Value]:
    *vectors, _, epsilon = vectors_and_numbers
    weight, bias, mean, variance = per_channel(x, *vectors)
    scale = affine(inverse_deviation(variance, epsilon), weight, None)
    return [x.widened() * scale + affine(-(mean * scale), None, bias)]


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the variance."""
    mean = x.reduce("mean", axes)
    return mean, ((x - mean) * (x - mean)).reduce("mean", axes)


def moments_by_parts(call: Call, x: Value) -> tuple[Value, Value] | None:
    """Those of each channel, for a GPU to read a large tensor just once.

    A part of it that fits in registers gets its own two moments. To join those takes a difference of nearly equal
    numbers, and so doubles.
    """
    example = traced(call.node.args[0])
    if not is_on_gpu(example) or any(map(is_formula, x.shape)) or x.rank < 3:
        return None
    images, channels, pixels = *x.shape[:2], math.prod(x.shape[2:])
    if call.symbols.order(example)[-1] == 1:
        rows = next((each for each in range(128, 31, -1) if images * pixels % each == 0), None)
        parts = (
            x.permute([0, *range(2, x.rank), 1]).reshape([images * pixels // rows, rows, channels]) if rows else None
        )
        axis = 1
    else:
        parts, axis = x.reshape([images, channels, pixels]) if pixels >= 32 else None, 2
    if parts is None:
        return None
    means, variances = (each.to(torch.float64) for each in moments(parts, [axis]))
    mean = means.reduce("mean", [0])
    variance = ((variances + means * means).reduce("mean", [0]) - mean * mean).maximum(0)
    shape = [1, channels] + [1] * (x.rank - 2)
    return mean.to(x.dtype).reshape(shape), variance.to(x.dtype).reshape(shape)


@lowers("_native_batch_norm_legit_functional")
def batch_norm(call: Call, x: Value, *vectors_and_numbers: Any) -> list[Value]:
    *vectors, is_training, momentum, epsilon = vectors_and_numbers
    if not is_training:
        return frozen_batch_norm(call, x, *vectors, momentum, epsilon)
    weight, bias, *running = per_channel(x, *vectors)
    wide, axes = x.widened(), [0, *range(2, x.rank)]
    # The running statistics need the variance itself.
    mean, variance = moments_by_parts(call, wide) or moments(wide, axes)
    scale = inverse_deviation(variance, epsilon)
    count = call.builder.operand(math.prod(x.shape[axis] for axis in axes), wide.dtype)
    latest = (mean, variance * (count / (count - 1)))
    updated = (new * momentum + old * (1 - momentum) for old, new in zip(running, latest, strict=True) if old)
    y = affine((wide - mean) * affine(scale, weight, None), None, bias)
    return [y, *(each.reshape([x.shape[1]]) for each in (mean, scale, *updated))]


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(call: Call, x: Value, weight: Any, bias: Any, *numbers: Any) -> list[Value]:
    return batch_norm(call, x, weight, bias, None, None, *numbers)
