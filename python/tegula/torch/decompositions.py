"""Rewrites the ATen ops that have no lowering as ops that have one, while a graph is traced."""

import itertools
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.utils._pytree import tree_leaves

from tegula.torch.builder import IR_TYPES, working_type
from tegula.torch.failures import Failure, failure
from tegula.torch.lowering import LOWERINGS
from tegula.torch.sizes import is_on_gpu

aten = torch.ops.aten

# PyTorch's own decompositions serve for these. None draws random numbers, so a seed gives eager's results.
BORROWED = """
addcdiv addcmul addr affine_grid_generator alias_copy aminmax binary_cross_entropy_backward
binary_cross_entropy_with_logits celu channel_shuffle count_nonzero deg2rad diag_embed dist elu elu_backward empty_like
expand_copy eye fill frac _fused_rms_norm _fused_rms_norm_backward gelu_backward glu glu_backward hardshrink
hardsigmoid_backward hardswish_backward hardtanh_backward heaviside huber_loss huber_loss_backward isneginf isposinf
leaky_relu_backward lerp linalg_cross _log_softmax_backward_data log_sigmoid_backward log_sigmoid_forward logaddexp
logit logit_backward logsumexp mish_backward mse_loss mse_loss_backward nan_to_num nansum native_batch_norm_backward
native_dropout_backward native_group_norm_backward native_layer_norm_backward new_empty new_empty_strided new_full
new_ones new_zeros nll_loss_forward nll_loss2d_forward ones ones_like permute_copy pixel_shuffle pixel_unshuffle
_prelu_kernel _prelu_kernel_backward rad2deg _reshape_alias roll rot90 select_backward silu_backward slice_backward
smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward _softmax_backward_data softplus
softplus_backward softshrink split_with_sizes_copy squeeze_copy stack std std_mean t_copy threshold transpose_copy
unsqueeze_copy upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest2d_backward
_weight_norm_interface xlogy zero zeros zeros_like
"""

OWN: dict[Any, Callable[..., Any]] = {}

# These ops are run by PyTorch only if Tegula declines them, but for the dropout's mask.
library = torch.library.Library("tegula", "FRAGMENT")


def define(schema: str, run: Callable[..., Any], trace: Callable[..., Any], *tags: torch.Tag) -> None:
    name = library.define(schema, tags=tags)
    library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tegula::{name}", trace, lib=library)


def decomposes(*ops: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OWN.update(dict.fromkeys(ops, function))
        return function

    return register


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    borrowed = get_decompositions([getattr(aten, name) for name in BORROWED.split()])
    return {op: function for op, function in borrowed.items() if str(op) not in LOWERINGS} | OWN


def guarded(table: Mapping[Any, Callable[..., Any]], failed: dict[Any, Failure]) -> dict[Any, Callable[..., Any]]:
    """The same, but an op stays whole if its decomposition raises an exception, which is noted in `failed`."""

    def decompose(op: Any, *arguments: Any, **keywords: Any) -> Any:
        operands = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, Tensor)]
        # PyTorch would run the parts as well, and its own kernel is the faster and the more exact.
        if any(each.dtype not in IR_TYPES or each.layout != torch.strided for each in operands):
            return NotImplemented
        try:
            return table[op](*arguments, **keywords)
        except Exception as error:
            failed[op] = failure(error)
            return NotImplemented

    return {op: partial(decompose, op) for op in table}


@decomposes(aten._log_softmax.default)
def log_softmax(x: Tensor, axis: int, half_to_float: bool) -> Any:
    """In parts, a GPU's backward pass keeps two numbers for each row in place of the result."""
    if not is_on_gpu(x) or x.ndim == 0 or x.numel() == 0:
        return NotImplemented
    wide = x.to(working_type(x.dtype))
    shifted = wide - wide.amax(axis, keepdim=True)
    return (
        (shifted - shifted.exp().sum(axis, keepdim=True).log())
        .to(wide.dtype if half_to_float else x.dtype)
        .contiguous()
    )


@decomposes(aten.nll_loss_backward.default)
def likelihood_loss_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    """It reads only the shape of the log-probabilities, which then need not be saved for it."""
    if not is_on_gpu(x) or not any(x.stride()):
        return NotImplemented
    return aten.nll_loss_backward(gradient, x.new_zeros(()).expand(x.shape), *rest)


def draw_mask(like: Tensor, probability: float, serial: int) -> Tensor:
    if like.is_cuda:
        return torch.native_dropout(like, probability, True)[1]
    return torch.empty_like(like, dtype=torch.bool).bernoulli_(1 - probability)


define(
    "dropout_mask(Tensor like, float probability, int serial) -> Tensor",
    draw_mask,
    lambda like, *_: torch.empty_like(like, dtype=torch.bool),
    torch.Tag.nondeterministic_seeded,
)


# PyTorch's search for common subexpressions would otherwise take two masks of one shape for the same.
serials = itertools.count()


@decomposes(aten.native_dropout.default)
def dropout(x: Tensor, probability: float, is_training: bool | None) -> Any:
    """The mask does not wait for `x`, so that it cuts no graph in two."""
    if is_training is False or not 0 < probability < 1:
        return NotImplemented
    mask = torch.ops.tegula.dropout_mask(torch.empty_like(x), probability, next(serials))
    return x * mask * (1 / (1 - probability)), mask
