import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import index

import numpy as np

from tegula import _core
from tegula._arrays import Array, empty
from tegula._devices import device_name
from tegula._error import Error
from tegula._plugin import Path, Plugin, load_plugin


@dataclass(frozen=True)
class TensorInfo:
    """`dtype` is NumPy's and PyTorch's name. An extent that varies is a name, a formula or None."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]


@dataclass(frozen=True)
class KernelInfo:
    """One launch: the nodes that it computes, its tile sizes, and why a neighbour did not join it."""

    name: str
    nodes: tuple[str, ...]
    schedule: str
    declined: tuple[str, ...]
    predicted_ms: float


def _described(infos: list[_core.TensorInfo]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(info.name, info.dtype, tuple(info.shape)) for info in infos)


class Model:
    """A compiled ONNX model, from `load`. Any number of threads may use it at once."""

    def __init__(self, _model: _core.Model) -> None:
        self._model = _model
        self._inputs, self._outputs = _described(_model.inputs), _described(_model.outputs)
        self._input_names = dict.fromkeys(info.name for info in self._inputs).keys()
        self._output_names = dict.fromkeys(info.name for info in self._outputs).keys()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """In the file's order."""
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """In the file's order."""
        return self._outputs

    @property
    def device(self) -> str:
        return self._model.device.name

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Gives the outputs by name: PyTorch tensors if any input is one, and otherwise NumPy arrays.

        `outputs` has arrays to write some of them to. If one is also the input that it updates, as a KV cache may be,
        only what changes is written. With CUDA tensors it launches on PyTorch's current stream. Otherwise it blocks.
        """
        if not (type(inputs) is dict or isinstance(inputs, Mapping)) or inputs.keys() != self._input_names:
            raise self._refusal(inputs)
        if outputs and not outputs.keys() <= self._output_names:
            unknown = next(name for name in outputs if name not in self._output_names)
            raise Error(f"the output {unknown!r} is unknown; the outputs are: {list(self._output_names)}")
        return self._model.run(inputs, dict(outputs) if outputs else None, empty)

    def prepare(self, shapes: Mapping[str, Sequence[int | tuple[int, int]]]) -> None:
        """Compiles now all that inputs of these shapes need. An extent may be a pair: its least and greatest value."""
        try:
            pairs = {name: [np.broadcast_to(each, 2).tolist() for each in shape] for name, shape in shapes.items()}
            least, greatest = ({name: [index(pair[end]) for pair in pairs[name]] for name in pairs} for end in (0, 1))
        except (AttributeError, TypeError, ValueError):
            raise Error(f"expected shapes by name, as in {{'ids': [1, (1, 256)]}}, got {shapes!r}") from None
        self._model.prepare(least, greatest)

    def explain(self, shapes: Mapping[str, Sequence[int]] | None = None) -> list[KernelInfo]:
        """The kernels that inputs of these shapes would run. An input left out takes typical extents."""
        return [
            KernelInfo(kernel.name, tuple(kernel.nodes), kernel.schedule, tuple(kernel.declined), kernel.predicted_ms)
            for kernel in self._model.explain(dict(shapes or {}))
        ]

    def __repr__(self) -> str:
        return f"<tegula.Model on {self.device}: {list(self._input_names)} -> {list(self._output_names)}>"

    def _refusal(self, inputs: object) -> Error:
        if not isinstance(inputs, Mapping):
            problem = f"expected a dict of arrays by name, got {type(inputs).__name__}"
        elif unknown := [name for name in inputs if name not in self._input_names]:
            problem = f"the input {unknown[0]!r} is unknown"
        else:
            problem = next(f"the input '{name}' is missing" for name in self._input_names if name not in inputs)
        expected = ", ".join(f"{info.name!r} {info.dtype}{list(info.shape)}" for info in self._inputs)
        return Error(f"{problem}; the inputs are: {expected or 'none'}")


def load(
    model: Path | bytes | bytearray | memoryview,
    device: str | None = None,
    *,
    threads: int | None = None,
    plugins: Iterable[Plugin | Path] | None = None,
    dtype: object = "float32",
    fuse: bool = True,
    winograd: bool = True,
    tune: bool = False,
) -> Model:
    """Compiles an ONNX model, from its path or its bytes.

    `device` is a name from `devices()`; by default TEGULA_DEVICE, else "cpu". `plugins` supply custom operators. A
    16-bit `dtype`, NumPy's or PyTorch's or its name, keeps a float32 model's weights and activations in that type.
    `fuse` lets neighbouring operators share a kernel, `winograd` lets 3x3 convolutions trade a little accuracy for
    speed, and `tune` times each kernel's best few schedules.
    """
    if isinstance(model, bytearray | memoryview):
        model = bytes(model)
    if not isinstance(model, bytes | str | os.PathLike):
        raise Error(f"expected a model's path or bytes, got {type(model).__name__}")
    if isinstance(plugins, Plugin | str | os.PathLike):
        plugins = [plugins]
    loaded = [plugin if isinstance(plugin, Plugin) else load_plugin(plugin) for plugin in plugins or ()]
    ops = [operator._op for plugin in loaded for operator in plugin.ops.values()]
    type_name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return Model(_core.Model(model, device_name(device), threads or 0, ops, type_name, fuse, winograd, tune))
