"""The table of lowerings.

A lowering takes the call and then all the op's arguments, in its schema's order. It returns a value for each result, of
any type, or raises `Declined`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx import Node

from tegula.torch.builder import Builder, Operand, Value, working_type
from tegula.torch.sizes import Size, Symbols, formulas

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[str, Callable[..., Any]] = {}  # by the name of an overload: "aten.add.Tensor"
VIEWS: set[str] = set()  # those that cost nothing, so that Tegula and PyTorch each run them for their own ops


@dataclass(frozen=True)
class Call:
    builder: Builder
    node: Node
    symbols: Symbols

    @property
    def result(self) -> torch.Tensor:
        """The first, as it was traced."""
        traced = self.node.meta["val"]
        return traced if isinstance(traced, torch.Tensor) else traced[0]

    @property
    def dtype(self) -> torch.dtype:
        return self.result.dtype

    @property
    def shape(self) -> list[Size]:
        return formulas(self.result.shape)

    def promoted(self, operand: Operand) -> Value:
        """In the type that the result is computed in, after any rounding to the result's own."""
        # A GPU's kernels convert a tensor of rank 0 as they do any other, unless it is on the host.
        is_scalar = not isinstance(operand, Value) or (operand.rank == 0 and not self._has_scalar_on_gpu())
        if is_scalar and self._keeps_scalars_wide():
            return self.builder.operand(operand, working_type(self.dtype))
        return self.builder.operand(operand, self.dtype).widened()

    def _has_scalar_on_gpu(self) -> bool:
        examples = (each.meta.get("val") for each in self.node.all_input_nodes)
        return any(torch.is_tensor(each) and each.is_cuda and each.ndim == 0 for each in examples)

    def _keeps_scalars_wide(self) -> bool:
        """Most of eager mode's kernels round a scalar to the 16 bits of the tensor beside it, but these do not."""
        name = self.node.target._opname
        if name in ("add", "sub", "rsub"):
            return bool(self.result.is_cuda)
        return name in ("mul", "div", "true_divide", "floor_divide", "leaky_relu", "threshold_backward")


def overloads(names: str) -> list[str]:
    """Of "add.Tensor relu prims::iota"."""
    full = (name if "::" in name else f"aten::{name}" for name in names.split())
    return [(name if "." in name else f"{name}.default").replace("::", ".") for name in full]


def lowers(names: str, view: bool = False) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(overloads(names), lowering))
        VIEWS.update(overloads(names) if view else [])
        return lowering

    return register


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """None of them means all."""
    chosen = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(axis % x.rank for axis in chosen) if x.rank else []
