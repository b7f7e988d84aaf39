"""Puts a graph's nodes in as few stages as their order allows. PyTorch runs the even ones, and Tegula the odd ones."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from tegula.torch.builder import MAX_RANK, lack_of
from tegula.torch.lowering import LOWERINGS, VIEWS
from tegula.torch.sizes import SYMBOLIC, Symbols, traced

# In a module's `meta`: the reason for each operator whose decomposition raised an exception.
FAILED_DECOMPOSITIONS = "tegula_failed_decompositions"


def maker(node: Node) -> Node:
    """For one of several results, the op that makes them."""
    return node.args[0] if node.target is operator.getitem else node


def results_of(node: Node) -> list[Node]:
    """Those of several that are used, or else the op itself."""
    return list(node.users) if isinstance(traced(node), list | tuple) else [node]


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def written_by(node: Node) -> list[Node]:
    """The arguments that it updates in place."""
    if not mutates(node):
        return []
    formals = node.target._schema.arguments
    given = dict(zip((formal.name for formal in formals), node.args, strict=False)) | node.kwargs
    written = [given.get(formal.name) for formal in formals if formal.alias_info and formal.alias_info.is_write]
    return [each for each in tree_leaves(written) if isinstance(each, Node)]


def keeps_its_order(node: Node) -> bool:
    """Whether it may draw random numbers or have other effects, as anything may that is not ATen's."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return isinstance(node.target, torch._ops.OperatorBase)
    return node.target.namespace not in ("aten", "prims") or torch.Tag.nondeterministic_seeded in node.target.tags


class Split:
    def __init__(self, module: GraphModule, symbols: Symbols) -> None:
        self.module, self.symbols, graph = module, symbols, module.graph
        devices = [each.device for node in graph.nodes if isinstance(each := traced(node), torch.Tensor)]
        self.device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
        calls = (node for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem)
        self.ops = [node for node in calls if not self.is_formula(node)]
        # For each op that is left to PyTorch, what Tegula lacks.
        self.reasons = {node: reason for node in self.ops if (reason := self._obstacle(node))}

    def is_formula(self, node: Node) -> bool:
        return isinstance(traced(node), (*SYMBOLIC, int, float)) and self.symbols.determine(traced(node))

    def is_view(self, node: Node) -> bool:
        """A view is in no stage. Whoever reads it makes it, so that it is never copied and keeps its aliasing."""
        return str(maker(node).target) in VIEWS and maker(node) not in self.reasons

    def sources(self, node: Node) -> Iterator[Node]:
        """What the node reads, looking through views."""
        for read in node.all_input_nodes:
            if self.is_view(read):
                yield from self.sources(read)
            elif not self.is_formula(read):
                yield read

    def sources_outside(self, ops: Sequence[Node]) -> list[Node]:
        """What these ops read, and do not make."""
        inside = set(ops)
        return list(dict.fromkeys(each for node in ops for each in self.sources(node) if maker(each) not in inside))

    def stages(self) -> list[list[Node]]:
        reads = {node: [maker(each) for each in self.sources(node)] for node in self.ops if not self.is_view(node)}
        stage_of: dict[Node, int] = {}
        floor = last_ordered = 0
        for node, sources in reads.items():
            stage = max([floor, *(stage_of.get(each, 0) for each in sources)])
            is_ordered = node in self.reasons and keeps_its_order(node)
            stage = max([stage, *(stage_of.values() if mutates(node) else [last_ordered] if is_ordered else [])])
            stage_of[node] = stage + (stage % 2 == (node in self.reasons))
            floor = stage_of[node] if mutates(node) else floor
            last_ordered = stage_of[node] if is_ordered else last_ordered
        self._delay(reads, stage_of)
        stages: list[list[Node]] = [[] for _ in range(max(stage_of.values(), default=0) + 1)]
        for node, stage in stage_of.items():
            stages[stage].append(node)
        return stages

    def _delay(self, reads: Mapping[Node, list[Node]], stage_of: dict[Node, int]) -> None:
        """Moves Tegula's ops to their first reader's stage, where they can fuse with it, or be folded into weights."""
        first_read: dict[Node, int] = {}
        next_mutation = max(stage_of.values(), default=0) + 1
        for node in reversed(list(reads)):
            if node not in self.reasons and node in first_read:
                latest = min(first_read[node], next_mutation)
                stage_of[node] = latest - (latest % 2 == 0)
            next_mutation = stage_of[node] if mutates(node) else next_mutation
            for source in reads[node]:
                first_read[source] = min(first_read.get(source, stage_of[node]), stage_of[node])

    def _obstacle(self, node: Node) -> str:
        if str(node.target) not in LOWERINGS:
            failed: Mapping[Any, str] = self.module.meta[FAILED_DECOMPOSITIONS]
            return failed.get(node.target, "updates in place" if mutates(node) else "this operator")
        results = results_of(node)
        operands = [traced(each) for each in node.all_input_nodes]
        if any(each is None for each in [traced(node), *operands]):
            return "tensors whose shapes were not traced"
        if node.target is torch.ops.aten.cat.default:
            operands = [each for each in operands if 0 not in self.symbols.example(each.shape)]
        for value in tree_leaves([*operands, *map(traced, results)]):
            if reason := self._lacks(value):
                return reason
        # Such an op sees the storage around a tensor too.
        if any("as_strided" in str(user.target) for each in results for user in each.users) and not all(
            self.symbols.is_dense(traced(each)) and self.symbols.example([traced(each).storage_offset()]) == [0]
            for each in results
        ):
            return "a result that is part of a larger storage"
        return ""

    def _lacks(self, value: Any) -> str:
        if not isinstance(value, torch.Tensor):
            return "" if self.symbols.determine(value) else "numbers that depend on data"
        if lack := lack_of(value.dtype):
            return lack
        if value.layout != torch.strided or value.is_neg():
            return "tensors that are not plain arrays"
        if value.ndim > MAX_RANK:
            return f"tensors of more than {MAX_RANK} axes"
        if value.device != self.device:
            return f"tensors on {value.device} in a graph for {self.device}"
        if not self.symbols.determine(*value.shape, *value.stride()):
            return "shapes that depend on data"
        return "empty tensors" if 0 in self.symbols.example(value.shape) else ""
