"""Matrix products and attention."""

import math
from functools import reduce
from typing import Any

import torch

from tegula.torch.builder import Declined, Operand, Value, working_type
from tegula.torch.lowering.table import Call, lowers, overloads
from tegula.torch.sizes import Size, formulas, is_formula, traced


def batch_axes(call: Call) -> list[Size]:
    """Those that torch.matmul has merged for a bmm. Keeping them apart spares a copy of each operand."""
    for operand in call.node.all_input_nodes if call.result.ndim == 3 else []:
        if str(operand.target) in overloads("view _unsafe_view"):
            merged, apart = (formulas(traced(each).shape) for each in (operand, operand.args[0]))
            if len(merged) == 3 and len(apart) > 3 and apart[-2:] == merged[1:]:
                return apart[:-2]
    return []


@lowers("mm bmm mv dot")
def product(call: Call, a: Value, b: Value) -> Value:
    if not call.dtype.is_floating_point:
        raise Declined("products of integers")
    if len(batch := batch_axes(call)) < 2:
        return a @ b
    return (a.reshape(batch + a.shape[1:]) @ b.reshape(batch + b.shape[1:])).reshape(call.shape)


@lowers("_int_mm")
def byte_product(call: Call, a: Value, b: Value) -> Value:
    return a.to(call.dtype) @ b.to(call.dtype)


def scaled(term: Value, factor: Operand) -> Value:
    """A factor that varies may turn out to be 0."""
    result: Value = term.widened() * factor
    return term.builder.operand(factor, result.dtype).equals(0).where(0, result) if is_formula(factor) else result


@lowers("addmm baddbmm addmv")
def product_and_sum(call: Call, addend: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    """As in BLAS, a factor of 0 leaves its term out, so that a NaN there does not show."""
    terms = [scaled(product(call, a, b), alpha)] if alpha != 0 else []
    terms += [scaled(addend, beta)] if beta != 0 else []
    total = reduce(Value.__add__, terms or [call.promoted(0)])
    return total if alpha != 0 else total.expand(call.shape)


def attention_operands(
    call: Call, queries: Value, keys: Value, values: Value, mask: Value | None, is_causal: bool, scale: Operand
) -> list[Value | None]:
    builder, dtype, (*_, length, size) = call.builder, working_type(queries.dtype), queries.shape
    if scale is None:
        scale = 1 / (builder.operand(size, dtype).op("sqrt") if is_formula(size) else math.sqrt(size))
    if mask:
        bias = mask.where(builder.operand(0, dtype), -math.inf) if mask.dtype == torch.bool else mask.to(dtype)
        mask = bias.expand([*mask.shape[:-1], keys.shape[-2]])
    end = builder.iota(length).reshape([length, 1]) + 1 if is_causal else None
    return [queries, keys, values, builder.operand(scale, dtype), mask, end]


@lowers("tegula::attention")
def attention(call: Call, *arguments: Any) -> list[Value]:
    has_statistics = any(user.args[1] == 1 for user in call.node.users)
    results: list[Value] = call.builder.call("attention", *attention_operands(call, *arguments), has_statistics)
    return results


@lowers("tegula::attention_backward")
def attention_backward(call: Call, gradient: Value, saved: list[Value], *arguments: Any) -> list[Value]:
    results: list[Value] = call.builder.call(
        "attention_gradients", *attention_operands(call, *arguments), saved, gradient
    )
    return results
