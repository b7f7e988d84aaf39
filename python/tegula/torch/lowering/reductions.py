"""Reductions and scans."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from tegula.torch.builder import Declined, Operand, Value
from tegula.torch.lowering.table import Call, axes_of, lowers

Dims: TypeAlias = int | Sequence[int] | None


def reduce(kind: str, call: Call, x: Value, dims: Dims = None, keep: bool = False, dtype: Any = None) -> Value:
    # Bools are computed as bytes, whose sum would wrap around.
    kind = "max" if kind == "sum" and call.dtype == torch.bool else kind
    return x.to(call.dtype).widened().reduce(kind, axes_of(x, dims), keep)


def reduce_all(kind: str, call: Call, x: Value, dtype: Any = None) -> Value:
    return reduce(kind, call, x)


for kind, along_axes, whole in [
    ("sum", "sum.dim_IntList prims::sum", "sum"),
    ("mean", "mean.dim", "mean"),
    ("product", "prod.dim_int", "prod"),
    ("max", "amax", "max"),
    ("min", "amin", "min"),
]:
    lowers(along_axes)(partial(reduce, kind))
    lowers(whole)(partial(reduce_all, kind))


@lowers("any any.dim any.dims all all.dim all.dims")
def any_or_all(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    kind = "max" if "any" in str(call.node.target) else "min"
    return x.to(torch.bool).widened().reduce(kind, [] if dims == [] else axes_of(x, dims), keep)


def position(kind: str, call: Call, x: Value, axis: int | None, keep: bool) -> Value:
    rows = (x.reshape([math.prod(x.shape)]) if axis is None or x.rank == 0 else x).widened()
    ranked = rows if kind == "max" else rows.apply("in_reverse_order")
    return ranked.reduce("argmax", [axis or 0]).reshape(call.shape)


def extreme(kind: str, call: Call, x: Value, axis: int, keep: bool) -> list[Value]:
    return [reduce(kind, call, x, axis, keep), position(kind, call, x, axis, keep)]


for kind in ("max", "min"):
    lowers(f"arg{kind}")(partial(position, kind))
    lowers(f"{kind}.dim")(partial(extreme, kind))


@lowers("var_mean.correction")
def var_mean(call: Call, x: Value, dims: Dims, correction: Operand, keep: bool) -> list[Value]:
    axes, wide = axes_of(x, dims), x.widened()
    mean = wide.reduce("mean", axes)
    count = call.builder.operand(math.prod(x.shape[axis] for axis in axes), wide.dtype)
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    return [(((wide - mean) ** 2).reduce("sum", axes) / freedom).reshape(call.shape), mean.reshape(call.shape)]


@lowers("var.correction")
def var(call: Call, *arguments: Any) -> Value:
    return var_mean(call, *arguments)[0]


@lowers("linalg_vector_norm")
def norm(call: Call, x: Value, order: float, dims: Dims, keep: bool, dtype: Any) -> Value:
    if order not in (1, 2, math.inf):
        raise Declined(f"a norm of order {order}")
    sizes, axes = x.to(call.dtype).widened().op("abs"), axes_of(x, dims)
    if order == 2 and axes:
        return (sizes * sizes).reduce("sum", axes, keep).op("sqrt")
    return sizes.reduce("sum" if order == 1 else "max", axes, keep)


@lowers("cumsum")
def cumsum(call: Call, x: Value, axis: int, dtype: Any) -> Value:
    if x.rank == 0:
        return x
    return x.to(call.dtype).widened().apply("scan", axis)
