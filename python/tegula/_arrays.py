"""What kind of array a result is."""

import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from tegula._core import is_tensor

Array: TypeAlias = Any


def first_tensor(values: Iterable[object]) -> Any:
    """It decides the results' kind and device. If there is none, they are NumPy arrays."""
    return next(filter(is_tensor, values), None)


def empty(dtype: str, shape: list[int], tensor: Any) -> Array:
    """A new array beside the tensor, or NumPy's if that is None."""
    if tensor is not None:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=tensor.device)
    if dtype == "bfloat16":
        import ml_dtypes

        return np.empty(shape, ml_dtypes.bfloat16)
    return np.empty(shape, dtype)
