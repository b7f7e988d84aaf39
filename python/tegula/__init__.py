"""Tegula, a tile compiler for AI workloads: runs ONNX models and C++ kernels on NumPy arrays and PyTorch tensors."""

import importlib as _importlib
import typing as _typing

from tegula import _openmp  # noqa: F401  (before the library)
from tegula._core import __version__ as __version__
from tegula._devices import DeviceInfo, devices
from tegula._error import Error
from tegula._model import KernelInfo, Model, TensorInfo, load
from tegula._plugin import Kernel, Operator, Plugin, load_plugin

__all__ = [
    "DeviceInfo",
    "Error",
    "Kernel",
    "KernelInfo",
    "Model",
    "Operator",
    "Plugin",
    "TensorInfo",
    "devices",
    "load",
    "load_plugin",
]

if _typing.TYPE_CHECKING:
    from tegula import onnx_backend as onnx_backend
    from tegula import torch as torch
else:

    def __getattr__(name):
        # These two import large packages, which need not be installed.
        if name in ("onnx_backend", "torch"):
            return _importlib.import_module(f"tegula.{name}")
        raise AttributeError(f"module 'tegula' has no attribute {name!r}")
