"""Makes a plugin's operators into PyTorch's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tegula import _core
from tegula._error import Error
from tegula._plugin import Operator
from tegula.torch.builder import Builder, Declined
from tegula.torch.lowering.table import Call, lowers
from tegula.torch.sizes import formula, is_formula


def declaration(name: str, default: Any) -> str:
    """Of an attribute, in a schema."""
    if isinstance(default, list):
        return f"{'float' if any(isinstance(each, float) for each in default) else 'int'}[]? {name}=None"
    return f"{type(default).__name__}? {name}=None"


def given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def results_of(op: _core.CustomOp, inputs: Sequence[torch.Tensor], attributes: Mapping[str, Any]) -> list[Any]:
    """Empty tensors, by the operator's shape rule. Where that computes with a size that varies, the size is fixed."""
    for describe in (formula, int):
        builder = Builder()
        try:
            operands = [
                builder.input(f"input {place}", tensor.dtype, [describe(extent) for extent in tensor.shape])
                for place, tensor in enumerate(inputs, 1)
            ]
            results = builder.custom(op, operands, attributes)
        except Declined as lack:
            raise Error(str(lack), "unsupported") from None
        sizes = {builder.extent(describe(extent)).text: extent for tensor in inputs for extent in tensor.shape}
        shapes = [
            [each if isinstance(each, int) else sizes.get(each.text) for each in builder.call("shape", result)]
            for result in results
        ]
        if all(extent is not None for shape in shapes for extent in shape):
            break
    return [inputs[0].new_empty(shape, dtype=result.dtype) for result, shape in zip(results, shapes, strict=True)]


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

    def as_registered(results: Sequence[Any]) -> Any:
        if len(results) != outputs:
            raise Error(f"{op.kind} has {len(results)} outputs, but was registered with outputs={outputs}")
        return results[0] if outputs == 1 else tuple(results)

    def run(*inputs: torch.Tensor, **attributes: Any) -> Any:
        results = operator(*inputs, **given(attributes))
        return as_registered(results if isinstance(results, tuple) else [results])

    def trace(*inputs: torch.Tensor, **attributes: Any) -> Any:
        return as_registered(results_of(op, inputs, given(attributes)))

    def save(ctx: Any, inputs: Sequence[torch.Tensor], output: Any, keyword_only_inputs: Any = None) -> None:
        ctx.save_for_backward(*inputs)
        ctx.attributes = given(keyword_only_inputs or {})

    @lowers(name)
    def lower(call: Call, *arguments: Any) -> Any:
        attributes = given(dict(zip(defaults, arguments[op.inputs :], strict=True)))
        if any(map(is_formula, attributes.values())):
            raise Declined("attributes that vary")
        return as_registered(call.builder.custom(op, arguments[: op.inputs], attributes))

    defined = torch.library.custom_op(name, run, mutates_args=(), schema=f"({', '.join(formals)}) -> {returned}")
    defined.register_fake(trace)
    if backward is not None:
        defined.register_autograd(
            lambda ctx, *gradients: backward(*gradients, *ctx.saved_tensors, **ctx.attributes), setup_context=save
        )
    result: Callable[..., Any] = defined
    return result
