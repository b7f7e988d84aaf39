"""Describes one stage to the Graph API, and compiles it."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tegula import _core
from tegula.torch.builder import ANY_LAYOUT, Builder, Declined, Value
from tegula.torch.lowering import LOWERINGS, Call
from tegula.torch.sizes import Order, formula, formulas, inverse, memory_order, traced
from tegula.torch.stages import Split, maker

# The start of the reason for an op that only follows an unsupported one.
CONSEQUENCE = "a declared type and shape"


@dataclass(frozen=True)
class Port:
    """Tegula sees the tensor with its axes in the order in which they lie in memory, and so need not copy it."""

    node: Node
    order: Order


def arguments_of(node: Node) -> list[Any]:
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(formal.name, formal.default_value) for formal in rest)]


def order_of(layout: int, rank: int) -> Order:
    """An opaque layout has a hexadecimal digit for each axis."""
    return tuple(int(digit, 16) - 1 for digit in f"{layout:x}") if layout else tuple(range(rank))


class Partition:
    """If Tegula declines some of the ops, they are added to the split's reasons, and this is of no further use."""

    def __init__(
        self, module: GraphModule, split: Split, given: Mapping[Node, Any], constants: Mapping[Node, torch.Tensor]
    ) -> None:
        self.builder = Builder()
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self._module, self._split, self._given, self._constants = module, split, given, constants
        self._values: dict[Node, Any] = {}

    def describe(
        self, ops: Sequence[Node], wanted: Collection[Node], free: Collection[Node], device: _core.Device
    ) -> None:
        """`wanted` has the tensors that leave their stages, and `free` those that may have any strides."""
        for node in ops:
            self._lower(node)
        results = []
        for node in ops:
            for each in [node, *(user for user in node.users if maker(user) is node)]:
                if each in wanted and node not in self._split.reasons:
                    results.append(self._output(each, each in free))
        self._partitions = self.builder.finish(results).get_partitions(device) if results else []
        by_name = {node.name: node for node in self._values}
        for partition in self._partitions:
            for op, reason in zip(partition.ops, partition.reasons, strict=False):
                if not reason.startswith(CONSEQUENCE):
                    self._split.reasons.setdefault(maker(by_name[op.name]), reason)

    def compile(self) -> _core.CompiledPartition | None:
        """Nothing if no result is wanted."""
        if not self._partitions:
            return None
        (partition,) = self._partitions
        return partition.compile()

    def _output(self, node: Node, is_free: bool) -> Value:
        order = tuple(range(traced(node).ndim)) if is_free else self._split.symbols.order(traced(node))
        value = self._value(node)
        self.builder.origin = node.name
        stored = value.permute(order)
        result = self.builder.declare(replace(stored.op("Identity"), known_shape=stored.shape), ANY_LAYOUT * is_free)
        self.outputs[result.name] = Port(node, order)
        return result

    def _value(self, node: Node) -> Any:
        if self._split.is_formula(node):
            return formula(traced(node))
        if maker(node) not in self._values and self._split.is_view(node):
            self._lower(maker(node))
        if node not in self._values:
            self._values[node] = self._source(node)
        return self._values[node]

    def _source(self, node: Node) -> Value:
        if node.op == "get_attr":
            return self.builder.constant(node.name, operator.attrgetter(node.target)(self._module).cpu())
        if node in self._constants:
            return self.builder.constant(node.name, self._constants[node])
        example, shape = self._given.get(node), formulas(traced(node).shape)
        order = (
            self._split.symbols.order(traced(node))
            if example is None
            else memory_order(example.shape, example.stride())
        )
        self.inputs[node.name] = Port(node, order)
        self.builder.origin = node.name
        return self.builder.input(node.name, traced(node).dtype, [shape[axis] for axis in order]).permute(
            inverse(order)
        )

    def _lower(self, node: Node) -> None:
        arguments = map_arg(arguments_of(node), self._value)
        self.builder.origin = node.name
        try:
            made = LOWERINGS[str(node.target)](Call(self.builder, node, self._split.symbols), *arguments)
            is_single = isinstance(made, Value)
            if not is_single and any(user.args[1] >= len(made) for user in node.users):
                raise Declined("one of its results")
        except Declined as reason:
            self._split.reasons[node] = str(reason)
            return
        self._values[node] = made
        for result, value in {node: made}.items() if is_single else ((user, made[user.args[1]]) for user in node.users):
            if traced(result) is not None:
                value = replace(value.to(traced(result).dtype), known_shape=formulas(traced(result).shape))
                # So that Tegula checks it, and can go on after an op that it does not support.
                self._values[result] = self.builder.declare(value)
