"""Convolutions and pools, and their gradients."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tegula.torch.builder import Declined, Value
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import Size, is_formula

Window: TypeAlias = tuple[str, dict[str, Any]]  # an op's kind and attributes


def listed(numbers: Sequence[Size], axes: int) -> list[int]:
    if any(map(is_formula, numbers)):
        raise Declined("a window that varies")
    return list(numbers) * (axes // len(numbers))


def convolution_window(x: Value, *settings: Any) -> Window:
    strides, pads, dilations, is_transposed, extra, groups = settings
    if not x.dtype.is_floating_point:
        raise Declined("convolutions of integers")
    axes = x.rank - 2
    attributes = {
        "strides": listed(strides, axes),
        "pads": listed(pads, axes) * 2,
        "dilations": listed(dilations, axes),
        "group": listed([groups], 1)[0],
    }
    return (
        ("ConvTranspose", attributes | {"output_padding": listed(extra, axes)})
        if is_transposed
        else ("Conv", attributes)
    )


@lowers("convolution")
def convolution(call: Call, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    kind, attributes = convolution_window(x, *settings)
    y = x.op(kind, weight, **attributes).widened()
    return y + bias.reshape(bias.shape + [1] * (x.rank - 2)) if bias else y


@lowers("convolution_backward")
def convolution_backward(call: Call, gradient: Value, x: Value, weight: Value, *settings: Any) -> list[Value]:
    kind, attributes = convolution_window(x, *settings[1:-1])
    gradients = call.builder.ops(f"tegula.{kind}Backward", [gradient, x, weight], [x.dtype] * 2, **attributes)
    return [*gradients, gradient.widened().reduce("Sum", [0, *range(2, x.rank)], keep=False)]


def pool_attributes(axes: int, sizes: Any, strides: Any, pads: Any, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": listed(sizes, axes),
        "strides": listed(strides or sizes, axes),
        "pads": listed(pads, axes) * 2,
        "ceil_mode": int(ceil_mode),
    }


def max_window(axes: int, sizes: Any, strides: Any, pads: Any, dilations: Any, ceil_mode: bool) -> Window:
    return "MaxPool", pool_attributes(axes, sizes, strides, pads, ceil_mode) | {"dilations": listed(dilations, axes)}


def average_window(axes: int, *settings: Any) -> Window:
    *placement, counts_pads, divisor = settings
    if divisor is not None:
        raise Declined("a divisor for an average")
    return "AveragePool", pool_attributes(axes, *placement) | {"count_include_pad": int(counts_pads)}


def adaptive_window(x: Value, result: Sequence[Size]) -> Window:
    extents = listed(x.shape[-len(result) :], len(result))
    if any(extent % count for extent, count in zip(extents, listed(result, len(result)), strict=True)):
        raise Declined("windows of unequal sizes")
    sizes = [extent // count for extent, count in zip(extents, result, strict=True)]
    return "AveragePool", pool_attributes(len(result), sizes, sizes, [0], False)


def pooled(call: Call, window: Window, *operands: Value) -> Value:
    """With a gradient before the image, it is the image's gradient."""
    kind, attributes = window
    if not call.dtype.is_floating_point:
        raise Declined("pools of integers")
    has_batch = operands[0].rank == len(attributes["kernel_shape"]) + 2
    batched = [each if has_batch else each.reshape([1, *each.shape]) for each in operands]
    y = call.builder.op(kind if len(operands) == 1 else f"tegula.{kind}Backward", *batched, **attributes)
    return y if has_batch else y.reshape(call.shape)


def spatial_axes(call: Call) -> int:
    return 3 if "3d" in str(call.node.target) else 2


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Value, *settings: Any) -> list[Value]:
    return [pooled(call, max_window(spatial_axes(call), *settings), x)]


@lowers("tegula::max_pool2d_backward")
def max_pool_backward(call: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    return pooled(call, max_window(2, *settings), gradient, x)


@lowers("avg_pool2d avg_pool3d")
def average_pool(call: Call, x: Value, *settings: Any) -> Value:
    return pooled(call, average_window(spatial_axes(call), *settings), x)


@lowers("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(call: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    return pooled(call, average_window(spatial_axes(call), *settings), gradient, x)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_pool(call: Call, x: Value, result: Sequence[Size]) -> Value:
    return pooled(call, adaptive_window(x, result), x)


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_pool_backward(call: Call, gradient: Value, x: Value) -> Value:
    return pooled(call, adaptive_window(x, gradient.shape[-spatial_axes(call) :]), gradient, x)
