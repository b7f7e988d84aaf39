"""Finds the graphs that can be called without AOTAutograd's wrappers, which take longer than a small kernel does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import MutationType, OutputType, PlainTensorMeta
from torch.fx import GraphModule

# The wrappers return these as the graph does.
PLAIN_OUTPUTS = (OutputType.non_alias, OutputType.unsafe_view_alias)


def has_plain_modes(inputs: Sequence[Any]) -> bool:
    """The wrappers turn autograd and autocast off around the graph. Dynamo guards whether they are on."""
    is_recorded = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs)
    return not is_recorded and not torch._C._is_any_autocast_enabled()


def needs_no_wrappers(graph: GraphModule, input_count: int) -> bool:
    """Of an inference graph, while it is being traced."""
    meta = torch._guards.TracingContext.get().fw_metadata
    has_same_signature = (
        len(graph.graph.find_nodes(op="placeholder")) == len(meta.input_info) == input_count
        and len(graph.graph.output_node().args[0]) == len(meta.output_info)
        and all(
            isinstance(each, PlainTensorMeta) for each in [*meta.subclass_inp_meta, *meta.subclass_fw_graph_out_meta]
        )
    )
    return (
        has_same_signature
        and meta.grad_enabled_mutation is None
        and all(each.mutation_type == MutationType.NOT_MUTATED for each in meta.input_info)
        and all(each.output_type in PLAIN_OUTPUTS and not each.dynamic_dims for each in meta.output_info)
    )
