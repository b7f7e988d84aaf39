"""Lowers one stage to graph IR, and compiles it."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from tegula import _core
from tegula.torch.builder import Builder, Declined, Value
from tegula.torch.lowering import LOWERINGS, Call
from tegula.torch.options import Options
from tegula.torch.report import operator_of
from tegula.torch.settings import allows_tf32
from tegula.torch.sizes import (
    Order,
    formula,
    formulas,
    inverse,
    is_formula,
    is_on_gpu,
    memory_order,
    padded_strides,
    strides_with_gaps,
    traced,
)
from tegula.torch.stages import Split, maker, results_of


@dataclass(frozen=True)
class Port:
    """Tegula sees the tensor with its axes in the order in which they lie in memory, and so need not copy it."""

    node: Node
    order: Order
    strides: Sequence[int] = ()  # in that order, unless it is dense


def arguments_of(node: Node) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(formal.name, formal.default_value) for formal in rest)]


def origin_of(node: Node) -> str:
    """What messages and `explain` call an op."""
    return f"{operator_of(node)} '{node.name}'"


def order_of(layout: int, rank: int) -> Order:
    """An opaque layout has a hexadecimal digit for each axis."""
    return tuple(int(digit, 16) - 1 for digit in f"{layout:x}") if layout else tuple(range(rank))


class Partition:
    """If Tegula declines some of the ops, they are added to the split's reasons, and this is of no further use."""

    def __init__(
        self,
        split: Split,
        options: Options,
        given: Mapping[Node, Any],
        constants: Mapping[Node, torch.Tensor],
        ops: Sequence[Node],
    ) -> None:
        self.ops, self.builder = ops, Builder()
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self.compiled: _core.CompiledPartition | None = None  # stays so if no result is wanted
        self._split, self._options, self._given, self._constants = split, options, given, constants
        self._values: dict[Node, Any] = {}

    def describe(self, wanted: Collection[Node], free: Collection[Node]) -> None:
        """`wanted` has the tensors that leave their stages, and `free` those that may have any strides."""
        for node in self.ops:
            self._lower(node)
        taken = (node for node in self.ops if node not in self._split.reasons)
        for result in (each for node in taken for each in results_of(node) if each in wanted):
            self._output(result, result in free)

    def compile(self) -> None:
        if self.outputs:
            device = _core.Device(str(self._split.device), torch.get_num_threads())
            self.compiled = self.builder.compile(device, self._options)

    def _output(self, node: Node, is_free: bool) -> None:
        order = tuple(range(traced(node).ndim)) if is_free else self._split.symbols.order(traced(node))
        # Rows that start on 16-byte boundaries are several times faster on a GPU.
        strides = padded_strides(traced(node)) if is_free and is_on_gpu(traced(node)) else ()
        value = self._value(node)
        self.builder.set_origin(origin_of(maker(node)))
        self.builder.call("output", node.name, value.permute(order), is_free and not strides, strides)
        self.outputs[node.name] = Port(node, order, strides)

    def _value(self, node: Node) -> Any:
        if self._split.is_formula(node):
            return formula(traced(node))
        if maker(node) not in self._values and self._split.is_view(node):
            self._lower(maker(node))
        if node not in self._values:
            self._values[node] = self._source(node)
        return self._values[node]

    def _source(self, node: Node) -> Value:
        self.builder.set_origin(f"input '{node.name}'")
        if node.op == "get_attr":
            return self.builder.constant(operator.attrgetter(node.target)(self._split.module).cpu())
        if node in self._constants:
            return self.builder.constant(self._constants[node].cpu())
        return self._input(node)

    def _input(self, node: Node) -> Value:
        example, shape = self._given.get(node), formulas(traced(node).shape)
        order = (
            self._split.symbols.order(traced(node))
            if example is None
            else memory_order(example.shape, example.stride())
        )
        like = traced(node) if example is None else example
        strides = () if any(map(is_formula, shape)) else strides_with_gaps(shape, formulas(like.stride()), order)
        self.inputs[node.name] = Port(node, order, strides)
        stored = self.builder.input(node.name, traced(node).dtype, [shape[axis] for axis in order], strides)
        return stored.permute(inverse(order))

    def _lower(self, node: Node) -> None:
        try:
            made = self._build(node)
        except Declined as reason:
            self._split.reasons[node] = str(reason)
            return
        self._values[node] = made
        is_single = isinstance(made, Value)
        for result, value in {node: made}.items() if is_single else ((user, made[user.args[1]]) for user in node.users):
            if traced(result) is not None:
                self._values[result] = value.rounded(traced(result).dtype).shaped(formulas(traced(result).shape))

    def _build(self, node: Node) -> Any:
        arguments = arguments_of(node)
        # Packing does nothing for a look-up, so even a frozen table is read in place.
        if node.target is torch.ops.aten.embedding.default and arguments[0] in self._constants:
            arguments[0] = self._input(arguments[0])
        arguments = map_arg(arguments, self._value)
        self.builder.set_origin(origin_of(node), allows_tf32(node))
        made = LOWERINGS[str(node.target)](Call(self.builder, node, self._split.symbols), *arguments)
        if not isinstance(made, Value) and any(user.args[1] >= len(made) for user in node.users):
            raise Declined("one of its results")
        return made
