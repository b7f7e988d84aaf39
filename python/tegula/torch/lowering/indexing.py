"""Ops that read or write where indices say."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tegula.torch.builder import Declined, Operand, Value
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import Size, inverse

MEAN = 1  # of ATen's reductions of a loss

# Roughly, in elements that a copy would move meanwhile. A scatter has a task for each index of the outer axes.
SCATTERED_ROW_COST = 32
SCATTER_TASK_COST = 256
LAUNCH_COST = 1 << 14


def strict(indices: Value, extent: Size) -> Value:
    """A negative index must be a fault, and not count from the end."""
    wide = indices.to(torch.int64)
    return (wide < 0).where(extent, wide)


def accumulation(call: Call) -> str:
    """Bools are computed as bytes, whose sum would wrap around."""
    return "max" if call.dtype == torch.bool else "sum"


def at_least_one_axis(*operands: Value) -> list[Value]:
    return [each if each.rank else each.reshape([1]) for each in operands]


def points_along(x: Value, indices: Value, axis: int) -> list[Value]:
    points: list[Value] = x.builder.call("points_along", x, strict(indices, x.shape[axis]), axis)
    return points


@lowers("embedding")
def embedding(call: Call, table: Value, indices: Value, *options: Any) -> Value:
    return table.gather(strict(indices, table.shape[0]), 0)


@lowers("embedding_dense_backward")
def embedding_backward(call: Call, gradient: Value, indices: Value, rows: Size, padding: Size, scales: bool) -> Value:
    if scales:
        raise Declined("gradients that are scaled by frequency")
    counted = indices.equals(padding).reshape([*indices.shape, 1]).where(0, gradient.widened())
    table = call.builder.operand(0, counted.dtype).expand(call.shape)
    return call.builder.gradients(lambda each: each.gather(indices, 0), counted, table)[0]


@lowers("index_select")
def index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    x, indices = at_least_one_axis(x, indices)
    return x.gather(strict(indices, x.shape[axis]), axis).reshape(call.shape)


@lowers("gather")
def gather(call: Call, x: Value, axis: int, indices: Value, sparse: bool) -> Value:
    x, indices = at_least_one_axis(x, indices)
    return x.apply("gather_points", points_along(x, indices, axis), 0).reshape(call.shape)


@lowers("scatter.src scatter.value scatter_add")
def scatter(call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    reduction = accumulation(call) if "add" in str(call.node.target) else None
    x, indices = at_least_one_axis(x.widened() if reduction else x, indices)
    updates = call.builder.operand(source, x.dtype)
    for each in range(updates.rank):
        updates = updates.slice(each, 0, indices.shape[each])
    points = points_along(x, indices, axis)
    return x.apply("scatter_points", points, updates.expand(indices.shape), reduction, 0).reshape(call.shape)


class Indexed:
    """x[indices]. The indexed axes are brought together: in their place if they are neighbours, and else first."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise Declined("indexing by a mask")
        self.coordinates = [index.to(torch.int64) for index in given.values()]
        self.axes, self._others = list(given), [axis for axis in range(x.rank) if axis not in given]
        self.first = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        self.points = [1] * max(index.rank for index in given.values())
        for index in given.values():
            for place, extent in enumerate(index.shape, len(self.points) - index.rank):
                self.points[place] = self.points[place] if extent == 1 else extent
        others = [x.shape[axis] for axis in self._others]
        self.before, self.after = others[: self.first], others[self.first :]

    def order(self, first: int) -> list[int]:
        """Of the axes of x, with the indexed ones from this place on."""
        return self._others[:first] + self.axes + self._others[first:]


@lowers("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = Indexed(x, indices)
    return x.permute(indexed.order(indexed.first)).apply("gather_points", indexed.coordinates, indexed.first)


def suits_scatter(call: Call, *extents: Sequence[Size]) -> bool:
    """Whether a scatter along a middle axis takes no longer than a copy of the whole tensor.

    The extents are those before that axis, along it, of the indices, and after it.
    """
    outer, length, count, inner = (math.prod(call.symbols.example(each)) for each in extents)
    cost = outer * max(count * max(inner, SCATTERED_ROW_COST), SCATTER_TASK_COST)
    return cost <= max(outer * length * inner, LAUNCH_COST)


@lowers("index_put _unsafe_index_put")
def index_put(call: Call, x: Value, indices: Sequence[Any], values: Value, accumulates: bool) -> Value:
    # Without a cast, the scatter is of the tensor itself, and so can update it in place.
    values, mask = values.to(x.dtype), indices[0]
    x, values = (x.widened(), values.widened()) if accumulates else (x, values)
    if len(indices) == 1 and mask.dtype == torch.bool and values.rank == 0:
        chosen: Value = mask.reshape(mask.shape + [1] * (x.rank - mask.rank))
        return chosen.where(x + values if accumulates else values, x)
    indexed = Indexed(x, indices)
    first, shape = indexed.first, [*indexed.before, *indexed.points, *indexed.after]
    updates = values.reshape(values.shape[max(values.rank - len(shape), 0) :]).expand(shape)
    if not suits_scatter(call, indexed.before, [x.shape[axis] for axis in indexed.axes], indexed.points, indexed.after):
        # With the indexed axes first, each index moves one long row.
        end = first + len(indexed.points)
        first, updates = 0, updates.permute([*range(first, end), *range(first), *range(end, len(shape))])
    order, reduction = indexed.order(first), accumulation(call) if accumulates else None
    return (
        x.permute(order).apply("scatter_points", indexed.coordinates, updates, reduction, first).permute(inverse(order))
    )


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
    is_label = call.builder.iota(x.shape[axis]).reshape(classes).equals(labels.equals(ignored).where(-1, labels))
    return is_label.where(share * weights.reshape(classes) if weights else share, 0)
