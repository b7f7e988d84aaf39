"""Convolutions and pools, and their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from tegula.torch.builder import Declined, Value
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import Size, is_formula

Pool: TypeAlias = Callable[[Value, Sequence[Size]], Value]  # of a batch of images, given the result's shape


def listed(numbers: Sequence[Size], axes: int) -> list[int]:
    if any(map(is_formula, numbers)):
        raise Declined("a window that varies")
    return list(numbers) * (axes // len(numbers))


@dataclass(frozen=True)
class Window:
    """Each list has a number for each of the spatial axes, or one for them all."""

    axes: int
    sizes: Sequence[Size]
    strides: Sequence[Size]
    pads: Sequence[Size] = (0,)
    dilations: Sequence[Size] = (1,)

    def over(self, x: Value, result: Sequence[Size]) -> list[tuple[Any, ...]]:
        """As the IR's WindowAxis. The result's shape already tells how the windows end."""
        numbers = (listed(each, self.axes) for each in (self.sizes, self.strides, self.dilations, self.pads))
        return list(zip(*numbers, x.builder.extents(result[-self.axes :]), strict=True))


def convolved(x: Value, weight: Value, result: Sequence[Size], settings: Sequence[Any]) -> Value:
    strides, pads, dilations, is_transposed, _, groups = settings
    if not x.dtype.is_floating_point:
        raise Declined("convolutions of integers")
    if any(map(is_formula, weight.shape)):
        raise Declined("convolutions with weights whose shape varies")
    window = Window(x.rank - 2, weight.shape[2:], strides, pads, dilations).over(x, result)
    return x.apply("convolve_transposed" if is_transposed else "convolve", weight, listed([groups], 1)[0], window)


@lowers("convolution")
def convolution(call: Call, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    y = convolved(x, weight, call.shape, settings).widened()
    return y + bias.reshape(bias.shape + [1] * (x.rank - 2)) if bias else y


@lowers("convolution_backward")
def convolution_backward(call: Call, gradient: Value, x: Value, weight: Value, *settings: Any) -> list[Value]:
    forward = partial(convolved, result=gradient.shape, settings=settings[1:-1])
    of_bias = gradient.widened().reduce("sum", [0, *range(2, x.rank)], keep=False)
    return [*call.builder.gradients(forward, gradient, x, weight), of_bias]


def maxima(
    axes: int, sizes: Any, strides: Any, pads: Any, dilations: Any, ceil_mode: bool, *, reduction: str = "max"
) -> Pool:
    window = Window(axes, sizes, strides or sizes, pads, dilations)
    return lambda x, result: x.apply("pool", reduction, window.over(x, result))


def averages(axes: int, sizes: Any, strides: Any, pads: Any, ceil_mode: bool, counts_pads: bool, divisor: Any) -> Pool:
    if divisor is not None:
        raise Declined("a divisor for an average")

    def pool(x: Value, result: Sequence[Size]) -> Value:
        extents = zip(x.builder.extents(x.shape[2:]), listed(pads, axes), strict=True)
        padded = [extent + x.builder.dim(2 * pad) for extent, pad in extents] if counts_pads else None
        return x.apply("average_pool", Window(axes, sizes, strides or sizes, pads).over(x, result), padded)

    return pool


def adaptive_averages(x: Value, result: Sequence[Size]) -> Pool:
    axes = len(result)
    pairs = list(zip(listed(x.shape[-axes:], axes), listed(result, axes), strict=True))
    if any(extent % count for extent, count in pairs):
        raise Declined("windows of unequal sizes")
    sizes = [extent // count for extent, count in pairs]
    return averages(axes, sizes, sizes, [0], ceil_mode=False, counts_pads=False, divisor=None)


def spatial_axes(call: Call) -> int:
    return 3 if "3d" in str(call.node.target) else 2


def pooled(call: Call, pool: Pool, x: Value, gradient: Value | None = None) -> Value:
    """Given the result's gradient, it is the image's gradient."""
    if not x.dtype.is_floating_point:
        raise Declined("pools of integers")
    batch = [1] * (spatial_axes(call) + 2 - x.rank)
    images = x.reshape(batch + x.shape)
    if gradient is None:
        return pool(images, call.shape).reshape(call.shape)
    result = batch + gradient.shape
    (found,) = call.builder.gradients(lambda each: pool(each, result), gradient.reshape(result), images)
    return found.reshape(call.shape)


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Value, *settings: Any) -> list[Value]:
    return [pooled(call, maxima(spatial_axes(call), *settings), x)]


@lowers("tegula::max_pool2d_backward")
def max_pool_backward(
    call: Call, gradient: Value, taps: Value, shape: Any, sizes: Any, strides: Any, *rest: Any
) -> Value:
    batch, window = [1] * (4 - taps.rank), Window(2, sizes, strides or sizes, *rest[:2]).over(taps, taps.shape)
    gradient, taps = (each.reshape(batch + each.shape) for each in (gradient, taps))
    return gradient.apply("unpool", taps, window, call.builder.extents(batch + call.shape)).reshape(call.shape)


@lowers("tegula::max_pool2d")
def max_pool_with_taps(call: Call, x: Value, *settings: Any) -> list[Value]:
    return [pooled(call, maxima(2, *settings, reduction=each), x) for each in ("max", "argmax")]


@lowers("avg_pool2d avg_pool3d")
def average_pool(call: Call, x: Value, *settings: Any) -> Value:
    return pooled(call, averages(spatial_axes(call), *settings), x)


@lowers("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(call: Call, gradient: Value, x: Value, *settings: Any) -> Value:
    return pooled(call, averages(spatial_axes(call), *settings), x, gradient)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_pool(call: Call, x: Value, result: Sequence[Size]) -> Value:
    return pooled(call, adaptive_averages(x, result), x)


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_pool_backward(call: Call, gradient: Value, x: Value) -> Value:
    return pooled(call, adaptive_averages(x, gradient.shape[-spatial_axes(call) :]), x, gradient)
