import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tegula import _core
from tegula._arrays import Array, empty, first_tensor
from tegula._core import note_writes, readable, writable
from tegula._devices import device_name
from tegula._error import Error

Path: TypeAlias = str | os.PathLike[str]
_DeviceFor: TypeAlias = Callable[[Any], _core.Device]

# Of each operator. Kernels are cached apart from this, so a call that misses only plans again.
_KEPT_PLANS = 64
# It means nothing to a custom operator.
_OPSET = 21


class Kernel:
    """A plugin's `tg::Kernel`."""

    def __init__(self, _kernel: _core.Kernel, _device_for: _DeviceFor) -> None:
        self._kernel, self._device_for = _kernel, _device_for

    def __call__(self, *arguments: Any) -> None:
        """Takes an array for each In, Out and InOut, a list of arrays for Args, and a number for a Scalar.

        A Python int is passed as int64 and a float as float32; a NumPy scalar keeps its type.
        """
        values = [self._converted(value, place) for place, value in enumerate(arguments, 1)]
        lists = [value if isinstance(value, list) else [value] for value in values]
        tensor = first_tensor(item for items in lists for item in items)
        try:
            self._kernel(self._device_for(tensor), values)
        finally:  # a kernel may write before it faults
            if tensor is not None:
                note_writes(
                    item for place, items in enumerate(lists) if self._kernel.may_write(place) for item in items
                )

    def _converted(self, value: Any, place: int) -> Any:
        label = f'argument {place} of kernel "{self._kernel.name}"'
        if isinstance(value, np.generic | bool):
            return (np.asarray(value),)
        if isinstance(value, float):
            return (np.asarray(value, np.float32),)
        if isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise Error(f"{label} does not fit in int64: {value}")
            return (np.asarray(value, np.int64),)
        if isinstance(value, list | tuple):
            return [writable(item, label) for item in value]
        return writable(value, label)

    def __repr__(self) -> str:
        return f"<tegula.Kernel {self._kernel.name}>"


class Operator:
    """A plugin's `tg::CustomOp`."""

    def __init__(self, _op: _core.CustomOp, _device_for: _DeviceFor) -> None:
        self._op, self._device_for, self._defaults = _op, _device_for, _op.attributes
        self._plans: dict[object, tuple[_core.CompiledPartition, list[int], list[tuple[str, list[int]]]]] = {}

    def __call__(self, /, *inputs: Array, **attributes: Any) -> Any:
        """Gives the output, or a tuple if there are several: tensors if any input is one, else NumPy arrays."""
        kind = self._op.kind
        if len(inputs) != self._op.inputs:
            raise Error(f"{kind} takes {self._op.inputs} input{'s' * (self._op.inputs != 1)}, got {len(inputs)}")
        arrays = [readable(value, f"input {place} of {kind}") for place, value in enumerate(inputs, 1)]
        forms = tuple(_core.describe(array) for array in arrays)
        attributes = {name: self._attribute(name, value) for name, value in attributes.items()}
        tensor = first_tensor(arrays)
        device = self._device_for(tensor)
        key = (device, forms, tuple((name, _identity(value)) for name, value in attributes.items()))
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(device, forms, attributes)
        compiled, order, results = plan
        outputs = [empty(dtype, shape, tensor) for dtype, shape in results]
        compiled([arrays[place] for place in order], outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _attribute(self, name: str, value: Any) -> Any:
        if name not in self._defaults:
            raise Error(f"{self._op.kind} has no attribute {name!r}; it has {list(self._defaults) or 'none'}")
        default = self._defaults[name]
        if isinstance(default, np.ndarray):
            return np.asarray(value)
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        if isinstance(default, float) and isinstance(value, int):
            return float(value)
        if isinstance(value, list | tuple) and isinstance(default, list) and default and isinstance(default[0], float):
            return [float(item) for item in value]
        return value

    def _plan(
        self, device: _core.Device, forms: tuple[tuple[str, tuple[int, ...]], ...], attributes: dict[str, Any]
    ) -> tuple[_core.CompiledPartition, list[int], list[tuple[str, list[int]]]]:
        infos = [_core.TensorInfo(f"input {place}", *form) for place, form in enumerate(forms, 1)]
        names = [info.name for info in infos]
        outputs = [f"output {place + 1}" for place in range(self._op.count_outputs(infos, attributes))]
        graph = _core.Graph(_OPSET, [self._op])
        for info in infos:
            graph.add_tensor(info.name, info.dtype, info.shape)
        graph.add_op(self._op.kind, names, outputs, attributes)
        (partition,) = graph.get_partitions(device)
        if not partition.supported:
            raise Error("; ".join(partition.reasons), "unsupported")
        compiled = partition.compile()
        order = [names.index(info.name) for info in compiled.inputs]
        shapes = compiled.output_shapes([forms[place][1] for place in order])
        assert [info.name for info in compiled.outputs] == outputs
        return compiled, order, [(info.dtype, shape) for info, shape in zip(compiled.outputs, shapes, strict=True)]

    def __repr__(self) -> str:
        return f"<tegula.Operator {self._op.kind}>"


def _identity(value: Any) -> object:
    """Equal only for attributes that are the same, unlike 0.0 and -0.0."""
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


@dataclass(frozen=True)
class Plugin:
    """What a shared library exports: its kernels by name, and its custom operators by kind."""

    kernels: Mapping[str, Kernel]
    ops: Mapping[str, Operator]


def load_plugin(path: Path, device: str | None = None, *, threads: int | None = None) -> Plugin:
    """Loads a library that uses TEGULA_PLUGIN or TEGULA_KERNELS, which runs its code.

    Calls on CUDA tensors run where those are. Others run on `device`, which is as for `load`.
    """
    for_host = _core.Device(device_name(device), threads or 0)
    named = functools.cache(_core.Device)

    def device_for(tensor: Any) -> _core.Device:
        return named(str(tensor.device)) if tensor is not None and tensor.is_cuda else for_host

    ops, kernels = _core.load_plugin(path)
    return Plugin(
        {kernel.name: Kernel(kernel, device_for) for kernel in kernels},
        {op.kind: Operator(op, device_for) for op in ops},
    )
