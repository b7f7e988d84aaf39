"""Describes one stage to the Graph API, and compiles it."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from tegula import _core
from tegula.torch.builder import ANY_LAYOUT, Builder, Declined, Value
from tegula.torch.lowering import LOWERINGS, Call
from tegula.torch.options import Options
from tegula.torch.sizes import Order, formula, formulas, inverse, memory_order, traced
from tegula.torch.stages import Split, maker, results_of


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
        self._partitions: list[_core.Partition] = []

    def describe(self, wanted: Collection[Node], free: Collection[Node]) -> None:
        """`wanted` has the tensors that leave their stages, and `free` those that may have any strides."""
        for node in self.ops:
            self._lower(node)
        taken = (node for node in self.ops if node not in self._split.reasons)
        results = [self._output(each, each in free) for node in taken for each in results_of(node) if each in wanted]
        if results:
            device = _core.Device(str(self._split.device), torch.get_num_threads())
            self._partitions = self.builder.finish(results).get_partitions(device)
        by_name = {node.name: node for node in self._values}
        for partition in self._partitions:
            # An op that reads a result of unknown shape only follows an unsupported one, and may yet be Tegula's.
            unknown: set[str] = set()
            for op, reason in zip(partition.ops, partition.reasons, strict=False):
                if unknown.isdisjoint(op.inputs):
                    self._split.reasons.setdefault(maker(by_name[op.name]), reason)
                unknown.update(name for name in op.outputs if name and not self.builder.is_declared(name))

    def compile(self) -> None:
        if self._partitions:
            (partition,), options = self._partitions, self._options
            self.compiled = partition.compile(fuse=options.fuse, winograd=options.winograd, tune=options.tune)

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
            return self.builder.constant(node.name, operator.attrgetter(node.target)(self._split.module).cpu())
        if node in self._constants:
            return self.builder.constant(f"{node.name}, frozen", self._constants[node].cpu())
        return self._input(node)

    def _input(self, node: Node) -> Value:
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
        arguments = arguments_of(node)
        # Packing does nothing for a look-up, so even a frozen table is read in place.
        if node.target is torch.ops.aten.embedding.default and arguments[0] in self._constants:
            arguments[0] = self._input(arguments[0])
        arguments = map_arg(arguments, self._value)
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
