"""Ops that rearrange elements, or make them from nothing."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from tegula import _core
from tegula.torch.builder import Declined, Operand, Value
from tegula.torch.lowering.indexing import suits_scatter
from tegula.torch.lowering.table import Call, axes_of, lowers
from tegula.torch.sizes import Size, formula, formulas, inverse, is_formula, traced


@lowers("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims alias detach", view=True)
def reshape(call: Call, x: Value, *how: Any) -> Value:
    return x.reshape(call.shape)


@lowers("expand", view=True)
def expand(call: Call, x: Value, *how: Any) -> Value:
    return x.expand(call.shape)


@lowers("prims::broadcast_in_dim", view=True)
def broadcast_in_dim(call: Call, x: Value, shape: Sequence[Size], axes: list[int]) -> Value:
    spread = [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(shape))]
    return x.reshape(spread).expand(call.shape)


@lowers("permute", view=True)
def permute(call: Call, x: Value, order: Sequence[int]) -> Value:
    return x.permute([axis % x.rank for axis in order])


@lowers("transpose.int t", view=True)
def transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


def in_memory(call: Call, x: Value, source: torch.Tensor, target: torch.Tensor) -> Value:
    """`x`, which lies as `source` does, read as `target`. Both must cover the same memory exactly once."""
    counts, offsets = zip(*(formulas([each.numel(), each.storage_offset()]) for each in (source, target)), strict=True)
    if counts[0] != counts[1] or offsets[0] != offsets[1] or not all(map(call.symbols.is_dense, (source, target))):
        raise Declined("strides that skip or repeat elements")
    shape, order = formulas(target.shape), call.symbols.order(target)
    return x.permute(call.symbols.order(source)).reshape([shape[axis] for axis in order]).permute(inverse(order))


@lowers("as_strided", view=True)
def as_strided(call: Call, x: Value, *layout: Any) -> Value:
    return in_memory(call, x, traced(call.node.args[0]), call.result)


@lowers("as_strided_scatter")
def as_strided_scatter(call: Call, x: Value, part: Value, shape: Any, strides: Any, offset: Size) -> Value:
    if offset or any(map(is_formula, [*shape, *strides])):
        raise Declined("strides that vary, or an offset")
    return in_memory(call, part, torch.empty_strided(shape, strides, device="meta"), traced(call.node.args[0]))


def start_of_slice(x: Value, axis: int, start: Size | None) -> _core.Dim:
    extent = x.builder.extent(x.shape[axis])
    first = x.builder.call("clamped_bound", start or 0, extent, 0, extent)
    return first if isinstance(first, _core.Dim) else _core.Dim(first)


@lowers("slice.Tensor", view=True)
def slice_(call: Call, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if not isinstance(step, int):
        raise Declined("a step that varies")
    return x.slice(axis, start_of_slice(x, axis, start), call.shape[axis], step)


@lowers("select.int", view=True)
def select(call: Call, x: Value, axis: int, index: Size) -> Value:
    return x.gather(call.builder.index(index), axis)


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes", view=True)
def split(call: Call, x: Value, sizes: Any, axis: int) -> list[Value]:
    counts = [formula(part.shape[axis]) for part in call.node.meta["val"]]
    starts = accumulate(call.builder.extents(counts[:-1]), initial=_core.Dim(0))
    return [x.slice(axis, start, count) for start, count in zip(starts, counts, strict=True)]


@lowers("unbind.int", view=True)
def unbind(call: Call, x: Value, axis: int) -> list[Value]:
    return [select(call, x, axis, index) for index in range(len(call.node.meta["val"]))]


@lowers("cat")
def cat(call: Call, parts: Sequence[Value], axis: int) -> Value:
    return call.builder.apply("concatenate", [part.to(call.dtype) for part in parts if 0 not in part.shape], axis)


@lowers("slice_scatter")
def slice_scatter(call: Call, x: Value, part: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if step != 1:
        raise Declined("a step other than 1")
    axis %= x.rank
    builder, part, count = call.builder, part.to(x.dtype), part.shape[axis]
    if count == x.shape[axis]:
        return part
    first = start_of_slice(x, axis, start)
    # Only a scatter can update an input in place. A concatenation lets whatever makes the parts write them.
    base = call.node.args[0]
    is_plain_input = base.op == "placeholder" and call.symbols.order(traced(base)) == tuple(range(x.rank))
    if is_plain_input and suits_scatter(call, x.shape[:axis], [x.shape[axis]], [count], x.shape[axis + 1 :]):
        return x.apply("scatter_points", [builder.iota(count) + builder.index(first)], part, None, axis)
    after = first + builder.extent(count)
    rest = x.apply("slice", axis, after, builder.extent(x.shape[axis]) - after, 1)
    return builder.apply("concatenate", [x.apply("slice", axis, 0, first, 1), part, rest], axis)


@lowers("select_scatter")
def select_scatter(call: Call, x: Value, part: Value, axis: int, index: Size) -> Value:
    shape = x.shape
    shape[axis] = 1
    return slice_scatter(call, x, part.reshape(shape), axis, index, None, 1)


@lowers("flip")
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    for axis in axes_of(x, dims) if dims else []:
        x = x.slice(axis, call.builder.extent(x.shape[axis]) - _core.Dim(1), x.shape[axis], -1)
    return x


@lowers("repeat")
def repeat(call: Call, x: Value, counts: Sequence[Size]) -> Value:
    return x.reshape([1] * (len(counts) - x.rank) + x.shape).apply("tiled", call.builder.extents(counts))


@lowers("constant_pad_nd")
def constant_pad(call: Call, x: Value, pads: Sequence[Size], fill: Operand) -> Value:
    before, after = ([0] * (x.rank - len(pads) // 2) + list(reversed(pads[side::2])) for side in (0, 1))
    return x.apply("pad", before, after, call.builder.operand(fill, x.dtype)).reshape(call.shape)


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d")
def pad_with_copies(call: Call, x: Value, pads: Sequence[Size]) -> Value:
    if not all(isinstance(each, int) and each >= 0 for each in pads):
        raise Declined("padding that may crop")
    mode = "reflect" if "reflection" in str(call.node.target) else "edge"
    for back, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), 1):
        x = x.apply("pad_with_copies", -back, before, after, mode)
    return x


@lowers("tril triu")
def triangle(call: Call, x: Value, diagonal: Size) -> Value:
    return x.apply("triangle", call.builder.operand(diagonal, torch.int64), "triu" in str(call.node.target))


def filled(call: Call, number: Operand) -> Value:
    return call.builder.operand(number, call.dtype).expand(call.shape)


@lowers("full full_like fill.Scalar")
def full(call: Call, like: Any, number: Operand, *options: Any) -> Value:
    return filled(call, number)


@lowers("scalar_tensor")
def scalar_tensor(call: Call, number: Operand, *options: Any) -> Value:
    return filled(call, number)


@lowers("empty.memory_format empty_strided empty_permuted", view=True)
def empty(call: Call, *options: Any) -> Value:
    return filled(call, 0)


@lowers("arange.start_step")
def arange(call: Call, start: Operand, end: Operand, step: Operand, *options: Any) -> Value:
    positions = call.builder.iota(call.shape[0]).to(torch.float64 if call.dtype.is_floating_point else torch.int64)
    numbers: Value = positions * step + start
    return numbers


@lowers("arange.start")
def arange_from(call: Call, start: Operand, end: Operand, *options: Any) -> Value:
    return arange(call, start, end, 1)


@lowers("arange")
def arange_to(call: Call, *options: Any) -> Value:
    return call.builder.iota(call.shape[0])


@lowers("prims::iota")
def iota(call: Call, length: Size, start: Size, step: Size, *options: Any) -> Value:
    return arange(call, start, None, step)
