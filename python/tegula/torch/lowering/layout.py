"""Ops that rearrange elements, or make them from nothing."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from tegula.torch.builder import Declined, Operand, Value
from tegula.torch.lowering.table import Call, axes_of, lowers
from tegula.torch.sizes import Size, formulas, inverse, is_formula, traced

END = 2**63 - 1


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


@lowers("slice.Tensor", view=True)
def slice_(call: Call, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if not isinstance(step, int):
        raise Declined("a step that varies")
    return x.slice(axis, start or 0, END if end is None else end, step).reshape(call.shape)


@lowers("select.int", view=True)
def select(call: Call, x: Value, axis: int, index: Size) -> Value:
    return x.op("Gather", call.builder.integers([index]).reshape([]), axis=axis)


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes", view=True)
def split(call: Call, x: Value, sizes: Any, axis: int) -> list[Value]:
    shapes = [formulas(part.shape) for part in call.node.meta["val"]]
    ends = accumulate(shape[axis] for shape in shapes)
    return [x.slice(axis, end - shape[axis], end).reshape(shape) for shape, end in zip(shapes, ends, strict=True)]


@lowers("unbind.int", view=True)
def unbind(call: Call, x: Value, axis: int) -> list[Value]:
    return [select(call, x, axis, index) for index in range(len(call.node.meta["val"]))]


@lowers("cat")
def cat(call: Call, parts: Sequence[Value], axis: int) -> Value:
    return call.builder.op("Concat", *(part.to(call.dtype) for part in parts if 0 not in part.shape), axis=axis)


@lowers("slice_scatter")
def slice_scatter(call: Call, x: Value, part: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    if step != 1:
        raise Declined("a step other than 1")
    axis %= x.rank
    before = x.slice(axis, 0, start or 0)
    rest = before.op("Shape", dtype=torch.int64, start=axis, end=axis + 1) + call.builder.extents([part.shape[axis]])
    return before.op("Concat", part.to(x.dtype), x.slice(axis, rest, END), axis=axis).reshape(call.shape)


@lowers("select_scatter")
def select_scatter(call: Call, x: Value, part: Value, axis: int, index: Size) -> Value:
    shape = x.shape
    shape[axis] = 1
    return slice_scatter(call, x, part.reshape(shape), axis, index, None, 1)


@lowers("flip")
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    for axis in axes_of(x, dims) if dims else []:
        x = x.slice(axis, -1, -END, -1)
    return x


@lowers("repeat")
def repeat(call: Call, x: Value, counts: Sequence[Size]) -> Value:
    return x.reshape([1] * (len(counts) - x.rank) + x.shape).op("Tile", call.builder.extents(counts))


def padded(call: Call, x: Value, pads: Sequence[Size], fill: Value | None, mode: str) -> Value:
    axes = call.builder.integers([x.rank - 1 - index for index in range(len(pads) // 2)])
    return x.op("Pad", call.builder.integers([*pads[::2], *pads[1::2]]), fill, axes, mode=mode).reshape(call.shape)


@lowers("constant_pad_nd")
def constant_pad(call: Call, x: Value, pads: Sequence[Size], fill: Operand) -> Value:
    return padded(call, x, pads, call.builder.operand(fill, x.dtype), "constant") if pads else x


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d")
def pad_with_copies(call: Call, x: Value, pads: Sequence[Size]) -> Value:
    if not all(isinstance(each, int) and each >= 0 for each in pads):
        raise Declined("padding that may crop")
    return padded(call, x, pads, None, "reflect" if "reflection" in str(call.node.target) else "edge")


@lowers("tril triu")
def triangle(call: Call, x: Value, diagonal: Size) -> Value:
    upper = int("triu" in str(call.node.target))
    return x.op("Trilu", call.builder.operand(diagonal, torch.int64), upper=upper)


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
