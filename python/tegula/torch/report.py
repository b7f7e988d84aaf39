"""Says which ops ran where."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from tegula import _core
from tegula.torch.failures import Failure
from tegula.torch.sizes import traced
from tegula.torch.stages import Split

PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "addbmm", "_int_mm", "_scaled_mm"}

listeners: list[list["Report"]] = []


@dataclass(frozen=True)
class Op:
    """`reason` is what Tegula lacks if PyTorch runs the op, and else empty."""

    name: str
    operator: str
    arithmetic: int
    reason: str

    @property
    def failed(self) -> bool:
        """Whether Tegula meant to run it, and met the error that `reason` quotes."""
        return isinstance(self.reason, Failure)


@dataclass(eq=False)
class Report:
    """Of one graph, whose `kind` is "inference", "forward" or "backward". The figures are for its first call."""

    kind: str
    ops: tuple[Op, ...]
    # With the values of their symbols.
    partitions: dict[_core.CompiledPartition, list[int]] = field(default_factory=dict, repr=False)

    @property
    def share(self) -> float:
        """Of the arithmetic, from 0 to 1, that Tegula does."""
        total = sum(op.arithmetic for op in self.ops)
        return sum(op.arithmetic for op in self.ops if not op.reason) / total if total else 1.0

    def explain(self) -> list[list[_core.KernelInfo]]:
        """The kernels of each partition."""
        return [partition.explain(symbols) for partition, symbols in self.partitions.items()]

    def fail_over(self, partition: _core.CompiledPartition, nodes: Sequence[Node], reason: Failure) -> None:
        """PyTorch has taken over a partition that failed as it ran."""
        names = {node.name for node in nodes}
        self.ops = tuple(replace(op, reason=reason) if op.name in names else op for op in self.ops)
        self.partitions.pop(partition, None)

    def __str__(self) -> str:
        counts = Counter((op.operator, op.reason) for op in self.ops)
        ours = ", ".join(f"{count} {name}" for (name, reason), count in counts.most_common() if not reason)
        return "\n".join(
            [
                f"{self.kind} graph: {self.share:.1%} of the arithmetic in Tegula, partitions: {len(self.partitions)}",
                f"  Tegula: {ours or 'nothing'}",
                *(f"  PyTorch: {n} {name}, as Tegula lacks {why}" for (name, why), n in counts.most_common() if why),
            ]
        )


@contextmanager
def reports() -> Iterator[list[Report]]:
    """Gives a list that gets a report for each graph that runs meanwhile, on any thread."""
    found: list[Report] = []
    listeners.append(found)
    try:
        yield found
    finally:
        listeners[:] = [each for each in listeners if each is not found]


def arithmetic(node: Node, split: Split) -> int:
    """Two for each multiply-add of a product. Any other op counts the elements of its largest result or operand."""

    def shapes(nodes: Sequence[object]) -> list[list[int]]:
        values = tree_leaves([traced(each) for each in tree_leaves(list(nodes)) if isinstance(each, Node)])
        return [split.symbols.example(each.shape) for each in values if isinstance(each, torch.Tensor)]

    name = getattr(node.target, "_opname", "")
    operands, results = shapes(node.args), shapes([node])
    if name in PRODUCTS:
        a, b = operands[1:3] if name.startswith(("add", "badd")) else operands[:2]
        return 2 * math.prod(a) * (b[-1] if len(b) > 1 else 1)
    if name == "convolution":
        return 2 * math.prod(operands[0] if node.args[6] else results[0]) * math.prod(operands[1][1:])
    if name == "convolution_backward":
        return 2 * sum(node.args[-1][:2]) * math.prod(operands[node.args[7]]) * math.prod(operands[2][1:])
    if name.startswith(("attention", "_scaled_dot_product")):
        queries, keys, values = shapes(
            node.args[2:] if name == "attention_backward" else node.args[name.endswith("backward") :]
        )[:3]
        products = 5 if name.endswith("backward") else 2
        return products * math.prod(queries[:-1]) * keys[-2] * (keys[-1] + values[-1])
    if name.startswith(("mkldnn_rnn_layer", "_cudnn_rnn")):
        weights = sum(math.prod(each) for each in operands[1:] if len(each) == 2 and each[0] % 4 == 0)
        return 2 * math.prod(operands[0][:-1]) * weights
    looks_up = name in ("embedding", "index", "_unsafe_index", "index_select", "gather")
    return max(map(math.prod, results + ([] if looks_up else operands)), default=0)


def operator_of(node: Node) -> str:
    target = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    if hasattr(target, "_opname"):
        return str(target).removesuffix(".default")
    return getattr(target, "__name__", str(target))


def report_of(kind: str, split: Split, stages: Sequence[Sequence[Node]]) -> Report:
    def describe(node: Node) -> Op:
        return Op(node.name, operator_of(node), arithmetic(node, split), split.reasons.get(node, ""))

    return Report(kind, tuple(describe(node) for stage in stages for node in stage))


def report_of_failure(kind: str, graph: Graph, reason: Failure) -> Report:
    """For a graph that could not even be split. Its arithmetic is unknown, so each op counts as 1."""
    calls = (node for node in graph.nodes if node.op == "call_function")
    return Report(kind, tuple(Op(node.name, operator_of(node), 1, reason) for node in calls))
