"""The sizes in a traced graph, as numbers or as formulas of its inputs. Reading them adds no guard."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.symbol import SymT, symbol_is_type

Size: TypeAlias = Any  # an int, or a SymPy expression
Order: TypeAlias = tuple[int, ...]  # axes, from the outermost in memory

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
ROW_ALIGNMENT, CACHE_LINE_BYTES, SHORTEST_PADDED_ROW = 16, 128, 1024


def traced(node: Node) -> Any:
    """What stood for the node's result while it was traced, if that is known."""
    if "val" not in node.meta and node.target is operator.getitem and (results := traced(node.args[0])):
        return results[node.args[1]]
    return node.meta.get("val")


def is_on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def formula(number: Any) -> Size:
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    return expression if expression.free_symbols else number.node.pytype(expression)


def formulas(numbers: Sequence[Any]) -> list[Size]:
    return [formula(number) for number in numbers]


def is_formula(number: Size) -> bool:
    return isinstance(number, sympy.Basic) and bool(number.free_symbols)


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """Axes of one element, and those that repeat, stay where they are."""
    movable = [axis for axis in range(len(shape)) if shape[axis] != 1 and strides[axis] != 0]
    moved = iter(sorted(movable, key=lambda axis: -strides[axis]))
    return tuple(next(moved) if axis in movable else axis for axis in range(len(shape)))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def dense_strides(shape: Sequence[Size], order: Order) -> list[Size]:
    return [math.prod(shape[axis] for axis in order[place + 1 :]) for place in inverse(order)]


def strides_with_gaps(shape: Sequence[int], strides: Sequence[Size], order: Order) -> list[int]:
    """In that order, for contiguous rows that lie apart, as those of a slice do. Empty for any other tensor."""
    moving = [axis for axis in order if shape[axis] != 1]
    if any(map(is_formula, strides)) or not moving or strides[moving[-1]] != 1:
        return []
    gaps = [strides[outer] - strides[inner] * shape[inner] for outer, inner in itertools.pairwise(moving)]
    return [strides[axis] for axis in order] if any(gaps) and min(gaps) >= 0 else []


def padded_strides(tensor: torch.Tensor) -> list[int]:
    """Row-major ones that align each row. Empty unless the rows are long, and would otherwise not be aligned."""
    shape, run = formulas(tensor.shape), ROW_ALIGNMENT // tensor.dtype.itemsize
    if len(shape) < 2 or any(map(is_formula, shape)) or shape[-1] < SHORTEST_PADDED_ROW or shape[-1] % run == 0:
        return []
    line = CACHE_LINE_BYTES // tensor.dtype.itemsize
    return dense_strides([*shape[:-1], -(-shape[-1] // line) * line], tuple(range(len(shape))))


class Symbols:
    """Where a graph's arguments hold each symbol, and its value in one call."""

    def __init__(self, graph: Graph, arguments: Sequence[Any]) -> None:
        # A source is an argument that is the number, or else a tensor with a method and an axis.
        self.sources: dict[sympy.Symbol, tuple[Node, str, int]] = {}
        self.values: dict[sympy.Symbol, sympy.Integer] = {}
        for node, argument in zip(graph.find_nodes(op="placeholder"), arguments, strict=True):
            value = traced(node)
            # A jagged tensor's ragged size is no number, and the token that orders effects is no tensor.
            if isinstance(value, torch.SymInt) and isinstance(argument, int):
                self._note(value, argument, (node, "", 0))
            elif isinstance(argument, torch.Tensor) and argument.layout == torch.strided and not argument.is_nested:
                for method in ("size", "stride"):
                    for axis, number in enumerate(getattr(value, method)()):
                        self._note(number, getattr(argument, method)(axis), (node, method, axis))

    def _note(self, number: Any, value: int, source: tuple[Node, str, int]) -> None:
        symbol = formula(number)
        if isinstance(symbol, sympy.Symbol) and symbol_is_type(symbol, SymT.SIZE) and symbol not in self.sources:
            self.sources[symbol], self.values[symbol] = source, sympy.Integer(value)

    def determine(self, *numbers: Any) -> bool:
        return all(not is_formula(each) or each.free_symbols <= self.sources.keys() for each in formulas(numbers))

    def example(self, numbers: Sequence[Any]) -> list[int]:
        """What depends on data counts as 1."""
        found = (each.xreplace(self.values) if is_formula(each) else each for each in formulas(numbers))
        return [1 if is_formula(each) else int(each) for each in found]

    def order(self, tensor: torch.Tensor) -> Order:
        return memory_order(self.example(tensor.shape), self.example(tensor.stride()))

    def is_dense(self, tensor: torch.Tensor) -> bool:
        shape, strides = self.example(tensor.shape), self.example(tensor.stride())
        dense = dense_strides(shape, memory_order(shape, strides))
        return all(extent == 1 or a == b for extent, a, b in zip(shape, strides, dense, strict=True))


def evaluator(expression: sympy.Basic, symbols: Sequence[sympy.Symbol]) -> Callable[..., Any]:
    source = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expression)}"
    function: Callable[..., Any] = eval(source, {"__name__": __name__, "math": math, "torch": torch})
    function.__name__ = "evaluate"
    return function
