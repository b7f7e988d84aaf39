"""The backend: AOTAutograd traces the forward and backward graphs, and a Runner compiles each at its first call."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from tegula._error import Error
from tegula.torch.attention import attention_decompositions
from tegula.torch.builder import ONNX_TYPES
from tegula.torch.decompositions import decompositions
from tegula.torch.program import VISIBLE_OUTPUTS
from tegula.torch.sizes import traced
from tegula.torch.stages import mutates
from tegula.torch.weights import Runner


def weights_of(module: GraphModule) -> list[int]:
    """The places of the parameters and buffers that could be constants.

    None on CUDA can, since some of its kernels, such as the optimisers', write in a way that cannot be watched.
    """
    placeholders = module.graph.find_nodes(op="placeholder")
    written = {node.args[0] for node in module.graph.nodes if mutates(node)}

    def is_plain(value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.dtype in ONNX_TYPES
            and value.layout == torch.strided
            and value.is_cpu
            and all(isinstance(each, int) and each > 0 for each in value.shape)
        )

    static = set(torch._guards.TracingContext.get().fw_metadata.static_input_indices)
    return [
        place
        for place, node in enumerate(placeholders)
        if place in static and node not in written and is_plain(traced(node))
    ]


def boxed(runner: Runner) -> Callable[[list[Any]], Any]:
    """AOTAutograd then passes one list."""

    def run(arguments: list[Any]) -> Any:
        return runner(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def separate(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    forward, backward = default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    forward.meta[VISIBLE_OUTPUTS] = num_fwd_outputs
    return forward, backward


def compile_forward(module: GraphModule, inputs: Any) -> Callable[[list[Any]], Any]:
    # The backward graph overwrites no saved tensor, so it may run twice.
    torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs = []
    return boxed(Runner(module, "forward"))


def backend(
    module: GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tegula")` calls."""
    if mode or options:
        warnings.warn("`mode` and `options` are Inductor's, and have no effect on Tegula", stacklevel=1)
    trace = aot_autograd(
        inference_compiler=lambda graph, _: boxed(Runner(graph, "inference", weights_of(graph))),
        fw_compiler=compile_forward,
        bw_compiler=lambda graph, _: boxed(Runner(graph, "backward")),
        partition_fn=separate,
        decompositions=decompositions() | attention_decompositions(module),
        keep_inference_input_mutations=True,
    )
    # Or else a checkpoint on CUDA would draw other random numbers than in eager mode.
    with config.patch(graphsafe_rng_functionalization=False):
        compiled = trace(module, example_inputs)

    def run(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except Error as error:
            # An index is out of range, and eager mode raises the exception that callers know.
            if error.kind == "fault":
                module(*arguments)
            raise

    return run
