"""Matrix products and attention."""

import math
from functools import reduce
from typing import Any

import torch

from tegula.torch.builder import Declined, Operand, Value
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


def as_attention(
    queries: Value, keys: Value, values: Value, mask: Value | None, is_causal: bool, scale: Any
) -> tuple[list[Value | None], dict[str, Any], Any]:
    """The operands and attributes of an Attention, and what its queries were multiplied by, if anything."""
    if scale is None and isinstance(queries.shape[-1], int):
        scale = 1 / math.sqrt(queries.shape[-1])
    factor = None
    # The attribute is a 32-bit float, and 0 asks for the usual scale.
    if scale is not None and (not isinstance(scale, float) or scale == 0 or queries.dtype == torch.float64):
        queries, factor, scale = (queries.widened() * scale).to(queries.dtype), scale, 1.0
    mask = mask and mask.expand([*mask.shape[:-1], keys.shape[-2]])
    return [queries, keys, values, mask], {"is_causal": int(is_causal), "scale": scale or 0.0}, factor


@lowers("tegula::attention")
def attention(call: Call, *arguments: Any) -> Value:
    operands, attributes, _ = as_attention(*arguments)
    return call.builder.ops("Attention", operands, [call.dtype], **attributes)[0]


@lowers("tegula::attention_backward")
def attention_backward(call: Call, gradient: Value, *arguments: Any) -> list[Value]:
    operands, attributes, factor = as_attention(*arguments)
    types = [gradient.dtype] * 3
    of_queries, *others = call.builder.ops("tegula.AttentionBackward", [gradient, *operands], types, **attributes)
    return [of_queries if factor is None else of_queries.widened() * factor, *others]
