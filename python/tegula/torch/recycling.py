"""Uses the memory of a training step's large tensors again, since the system would clear each page of a new one."""

import math
import sys
import threading
from collections.abc import Callable, Sequence

import torch

LEAST_BYTES = 1 << 16


def recycler(dtype: torch.dtype) -> Callable[[Sequence[int], Sequence[int]], torch.Tensor]:
    """Makes dense cpu tensors, each in the storage of the one before if nothing else holds that."""
    last, lock = [torch.UntypedStorage(device="cpu")], threading.Lock()

    def is_idle() -> bool:
        is_unheld = torch._C._storage_Use_Count(last[0]._cdata) == 1 and sys.getrefcount(last[0]) == 2
        return is_unheld and last[0].resizable() and not last[0].is_shared()

    def recycled(shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        with lock:
            if last[0].nbytes() != size or not is_idle():
                last[0] = torch.UntypedStorage(size, device="cpu")
            return torch.empty(0, dtype=dtype, device="cpu").set_(last[0], 0, shape, strides)

    return recycled
