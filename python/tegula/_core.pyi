"""The C++ API, as the package needs it. Private: it may change in any release.

An element type is named as in NumPy and PyTorch: "bool", "int64", "bfloat16", "float32". An array is anything with
DLPack or the buffer protocol, with any strides, and is never copied on the way in. Whatever compiles or runs releases
the GIL.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, final

from tegula._error import Error as Error

_Array: TypeAlias = Any
_Attribute: TypeAlias = int | float | str | Sequence[int] | Sequence[float] | _Array
_Extent: TypeAlias = int | str | None

__version__: str

def devices() -> list[tuple[str, bool, str]]: ...
def is_tensor(value: object) -> bool: ...
def readable(value: object, label: str) -> object: ...
def writable(value: object, label: str) -> object: ...
def note_writes(values: Iterable[object]) -> None: ...
def describe(array: _Array) -> tuple[str, tuple[int, ...]]:
    """Its element type and shape."""

@final
class Device:
    def __init__(self, name: str = "", threads: int = 0, tf32: bool = False) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def threads(self) -> int: ...

@final
class TensorInfo:
    """`layout` is 0 for row-major, and otherwise opaque."""

    def __init__(self, name: str, dtype: str, shape: Sequence[_Extent]) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[_Extent]: ...
    @property
    def layout(self) -> int: ...

@final
class KernelInfo:
    @property
    def name(self) -> str: ...
    @property
    def nodes(self) -> list[str]: ...
    @property
    def schedule(self) -> str: ...
    @property
    def declined(self) -> list[str]: ...
    @property
    def predicted_ms(self) -> float: ...

@final
class CompiledPartition:
    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...
    def output_shapes(self, inputs: Sequence[Sequence[int]]) -> list[list[int]]: ...
    def explain(self, symbols: Sequence[int] = ...) -> list[KernelInfo]: ...
    def __call__(self, inputs: Sequence[_Array], outputs: Sequence[_Array], stream: int | None = None) -> None:
        """Writes `outputs`; both lists are in the partition's order.

        With arrays on the host it blocks, and on cpu runs on the calling thread. With CUDA arrays it launches on
        `stream`, by default PyTorch's current one. It ignores `requires_grad` and PyTorch's lazy negation.
        """

@final
class Stage:
    """A partition from a GraphBuilder. It sees each tensor with its axes in the order that is given for it."""

    def __init__(
        self, compiled: CompiledPartition, input_orders: Sequence[Sequence[int]], output_orders: Sequence[Sequence[int]]
    ) -> None: ...
    def __call__(
        self,
        inputs: Sequence[_Array],
        outputs: Sequence[_Array],
        symbols: Sequence[int],
        new_bytes: Callable[[int], _Array],
    ) -> None:
        """As a call of the partition. It needs the values of the `symbols`, in the order in which they were made.

        On CUDA, a failed check is a device-side assert, and `new_bytes` makes a tensor of so many bytes for the call's
        activations.
        """

@final
class Partition:
    @property
    def supported(self) -> bool: ...
    @property
    def reasons(self) -> list[str]: ...
    def compile(self) -> CompiledPartition: ...

@final
class Graph:
    def __init__(self, opset: int, custom_ops: Sequence[CustomOp] = ...) -> None: ...
    def add_tensor(self, name: str, dtype: str, shape: Sequence[_Extent]) -> None: ...
    def add_constant(self, name: str, array: _Array) -> None:
        """The array is on the host. The graph and its partitions keep it alive; a compiled one has its own copy."""

    def add_op(
        self,
        kind: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, _Attribute] = ...,
        name: str = "",
    ) -> None: ...
    def mark_output(self, name: str) -> None: ...
    def get_partitions(self, device: Device) -> list[Partition]: ...

@final
class Dim:
    """A formula of one graph's symbols."""

    def __init__(self, number: int) -> None: ...
    def __add__(self, other: Dim) -> Dim: ...
    def __sub__(self, other: Dim) -> Dim: ...
    def __mul__(self, other: Dim) -> Dim: ...
    def __floordiv__(self, other: Dim) -> Dim: ...
    def minimum(self, other: Dim) -> Dim: ...
    def maximum(self, other: Dim) -> Dim: ...
    @property
    def text(self) -> str:
        """Empty if it is a constant."""

@final
class GraphValue:
    @property
    def dtype(self) -> str:
        """As the graph IR names it: "f32"."""

@final
class GraphBuilder:
    """Builds graph IR, as `tegula::detail::GraphBuilder` does."""

    def __init__(self) -> None: ...
    def set_origin(self, origin: str) -> None: ...
    def allow_tf32(self, allows: bool) -> None: ...
    def call(self, function: str, arguments: Sequence[Any]) -> object:
        """An argument or a result is None, a number, a string, a Dim, a GraphValue, or a list of those."""

    def constant(self, array: _Array) -> GraphValue:
        """The array is on the host. The builder keeps it alive until it has compiled, which copies it."""

    def custom(
        self, op: CustomOp, inputs: Sequence[GraphValue], attributes: Mapping[str, _Attribute]
    ) -> list[GraphValue]: ...
    def gradients(
        self, inputs: Sequence[GraphValue], gradient: GraphValue, forward: Callable[[list[GraphValue]], GraphValue]
    ) -> list[GraphValue]: ...
    def compile(self, device: Device, fuse: bool, winograd: bool, tune: bool) -> CompiledPartition: ...

@final
class CustomOp:
    @property
    def kind(self) -> str: ...
    @property
    def inputs(self) -> int: ...
    @property
    def attributes(self) -> dict[str, _Attribute]:
        """Those that an op may set, with their defaults."""

    def count_outputs(self, inputs: Sequence[TensorInfo], attributes: Mapping[str, _Attribute]) -> int:
        """The inputs' extents are fixed."""

@final
class Kernel:
    @property
    def name(self) -> str: ...
    def may_write(self, index: int) -> bool: ...
    def __call__(self, device: Device, arguments: Sequence[Any]) -> None:
        """An argument is an array, a list of arrays for Args, or a tuple of one 0-d array for a Scalar."""

def load_plugin(path: str | os.PathLike[str]) -> tuple[list[CustomOp], list[Kernel]]: ...

@final
class Model:
    def __init__(
        self,
        source: bytes | str | os.PathLike[str],
        device: str,
        threads: int,
        custom_ops: Sequence[CustomOp],
        dtype: str,
        fuse: bool,
        winograd: bool,
        tune: bool,
    ) -> None: ...
    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...
    @property
    def device(self) -> Device: ...
    def explain(self, shapes: Mapping[str, Sequence[int]]) -> list[KernelInfo]: ...
    def prepare(self, least: Mapping[str, Sequence[int]], greatest: Mapping[str, Sequence[int]]) -> None: ...
    def run(
        self,
        inputs: Mapping[str, _Array],
        outputs: dict[str, _Array] | None,
        empty: Callable[[str, list[int], _Array], _Array],
    ) -> dict[str, _Array]:
        """The caller has checked the names. `empty` gets a type, a shape and the first input that is a tensor."""
