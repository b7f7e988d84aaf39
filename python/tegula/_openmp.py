"""Loads the environment's OpenMP ahead of the wheel's, which is for a machine that has none.

One copy serves the whole process, and in a conda environment PyTorch needs that to be conda's.
"""

import contextlib
import ctypes

with contextlib.suppress(OSError):
    ctypes.CDLL("libgomp.so.1")
