"""Turns a traced graph into a Python function that calls compiled partitions, and PyTorch for the rest."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from tegula import _core
from tegula.torch.partition import Partition, Port, order_of
from tegula.torch.recycling import LEAST_BYTES, recycler
from tegula.torch.report import Report, report_of
from tegula.torch.sizes import Size, Symbols, dense_strides, evaluator, formula, formulas, is_formula, traced
from tegula.torch.stages import Split, maker

# In a module's `meta`: how many outputs of a forward graph are not merely saved for the backward one.
VISIBLE_OUTPUTS = "tegula_visible_outputs"


def device_for(device: torch.device) -> _core.Device:
    return _core.Device(str(device), torch.get_num_threads())


def with_strides(tensor: torch.Tensor, strides: list[int]) -> torch.Tensor:
    if list(tensor.stride()) == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


class Program:
    """For one graph, with some of its arguments taken as constants."""

    def __init__(self, module: GraphModule, kind: str, arguments: Sequence[Any], constants: Mapping[int, Any]) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        split = Split(module.graph, Symbols(module.graph, arguments))
        given = dict(zip(placeholders, arguments, strict=True))
        fixed = {placeholders[index]: tensor for index, tensor in constants.items()}
        results, device = module.graph.output_node().args[0], device_for(split.device)
        declined = None
        while declined != len(split.reasons):
            declined, stages = len(split.reasons), split.stages()
            wanted, free = crossings(split, stages, results, module.meta.get(VISIBLE_OUTPUTS, len(results)))
            partitions = {index: Partition(module, split, given, fixed) for index in range(1, len(stages), 2)}
            for index, partition in partitions.items():
                partition.describe(stages[index], wanted, free, device)

        writer = Writer(split, kind)
        for index, stage in enumerate(stages):
            if index in partitions:
                writer.call(partitions[index], free)
            else:
                for node in stage:
                    writer.value(node)
        writer.graph.output(map_arg(results, writer.value))
        self.run: Callable[..., Any] = GraphModule(module, writer.graph).forward
        self.report: Report = report_of(kind, split, stages, writer.compiled)


def crossings(
    split: Split, stages: Sequence[Sequence[Node]], results: Sequence[Any], visible: int
) -> tuple[set[Node], set[Node]]:
    """The tensors that leave their stages, and those of them that only a backward graph sees."""
    stage_of = {node: index for index, stage in enumerate(stages) for node in stage}
    fixed = {
        each for node, index in stage_of.items() for each in split.sources(node) if stage_of.get(maker(each)) != index
    }
    for place, result in enumerate(results):
        if isinstance(result, Node) and split.is_view(result):
            fixed.update(split.sources(result))
        elif place < visible:
            fixed.add(result)
    free = set(results[visible:]) - fixed
    return fixed | free, free


class Writer:
    """Writes the function as another FX graph."""

    def __init__(self, split: Split, kind: str) -> None:
        self.graph = Graph()
        self.compiled: list[tuple[_core.CompiledPartition, dict[str, list[int]]]] = []
        self._split, self._kind = split, kind
        self._made = {node: self.graph.placeholder(node.name) for node in split.graph.find_nodes(op="placeholder")}
        self._as_traced: dict[Node, Node] = {}
        self._numbers: dict[Size, Node] = {}

    def value(self, node: Node) -> Any:
        """As PyTorch's ops expect it."""
        if self._split.is_formula(node):
            return self._number(formula(traced(node)))
        if node.op == "placeholder" and self._may_have_moved(traced(node)):
            if node not in self._as_traced:
                self._as_traced[node] = self._emit(with_strides, self._made[node], self._list(traced(node).stride()))
            return self._as_traced[node]
        if node not in self._made:
            self._made[node] = self.graph.node_copy(node, self.value)
        return self._made[node]

    def call(self, partition: Partition, free: set[Node]) -> None:
        if (compiled := partition.compile()) is None:
            return
        inputs, outputs, shapes, device = [], [], {}, self._split.device
        for info in compiled.inputs:
            if port := partition.inputs.get(info.name):
                made = self._made[port.node] if port.node.op == "placeholder" else self.value(port.node)
                inputs.append(self._in_order(made, port))
                shape = [traced(port.node).shape[axis] for axis in port.order]
            elif info.name in partition.builder.carriers:
                shape = [partition.builder.carriers[info.name], 0]
                inputs.append(self._emit(torch.empty, self._list(shape), dtype=torch.uint8, device=device))
            else:
                (number, dtype), shape = partition.builder.scalars[info.name], []
                inputs.append(self._emit(torch.scalar_tensor, self._number(number), dtype=dtype, device=device))
            shapes[info.name] = self._split.symbols.example(shape)
        for info in compiled.outputs:
            port = partition.outputs[info.name]
            result = traced(port.node)
            strides = result.stride()
            if port.node in free:
                port = Port(port.node, order_of(info.layout, result.ndim))
                strides = dense_strides(formulas(result.shape), port.order)
            self._made[port.node] = self._new(result, strides)
            outputs.append(self._in_order(self._made[port.node], port))

        def run_partition(read: list[torch.Tensor], written: list[torch.Tensor]) -> None:
            compiled(read, written)

        self._emit(run_partition, inputs, outputs)
        self.compiled.append((compiled, shapes))

    def _new(self, result: torch.Tensor, strides: Sequence[Any]) -> Node:
        layout, symbols = (self._list(result.shape), self._list(strides)), self._split.symbols
        is_large = math.prod(symbols.example(result.shape)) * result.dtype.itemsize >= LEAST_BYTES
        if self._kind != "inference" and result.device.type == "cpu" and is_large and symbols.is_dense(result):
            return self._emit(recycler(result.dtype), *layout)
        return self._emit(torch.empty_strided, *layout, dtype=result.dtype, device=result.device)

    def _may_have_moved(self, value: Any) -> bool:
        """A forward graph saves tensors in the layouts that suit it."""
        symbols = self._split.symbols
        return (
            self._kind == "backward"
            and isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and value.ndim > 1
            and symbols.determine(*value.shape, *value.stride())
            and symbols.is_dense(value)
        )

    def _emit(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Node:
        return self.graph.call_function(function, arguments, keywords)

    def _in_order(self, tensor: Node, port: Port) -> Node:
        return tensor if list(port.order) == sorted(port.order) else self._emit(torch.permute, tensor, port.order)

    def _list(self, numbers: Sequence[Any]) -> list[Any]:
        return [self._number(each) if is_formula(each) else int(each) for each in formulas(numbers)]

    def _number(self, number: Size) -> Any:
        if not is_formula(number):
            return number
        if number not in self._numbers:
            if number.is_Symbol:
                source, method, axis = self._split.symbols.sources[number]
                argument = self._made[source]
                self._numbers[number] = self.graph.call_method(method, (argument, axis)) if method else argument
            else:
                symbols = sorted(number.free_symbols, key=str)
                self._numbers[number] = self._emit(evaluator(number, symbols), *map(self._number, symbols))
        return self._numbers[number]
