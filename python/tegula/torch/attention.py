"""Rewrites PyTorch's fused attention ops and their gradients as two ops of Tegula's.

In place of the log-sum-exp, the forward op gives two numbers for each query: see kernels::TrainingAttention. They are
computed only if the gradients use them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from tegula.torch.builder import working_type
from tegula.torch.decompositions import aten, decomposes, define
from tegula.torch.sizes import is_on_gpu

PADDING = 1  # the type of a mask of the shape [batch, keys]
# With fewer keys, the cpu is faster if it keeps the scores in its cache than with flash attention.
FEWEST_KEYS_FOR_STATISTICS = 2048


def for_each_head(keys: Tensor, queries: Tensor) -> Tensor:
    return keys.repeat_interleave(queries.shape[1] // keys.shape[1], 1) if keys.shape[1] != queries.shape[1] else keys


def scores_of(queries: Tensor, keys: Tensor, mask: Tensor | None, is_causal: bool, scale: Any) -> Tensor:
    products = (queries @ for_each_head(keys, queries).mT).to(working_type(keys.dtype))
    scores = products * scale_for(queries, scale)
    if is_causal:
        rows, columns = (torch.arange(extent, device=scores.device) for extent in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None], -math.inf)
    return scores if mask is None else scores + mask


def probs_of(scores: Tensor, mask: Tensor | None) -> Tensor:
    return aten._softmax(scores, -1, False) if mask is None else aten._safe_softmax(scores, -1)


def scale_for(queries: Tensor, scale: float | None) -> float:
    return 1 / torch.sym_sqrt(queries.shape[-1]) if scale is None else scale


def new_result(queries: Tensor, keys: Tensor, values: Tensor, *options: Any) -> Tensor:
    """Laid out as PyTorch's own is."""
    if queries.shape[-1] == values.shape[-1]:
        return torch.empty_like(queries)
    batch, heads, length, _ = queries.shape
    return queries.new_empty(batch, length, heads, values.shape[-1]).transpose(1, 2)


def new_results(queries: Tensor, *operands: Any) -> tuple[Tensor, Tensor]:
    batch, heads, length, _ = queries.shape
    return new_result(queries, *operands), queries.new_empty(batch, heads, 2, length, dtype=working_type(queries.dtype))


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, *settings: Any) -> tuple[Tensor, Tensor]:
    scores = scores_of(queries, keys, mask, *settings)
    result = probs_of(scores, mask).to(values.dtype) @ for_each_head(values, queries)
    shift = scores.logsumexp(-1)
    statistics = torch.stack([shift, 1 / (scores - shift[..., None]).exp().sum(-1)], 2)
    return new_result(queries, keys, values).copy_(result), statistics.where(shift[:, :, None] != -math.inf, 0)


define(
    "attention(Tensor queries, Tensor keys, Tensor values, Tensor? mask, bool is_causal, float? scale)"
    " -> (Tensor, Tensor)",
    attend,
    new_results,
)


def through_softmax(
    gradient: Tensor, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, is_causal: bool, scale: Any
) -> tuple[Tensor, Tensor]:
    """The probabilities, and the gradient of the scores."""
    probs = probs_of(scores_of(queries, keys, mask, is_causal, scale), mask)
    of_probs = gradient @ for_each_head(values, queries).mT
    return probs, probs * (of_probs - (probs * of_probs).sum(-1, keepdim=True))


def new_gradients(gradient: Tensor, saved: list[Tensor], *operands: Any) -> tuple[Tensor, ...]:
    return tuple(map(torch.empty_like, operands[:3]))


def attend_backward(gradient: Tensor, saved: list[Tensor], *operands: Any) -> tuple[Tensor, ...]:
    """As `attend`, it runs only where the op is left to PyTorch."""
    queries, keys, values, *_, scale = operands
    probs, of_scores = through_softmax(gradient, *operands)
    of_products = (of_scores * scale_for(queries, scale)).to(queries.dtype)
    by_head = of_products.mT @ queries, probs.to(values.dtype).mT @ gradient
    by_group = (each.unflatten(1, (keys.shape[1], -1)).sum(2) for each in by_head)
    found = of_products @ for_each_head(keys, queries), *by_group
    return tuple(map(Tensor.copy_, new_gradients(gradient, saved, *operands), found))


define(
    "attention_backward(Tensor gradient, Tensor[] saved, Tensor queries, Tensor keys, Tensor values, Tensor? mask,"
    " bool is_causal, float? scale) -> (Tensor, Tensor, Tensor)",
    attend_backward,
    new_gradients,
)


def named(op: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    formals = op._schema.arguments
    given = dict(zip((formal.name for formal in formals), arguments, strict=False)) | keywords
    return {formal.name: formal.default_value for formal in formals} | given


def operands_of(op: Any, given: dict[str, Any]) -> tuple[Any, ...] | None:
    """Nothing if the op draws random numbers, or aligns its causal mask with the last key."""
    queries, keys = given["query"], given["key"]
    is_flash = op._opname.removesuffix("_backward").endswith("flash_attention")
    if given["dropout_p"] != 0 or (is_flash and given["is_causal"] and queries.shape[2] != keys.shape[2]):
        return None
    return (
        queries,
        keys,
        given["value"],
        given.get("attn_mask", given.get("attn_bias")),
        given["is_causal"],
        given["scale"],
    )


def gains_from_statistics(keys: Tensor) -> bool:
    return bool(is_on_gpu(keys) or statically_known_true(keys.shape[2] >= FEWEST_KEYS_FOR_STATISTICS))


def rewrites(forward: Any, backward: Any) -> dict[Any, Callable[..., Any]]:
    def result(*arguments: Any, **keywords: Any) -> Any:
        if (operands := operands_of(forward, named(forward, arguments, keywords))) is None:
            return NotImplemented
        with disable_proxy_modes_tracing():
            _, _, *others = forward(*arguments, **keywords)
        unused = (
            torch.empty(each.shape, dtype=each.dtype, device=each.device) if torch.is_tensor(each) else each
            for each in others
        )
        made, statistics = torch.ops.tegula.attention(*operands)
        if "efficient" in forward._opname:  # its result always lies token by token
            made = made.transpose(1, 2).contiguous().transpose(1, 2)
        return made, statistics, *unused

    def gradients(gradient: Tensor, *arguments: Any, **keywords: Any) -> Any:
        given = named(backward, (gradient, *arguments), keywords)
        if (operands := operands_of(backward, given)) is None:
            return NotImplemented
        saved = [given["out"], given["logsumexp"]] if gains_from_statistics(given["key"]) else []
        found = list(torch.ops.tegula.attention_backward(gradient, saved, *operands))
        if "grad_input_mask" in given:
            mask, is_wanted = operands[3], given["grad_input_mask"][3]
            found.append(
                through_softmax(gradient, *operands)[1].sum_to_size(mask.shape).to(mask.dtype) if is_wanted else None
            )
        return tuple(found)

    return {forward: result, backward: gradients}


@decomposes(aten._native_multi_head_attention.default)
def multi_head_attention(*arguments: Any, **keywords: Any) -> tuple[Tensor, Tensor | None]:
    """The fast path of nn.MultiheadAttention. Whatever its mask's type, all but zeros hide a key."""
    given = named(aten._native_multi_head_attention.default, arguments, keywords)
    operands = zip(arguments[:3], given["qkv_weight"].chunk(3), given["qkv_bias"].chunk(3), strict=True)
    queries, keys, values = (
        functional.linear(*each).unflatten(2, (given["num_head"], -1)).transpose(1, 2) for each in operands
    )
    scores = queries * scale_for(queries, None) @ keys.mT
    if (mask := given["mask"]) is not None:
        scores = scores.masked_fill((mask[:, None, None] if given["mask_type"] == PADDING else mask) != 0, -math.inf)
    probs = scores.softmax(-1)
    result = functional.linear((probs @ values).transpose(1, 2).flatten(2), given["proj_weight"], given["proj_bias"])
    return result, (probs.mean(1) if given["average_attn_weights"] else probs) if given["need_weights"] else None


@decomposes(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """The fast path of nn.TransformerEncoderLayer."""
    given = named(aten._transformer_encoder_layer_fwd.default, (x, *arguments), keywords)

    def attend_to_itself(y: Tensor) -> Tensor:
        return multi_head_attention(y, y, y, *arguments[:6], given["mask"], False, False, given["mask_type"])[0]

    def feed_forward(y: Tensor) -> Tensor:
        inner = functional.linear(y, given["ffn_weight_1"], given["ffn_bias_1"])
        activated = functional.gelu(inner) if given["use_gelu"] else inner.relu()
        return functional.linear(activated, given["ffn_weight_2"], given["ffn_bias_2"])

    for place, block in enumerate((attend_to_itself, feed_forward), 1):
        norm = x.shape[-1:], given[f"norm_weight_{place}"], given[f"norm_bias_{place}"], given["eps"]
        if given["norm_first"]:
            x = block(functional.layer_norm(x, *norm)) + x
        else:
            x = functional.layer_norm(block(x) + x, *norm)
    return x


def as_bias(mask: Tensor, queries: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -math.inf).to(queries.dtype)


def spell_out_boolean_masks(module: GraphModule) -> None:
    """For cuDNN, PyTorch would turn False into -65504. No block of keys could be skipped under that."""
    for node in module.graph.find_nodes(op="call_function", target=functional.scaled_dot_product_attention):
        given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p"), node.args, strict=False)) | node.kwargs
        mask = given.get("attn_mask")
        example = mask.meta.get("example_value") if isinstance(mask, Node) else None
        if example is None or not is_on_gpu(example) or example.dtype != torch.bool or given.get("dropout_p", 0) != 0:
            continue
        with module.graph.inserting_before(node):
            node.replace_input_with(mask, module.graph.call_function(as_bias, (mask, given["query"])))
    module.recompile()


def attention_decompositions(module: GraphModule) -> dict[Any, Callable[..., Any]]:
    """None if the graph calls the fused ops itself, as it may then use the log-sum-exp."""
    nodes = (node for each in module.modules() if isinstance(each, GraphModule) for node in each.graph.nodes)
    if any("_scaled_dot_product" in str(node.target) for node in nodes):
        return {}
    table: dict[Any, Callable[..., Any]] = {}
    for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention"):
        table |= rewrites(*(getattr(aten, f"_scaled_dot_product_{kind}{end}").default for end in ("", "_backward")))
    return table
