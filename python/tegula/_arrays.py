"""What DLPack does not say about an array, and what kind of array a result is."""

import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from tegula._error import Error

Array: TypeAlias = Any


def is_tensor(value: object) -> bool:
    # Whoever has a tensor has imported PyTorch.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def first_tensor(values: Iterable[object]) -> Any:
    """It decides the results' kind and device. If there is none, they are NumPy arrays."""
    return next(filter(is_tensor, values), None)


def check_tensor(tensor: Any, label: str) -> None:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise Error(f"{label} requires a gradient, which this call would lose; detach it, or use torch.no_grad()")


def readable(value: Any, label: str) -> Array:
    """The value itself, unless its memory does not hold its elements as kernels read them."""
    if is_tensor(value):
        check_tensor(value, label)
        return value.resolve_neg() if value.is_neg() else value
    if isinstance(value, np.generic):
        return np.asarray(value)
    if isinstance(value, np.ndarray) and not (value.dtype.isnative and value.flags.aligned):
        return value.astype(value.dtype.newbyteorder("="))
    return value


def writable(value: Any, label: str) -> Array:
    """The value itself: a kernel may write it, so no copy will do."""
    if is_tensor(value):
        check_tensor(value, label)
        if value.is_neg():
            raise Error(f"{label} is negated lazily; call resolve_neg() on it")
    return value


def note_writes(values: Iterable[object]) -> None:
    """Counts a new version of each tensor, as an in-place op does. Autograd and frozen weights rely on that."""
    sys.modules["torch"].autograd.graph.increment_version(filter(is_tensor, values))


def empty(dtype: str, shape: list[int], tensor: Any) -> Array:
    """A new array beside the tensor, or NumPy's if that is None."""
    if tensor is not None:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=tensor.device)
    if dtype == "bfloat16":
        import ml_dtypes

        return np.empty(shape, ml_dtypes.bfloat16)
    return np.empty(shape, dtype)
