"""Makes a plugin's operators into PyTorch's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tegula import _core
from tegula._error import Error
from tegula._plugin import Operator
from tegula.torch.builder import OPSET, Declined, Value, type_name
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import is_formula


def declaration(name: str, default: Any) -> str:
    """Of an attribute, in a schema."""
    if isinstance(default, list):
        return f"{'float' if any(isinstance(each, float) for each in default) else 'int'}[]? {name}=None"
    return f"{type(default).__name__}? {name}=None"


def given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def results_of(
    op: _core.CustomOp, inputs: Sequence[torch.Tensor], attributes: Mapping[str, Any], count: int
) -> list[Any]:
    """Empty tensors, by the operator's shape rule. Where that computes with a size that varies, the size is fixed."""
    for describe in (lambda extent: extent if isinstance(extent, int) else str(extent), int):
        graph = _core.Graph(OPSET, [op])
        names = [f"input {place}" for place in range(1, len(inputs) + 1)]
        for name, tensor in zip(names, inputs, strict=True):
            graph.add_tensor(name, type_name(tensor.dtype), [describe(extent) for extent in tensor.shape])
        graph.add_op(op.kind, names, [f"output {place}" for place in range(1, count + 1)], attributes)
        (partition,) = graph.get_partitions(_core.Device("cpu"))
        if not partition.supported:
            raise Error(partition.reasons[0], "unsupported")
        sizes = {str(extent): extent for tensor in inputs for extent in tensor.shape}
        shapes = [
            [sizes.get(each) if isinstance(each, str) else each for each in info.shape] for info in partition.outputs
        ]
        if all(extent is not None for shape in shapes for extent in shape):
            break
    pairs = zip(partition.outputs, shapes, strict=True)
    return [inputs[0].new_empty(shape, dtype=getattr(torch, info.dtype)) for info, shape in pairs]


def register_op(
    name: str, operator: Operator, *, outputs: int = 1, backward: Operator | Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Defines the PyTorch operator `name`, as in "mine::power", and returns it. Attributes are keywords.

    `backward` takes the gradient of each output, then the inputs, and the same attributes. It gives the gradient of
    each input. It is another of a plugin's operators, or a function that PyTorch can trace.
    """
    if not isinstance(operator, Operator):
        raise TypeError(f"expected one of a plugin's ops, got {type(operator).__name__}")
    op = operator._op
    if isinstance(backward, Operator):
        if backward._op.inputs != outputs + op.inputs:
            raise Error(
                f"the backward of {op.kind} must take {outputs + op.inputs} inputs, the gradients first,"
                f" but {backward._op.kind} takes {backward._op.inputs}"
            )
        backward = register_op(f"{name}_backward", backward, outputs=op.inputs)
    # A schema cannot hold an attribute that is a tensor, so that keeps its default.
    defaults = {key: value for key, value in op.attributes.items() if isinstance(value, int | float | str | list)}
    keywords = [declaration(*each) for each in defaults.items()]
    formals = [*(f"Tensor input{place}" for place in range(op.inputs)), *(["*", *keywords] if keywords else [])]
    returned = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"

    def run(*inputs: torch.Tensor, **attributes: Any) -> Any:
        results = operator(*inputs, **given(attributes))
        if (count := len(results) if isinstance(results, tuple) else 1) != outputs:
            raise Error(f"{op.kind} has {count} outputs, but was registered with outputs={outputs}")
        return results

    def trace(*inputs: torch.Tensor, **attributes: Any) -> Any:
        results = results_of(op, inputs, given(attributes), outputs)
        return results[0] if outputs == 1 else tuple(results)

    def save(ctx: Any, inputs: Sequence[torch.Tensor], output: Any, keyword_only_inputs: Any = None) -> None:
        ctx.save_for_backward(*inputs)
        ctx.attributes = given(keyword_only_inputs or {})

    @lowers(name)
    def lower(call: Call, *arguments: Any) -> Value | list[Value]:
        attributes = given(dict(zip(defaults, arguments[op.inputs :], strict=True)))
        if any(map(is_formula, attributes.values())):
            raise Declined("attributes that vary")
        call.builder.custom_ops[op.kind] = op
        types = [call.dtype] if outputs == 1 else [each.dtype for each in call.node.meta["val"]]
        results = call.builder.ops(op.kind, arguments[: op.inputs], types, **attributes)
        return results[0] if outputs == 1 else results

    defined = torch.library.custom_op(name, run, mutates_args=(), schema=f"({', '.join(formals)}) -> {returned}")
    defined.register_fake(trace)
    if backward is not None:
        defined.register_autograd(
            lambda ctx, *gradients: backward(*gradients, *ctx.saved_tensors, **ctx.attributes), setup_context=save
        )
    result: Callable[..., Any] = defined
    return result
