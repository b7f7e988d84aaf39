"""The test that every result passes before it is timed."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

TOLERANCE = 1e-4  # in f32


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def checked_error(name: str, actual: Array, expected: Array, tolerance: float = TOLERANCE) -> float:
    """The relative L2 error. A wrong result ends the benchmark."""
    if actual.shape != expected.shape:
        sys.exit(f"{name} gives a wrong result, of shape {actual.shape} and not {expected.shape}")
    error = relative_error(actual, expected)
    if not error < tolerance:
        sys.exit(f"{name} gives a wrong result, with a relative L2 error of {error:.2e}")
    return error
