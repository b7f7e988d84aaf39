"""Ops that read or write where indices say."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tegula.torch.builder import Declined, Operand, Value
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import Size, inverse

MEAN = 1  # of ATen's reductions of a loss


def strict(indices: Value, extent: Size) -> Value:
    """A negative index must be a fault, and not count from the end."""
    wide = indices.to(torch.int64)
    return (wide < 0).where(extent, wide)


def accumulation(call: Call) -> str:
    """Bools are computed as bytes, whose sum would wrap around."""
    return "max" if call.dtype == torch.bool else "add"


def at_least_one_axis(*operands: Value) -> list[Value]:
    return [each if each.rank else each.reshape([1]) for each in operands]


@lowers("embedding")
def embedding(call: Call, table: Value, indices: Value, *options: Any) -> Value:
    return table.op("Gather", strict(indices, table.shape[0]))


@lowers("embedding_dense_backward")
def embedding_backward(call: Call, gradient: Value, indices: Value, rows: Size, padding: Size, scales: bool) -> Value:
    if scales:
        raise Declined("gradients that are scaled by frequency")
    counted = indices.equals(padding).reshape([*indices.shape, 1]).where(0, gradient.widened())
    table = call.builder.operand(0, counted.dtype).expand(call.shape)
    return counted.op("tegula.GatherBackward", table, indices)


@lowers("index_select")
def index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    x, indices = at_least_one_axis(x, indices)
    return x.op("Gather", strict(indices, x.shape[axis]), axis=axis).reshape(call.shape)


@lowers("gather")
def gather(call: Call, x: Value, axis: int, indices: Value, sparse: bool) -> Value:
    x, indices = at_least_one_axis(x, indices)
    return x.op("GatherElements", strict(indices, x.shape[axis]), axis=axis).reshape(call.shape)


@lowers("scatter.src scatter.value scatter_add")
def scatter(call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    x, indices = at_least_one_axis(x.widened(), indices)
    updates = call.builder.operand(source, x.dtype)
    for each in range(updates.rank):
        updates = updates.slice(each, 0, indices.shape[each])
    reduction = accumulation(call) if "add" in str(call.node.target) else "none"
    operands = strict(indices, x.shape[axis]), updates.expand(indices.shape)
    return x.op("ScatterElements", *operands, axis=axis, reduction=reduction).reshape(call.shape)


class Indexed:
    """x[indices], where the indexed axes are merged into one: in their place if they are neighbours, and else first."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise Declined("indexing by a mask")
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        self.axis = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self.order = others[: self.axis] + axes + others[self.axis :]
        self.points = [1] * max(index.rank for index in given.values())
        for index in given.values():
            for place, extent in enumerate(index.shape, len(self.points) - index.rank):
                self.points[place] = self.points[place] if extent == 1 else extent
        self.before, self.after = (
            [x.shape[axis] for axis in part] for part in (others[: self.axis], others[self.axis :])
        )
        count = math.prod(x.shape[axis] for axis in axes)
        self.rows = x.permute(self.order).reshape([*self.before, count, *self.after])
        self.offsets = given[axes[0]].to(torch.int64)
        if len(axes) > 1:
            offsets, inside = x.builder.operand(0, torch.int64), x.builder.operand(True, torch.bool)
            for axis, index in given.items():
                wide, extent = index.to(torch.int64), x.shape[axis]
                at = (wide < 0).where(wide + extent, wide)
                offsets, inside = offsets * extent + at, inside & (at >= 0) & (at < extent)
            self.offsets = inside.where(offsets, count)


@lowers("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = Indexed(x, indices)
    return indexed.rows.op("Gather", indexed.offsets, axis=indexed.axis)


@lowers("index_put _unsafe_index_put")
def index_put(call: Call, x: Value, indices: Sequence[Any], values: Value, accumulates: bool) -> Value:
    x, values, mask = x.widened(), values.to(x.dtype).widened(), indices[0]
    if len(indices) == 1 and mask.dtype == torch.bool and values.rank == 0:
        chosen: Value = mask.reshape(mask.shape + [1] * (x.rank - mask.rank))
        return chosen.where(x + values if accumulates else values, x)
    indexed = Indexed(x, indices)
    count, shape = math.prod(indexed.points), [*indexed.before, *indexed.points, *indexed.after]
    updates = values.reshape(values.shape[max(values.rank - len(shape), 0) :]).expand(shape)
    order = [indexed.axis, *(axis for axis in range(indexed.rows.rank) if axis != indexed.axis)]
    updates = updates.reshape([*indexed.before, count, *indexed.after]).permute(order)
    offsets = indexed.offsets.reshape([count, 1])
    reduction = accumulation(call) if accumulates else "none"
    rows = indexed.rows.permute(order).op("ScatterND", offsets, updates, reduction=reduction)
    return rows.permute(inverse(order)).reshape(x.permute(indexed.order).shape).permute(inverse(indexed.order))


@lowers("index_add index_copy")
def index_add_or_copy(call: Call, x: Value, axis: int, indices: Value, source: Value, alpha: Operand = None) -> Value:
    x, indices, source = at_least_one_axis(x, indices, source)
    places = strict(indices, x.shape[axis]).reshape(indices.shape)
    updates = source if alpha is None else (source.widened() * alpha).reshape(source.shape)
    return index_put(call, x, [*[None] * (axis % x.rank), places], updates, alpha is not None).reshape(call.shape)


@lowers("nll_loss_backward nll_loss2d_backward")
def likelihood_loss_backward(call: Call, gradient: Value, x: Value, labels: Value, *settings: Any) -> Value:
    """With no scatter, so that it joins the softmax's gradient."""
    weights, reduction, ignored, total = settings
    axis = min(x.rank - 1, 1)
    samples, classes = [*x.shape[:axis], 1, *x.shape[axis + 1 :]], x.shape[axis : axis + 1] + [1] * (x.rank - axis - 1)
    share = -gradient.widened().reshape(samples if gradient.rank else [])
    share = share / total if reduction == MEAN else share
    labels = labels.to(torch.int64).reshape(samples)
    is_label = call.builder.iota(x.shape[axis]).reshape(classes).equals(labels) & ~labels.equals(ignored)
    return is_label.where(share * weights.reshape(classes) if weights else share, 0)
