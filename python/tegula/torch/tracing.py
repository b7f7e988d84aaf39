"""The backend: AOTAutograd traces the forward and backward graphs, and a Runner compiles each at its first call."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from tegula._error import Error
from tegula.torch.attention import attention_decompositions, spell_out_boolean_masks
from tegula.torch.decompositions import decompositions, guarded
from tegula.torch.failures import Failure
from tegula.torch.gathers import gather_first
from tegula.torch.options import parse_options
from tegula.torch.pooling import find_taps_early, mask_before_unpooling
from tegula.torch.program import VISIBLE_OUTPUTS
from tegula.torch.runner import Runner
from tegula.torch.shortcut import has_plain_modes, needs_no_wrappers
from tegula.torch.sizes import is_on_gpu
from tegula.torch.stages import FAILED_DECOMPOSITIONS
from tegula.torch.updates import skip_whole_slices


def boxed(runner: Runner) -> Callable[[list[Any]], Any]:
    """AOTAutograd then passes one list."""

    def run(arguments: list[Any]) -> Any:
        return runner.run(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def skip_detaches(joint: GraphModule) -> None:
    """Autograd detaches each result that it needs. The partitioner never recomputes that, so it would save them all."""
    for node in joint.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0], delete_user_cb=lambda user: user.op != "output")
        if not node.users:
            joint.graph.erase_node(node)


def recompute_layer_norms(joint: GraphModule) -> None:
    """Their gradients need their inputs, so those are saved anyway. To save the results too would cost a transformer
    an eighth of its activations' memory, and spare it a hundredth of its time."""
    for node in joint.graph.find_nodes(op="call_function", target=torch.ops.aten.native_layer_norm.default):
        for each in (node, *node.users):
            each.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)


def separate(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    # A GPU computes element-wise ops again in less time than it takes to save and load their results.
    on_gpu = any(is_on_gpu(node.meta.get("val")) for node in joint.graph.nodes)
    partition = min_cut_rematerialization_partition if on_gpu else default_partition
    if on_gpu:
        skip_detaches(joint)
        recompute_layer_norms(joint)
        find_taps_early(joint)
        mask_before_unpooling(joint)
    forward, backward = partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    if on_gpu:
        gather_first(forward)
    forward.meta[VISIBLE_OUTPUTS] = num_fwd_outputs
    return forward, backward


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tegula")` calls."""
    if mode:
        warnings.warn("`mode` is Inductor's, and has no effect on Tegula", stacklevel=1)
    spell_out_boolean_masks(module)
    chosen = parse_options(options or {})
    failed: dict[Any, Failure] = {}
    # AOTAutograd keeps `compile_graph`, so that must not hold the inputs.
    may_take_shortcut, input_count, shortcuts = has_plain_modes(example_inputs), len(example_inputs), []

    def compile_graph(kind: str, graph: GraphModule) -> Callable[[list[Any]], Any]:
        if kind == "forward":
            # The backward graph overwrites no saved tensor, so it may run twice.
            torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs = []
        elif kind == "inference":
            skip_whole_slices(graph)
            gather_first(graph)
        graph.meta[FAILED_DECOMPOSITIONS] = failed
        runner = Runner(graph, kind, chosen)
        if kind == "inference" and may_take_shortcut and needs_no_wrappers(graph, input_count):
            shortcuts.append(runner.run)
        return boxed(runner)

    trace = aot_autograd(
        inference_compiler=lambda graph, _: compile_graph("inference", graph),
        fw_compiler=lambda graph, _: compile_graph("forward", graph),
        bw_compiler=lambda graph, _: compile_graph("backward", graph),
        partition_fn=separate,
        decompositions=guarded(decompositions() | attention_decompositions(module), failed),
        keep_inference_input_mutations=True,
    )
    # Or else a checkpoint on CUDA would draw other random numbers than in eager mode.
    with config.patch(graphsafe_rng_functionalization=False):
        compiled = trace(module, example_inputs)

    def run(*arguments: Any) -> Any:
        try:
            return shortcuts[0](arguments) if shortcuts else compiled(*arguments)
        except Error as error:
            # An index is out of range, and eager mode raises the exception that callers know.
            if error.kind == "fault":
                module(*arguments)
            raise

    return run
