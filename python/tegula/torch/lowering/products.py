"""Matrix products and attention."""

import math
from typing import Any

import torch

from tegula.torch.builder import Declined, Operand, Value
from tegula.torch.lowering.table import Call, lowers


@lowers("mm bmm mv dot")
def product(call: Call, a: Value, b: Value) -> Value:
    if not call.dtype.is_floating_point:
        raise Declined("products of integers")
    return a @ b


@lowers("addmm baddbmm addmv")
def product_and_sum(call: Call, addend: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    scaled = product(call, a, b).widened() * alpha
    return scaled if beta == 0 else scaled + addend.widened() * beta


@lowers("tegula::attention")
def attention(
    call: Call, queries: Value, keys: Value, values: Value, mask: Value | None, is_causal: bool, scale: Any
) -> Value:
    if scale is None and isinstance(queries.shape[-1], int):
        scale = 1 / math.sqrt(queries.shape[-1])
    # The attribute is a 32-bit float, and 0 asks for the usual scale.
    if scale is not None and (not isinstance(scale, float) or scale == 0 or call.dtype == torch.float64):
        queries, scale = (queries.widened() * scale).to(call.dtype), 1.0
    mask = mask and mask.expand([*mask.shape[:-1], keys.shape[-2]])
    return queries.op("Attention", keys, values, mask, is_causal=int(is_causal), scale=scale or 0.0)
