"""Writes a program's function, as another FX graph."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, GraphModule, Node

from tegula import _core
from tegula._error import Error
from tegula.torch.failures import Failure, failure
from tegula.torch.partition import Partition, Port, order_of
from tegula.torch.recycling import LEAST_BYTES, recycler
from tegula.torch.report import Report
from tegula.torch.sizes import Size, dense_strides, evaluator, formula, formulas, is_formula, traced
from tegula.torch.stages import Split, maker

guards: Any = torch._C._dynamo.guards  # its stubs omit the helpers that Inductor's generated code calls
Layout: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...], torch.dtype]  # a shape, its strides, and a type


def with_strides(tensor: torch.Tensor, strides: list[int]) -> torch.Tensor:
    if list(tensor.stride()) == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def allocator(device: torch.device) -> Callable[[Sequence[Layout]], list[torch.Tensor]]:
    """As `torch.empty_strided` for each, in a third of the time: a training step makes hundreds of tensors."""
    is_cuda, index = device.type == "cuda", device.index  # each look at a device makes a new object
    allocate = guards._empty_strided_cuda if is_cuda else guards._empty_strided_cpu

    def new_tensors(layouts: Sequence[Layout]) -> list[torch.Tensor]:
        if not is_cuda or torch._C._cuda_getDevice() == index:
            return list(itertools.starmap(allocate, layouts))
        with torch.cuda.device(device):
            return new_tensors(layouts)

    return new_tensors


def is_plain_view(view: Any, base: torch.Tensor) -> bool:
    """Whether its shape, strides and offset from the base's first element say all about it."""
    is_alike = isinstance(view, torch.Tensor) and view.dtype == base.dtype and not view.is_neg()
    return is_alike and torch._C._is_alias_of(view, base) and formula(base.storage_offset()) == 0


def reinterpreted(*tensor_and_layout: Any) -> torch.Tensor:
    return guards._reinterpret_tensor(*tensor_and_layout)


def take_from_list(graph: Graph) -> None:
    """The graph then takes its arguments as one list, and empties that at once."""
    placeholders = list(graph.find_nodes(op="placeholder"))
    with graph.inserting_before(next(iter(graph.nodes))):
        arguments = graph.placeholder("all_arguments")
        for place, node in enumerate(placeholders):
            node.replace_all_uses_with(graph.call_function(operator.getitem, (arguments, place)))
        graph.call_method("clear", (arguments,))
    for node in placeholders:
        graph.erase_node(node)


class Writer:
    """The function takes the values of the nodes that are `given`, and then those of the `symbols`."""

    def __init__(self, split: Split, kind: str, given: Sequence[Node], symbols: Sequence[Size] = ()) -> None:
        self.graph = Graph()
        self._split, self._kind = split, kind
        self._made = {node: self.graph.placeholder(node.name) for node in given}
        self._new_as_traced: set[Node] = set()  # the partitions' results that have the strides of the trace
        self._as_traced: dict[Node, Node] = {}
        self._numbers = {symbol: self.graph.placeholder(f"size_{symbol}") for symbol in symbols}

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

    def unseen_value(self, node: Node) -> Any:
        """For a result that only autograd gets. A view of a partition's result is then made in one cheap call."""
        base, view = next(self._split.sources(node), None) if self._split.is_view(node) else None, traced(node)
        if node in self._made or base not in self._new_as_traced or not is_plain_view(view, traced(base)):
            return self.value(node)
        shape, strides, (offset,) = map(self._list, (view.shape, view.stride(), [view.storage_offset()]))
        return self._emit(reinterpreted, self._made[base], tuple(shape), tuple(strides), offset)

    def make_in_place(self, update: Node, write_back: Node) -> None:
        """The update's partition then writes the input that `write_back` would have copied it to."""
        self._made[update] = self._made[write_back] = self._made[write_back.args[0]]

    def call(self, partition: Partition, free: set[Node], report: Report) -> None:
        if (compiled := partition.compiled) is None:
            return
        inputs, input_orders = [], []
        for info in compiled.inputs:
            port = partition.inputs.get(info.name)
            input_orders.append(port.order if port else ())
            if port:
                inputs.append(self._readable(port.node))
            else:
                number, dtype = partition.builder.scalars[info.name]
                inputs.append(
                    self._emit(torch.scalar_tensor, self._number(number), dtype=dtype, device=self._split.device)
                )
        ports, layouts = [], {}
        for info in compiled.outputs:
            port = partition.outputs[info.name]
            result = traced(port.node)
            strides = result.stride()
            if port.strides:
                strides = port.strides
            elif port.node in free:
                port = Port(port.node, order_of(info.layout, result.ndim))
                strides = dense_strides(formulas(result.shape), port.order)
            if port.node not in self._made:
                layouts[port.node] = tuple(self._list(result.shape)), tuple(self._list(strides)), result.dtype
                if port.node not in free:
                    self._new_as_traced.add(port.node)
            ports.append(port)
        self._allocate(layouts)
        outputs = [self._made[port.node] for port in ports]

        ops, symbols = partition.ops, list(self._split.symbols.sources)
        sources = self._split.sources_outside(ops)
        in_pytorch = cache(partial(stage_in_pytorch, self._split, self._kind, ops, sources, symbols, ports))
        note_failure = partial(report.fail_over, compiled, ops)
        stage = _core.Stage(compiled, input_orders, [port.order for port in ports])
        run = partition_runner(stage, in_pytorch, note_failure, self._kind, self._split.device)
        sizes = list(partition.builder.symbols)
        for_pytorch = [*map(self._as_it_is, sources), *map(self._number, symbols)]
        self._emit(run, inputs, outputs, self._list(sizes), for_pytorch)
        report.partitions[compiled] = self._split.symbols.example(sizes)

    def write_back(self, nodes: Sequence[Node]) -> None:
        """Each is a `copy_` into an input, and none reads what another writes, so a few kernels serve them all."""
        # With mixed types, PyTorch would copy each tensor by itself.
        by_type = defaultdict(list)
        for node in nodes:
            by_type[traced(node.args[0]).dtype].append(node)
        for alike in by_type.values():
            targets, sources = ([self.value(node.args[place]) for node in alike] for place in (0, 1))
            self._emit(torch._foreach_copy_, targets, sources)
            self._made.update(zip(alike, targets, strict=True))

    def finish(self, results: Any, takes_list: bool = False) -> Callable[..., Any]:
        self.graph.output(results)
        if takes_list:
            take_from_list(self.graph)
        function: Callable[..., Any] = GraphModule(self._split.module, self.graph).forward
        return function

    def _as_it_is(self, node: Node) -> Any:
        """With whatever strides it has."""
        return self._made[node] if node.op == "placeholder" else self.value(node)

    def _readable(self, node: Node) -> Any:
        """With its elements in memory as a kernel expects them."""
        made = self._as_it_is(node)
        # No guard checks an incoming gradient, which may be negated lazily.
        if self._kind == "backward" and node.op == "placeholder" and node.name.startswith("tangents"):
            return self.graph.call_method("resolve_neg", (made,))
        # Of several results, PyTorch traces some with the wrong type, as a 16-bit batch norm's statistics.
        if maker(node) is not node and maker(node) in self._split.reasons:
            return self.graph.call_method("to", (made, traced(node).dtype))
        return made

    def _allocate(self, layouts: dict[Node, Layout]) -> None:
        for node in filter(self._is_recycled, list(layouts)):
            shape, strides, dtype = layouts.pop(node)
            self._made[node] = self._emit(recycler(dtype), shape, strides)
        tensors = self._emit(allocator(self._split.device), tuple(layouts.values()))
        for place, node in enumerate(layouts):
            self._made[node] = self._emit(operator.getitem, tensors, place)

    def _is_recycled(self, node: Node) -> bool:
        result, symbols = traced(node), self._split.symbols
        is_large = math.prod(symbols.example(result.shape)) * result.dtype.itemsize >= LEAST_BYTES
        return self._kind != "inference" and result.device.type == "cpu" and is_large and symbols.is_dense(result)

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


def stage_in_pytorch(
    split: Split,
    kind: str,
    ops: Sequence[Node],
    sources: Sequence[Node],
    symbols: Sequence[Size],
    ports: Sequence[Port],
) -> Callable[..., Any]:
    """A function from the sources and the symbols to what the stage's partition would have written."""
    writer = Writer(split, kind, sources, symbols)
    for node in ops:
        writer.value(node)
    return writer.finish([writer.value(port.node) for port in ports])


def partition_runner(
    stage: _core.Stage,
    in_pytorch: Callable[[], Callable[..., Any]],
    note_failure: Callable[[Failure], None],
    kind: str,
    device: torch.device,
) -> Callable[..., None]:
    """A run may fail too, as new sizes need new kernels. If PyTorch can run the stage, it does so from then on.

    It is safe to start the stage again. A partition writes only its results, and updates.py lets one of those be an
    input only if the update may be made twice.
    """
    has_failed = False
    # On CUDA, activations come from PyTorch's pool, so that a forward and a backward graph use the same memory.
    allocate = allocator(device)

    def new_bytes(count: int) -> torch.Tensor:
        return allocate([((count,), (1,), torch.uint8)])[0]

    def run_in_pytorch(written: list[torch.Tensor], sources: list[Any]) -> None:
        for tensor, result in zip(written, in_pytorch()(*sources), strict=True):
            tensor.copy_(result)

    def run_partition(
        read: list[torch.Tensor], written: list[torch.Tensor], sizes: list[int], sources: list[Any]
    ) -> None:
        nonlocal has_failed
        if has_failed:
            return run_in_pytorch(written, sources)
        try:
            stage(read, written, sizes, new_bytes)
        except Error as error:
            try:
                run_in_pytorch(written, sources)
            except Exception:
                # The caller is at fault. But for a backward graph, the backend can get eager mode's very exception.
                if error.kind == "fault" and kind != "backward":
                    raise error from None
                raise
            has_failed = True
            note_failure(failure(error))

    return run_partition
