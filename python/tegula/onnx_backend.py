"""ONNX's backend interface (`onnx.backend.base.Backend`), as a module. It needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import tegula
from tegula import _core

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: tegula.Model) -> None:
        self._model = model
        self._names = [info.name for info in model.outputs]
        self._outputs = base.namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, or in order, or the only one. The outputs go by index or by name."""
        if not isinstance(inputs, Mapping):
            inputs = _named([info.name for info in self._model.inputs], inputs)
        results = self._model.run(inputs)
        return self._outputs(*(results[name] for name in self._names))


def _named(names: list[str], inputs: Any) -> dict[str, Any]:
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise tegula.Error(f"expected the inputs {names}, got {len(arrays)} of them")
    return dict(zip(names, arrays, strict=True))


def _device_name(device: str) -> str:
    """ONNX says "CPU", "CUDA" or "CUDA:1". Our own names pass too."""
    kind, _, index = device.partition(":")
    return kind.lower() + (f":{index}" if index not in ("", "0") else "")


def supports_device(device: str) -> bool:
    try:
        _core.Device(_device_name(device))
    except tegula.Error as error:
        if error.kind != "device":
            raise
        return False
    return True


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """The options are those of `tegula.load`."""
    # ONNX's test runner passes its tolerances on.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(tegula.load(model.SerializeToString(), _device_name(device), **options))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether Tegula has all that the model needs. It finds out by preparing it."""
    try:
        prepare(model, device, **options)
    except tegula.Error as error:
        if error.kind not in ("unsupported", "device"):
            raise
        return False
    return True


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node on NumPy arrays, by default in the onnx package's newest opset. It infers `outputs_info`."""
    if not isinstance(inputs, Mapping):
        inputs = _named([name for name in node.input if name], inputs)
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
    versions = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "node", declared, outputs),
        opset_imports=[onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()],
    )
    return run_model(model, arrays, device, **options)
