"""Tells whether a cpu tensor's elements have changed, even through `.data`, which leaves no trace in its version.

A storage that is marked as copy-on-write loses the mark when anything asks for an address to write to. Many who ask
only read, so a digest of the elements then decides.
"""

import ctypes
import weakref
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path

import sympy
import torch

from tegula import _core
from tegula.torch.builder import Builder

is_marked = torch._C._is_cow_tensor

# By storage. All graphs share it, since the first to see that a mark is gone puts it back.
_fingerprints: weakref.WeakKeyDictionary[torch.UntypedStorage, Hashable] = weakref.WeakKeyDictionary()
changes = 0  # how often one of them was found to differ


@cache
def _digester(dtype: torch.dtype, threads: int) -> _core.CompiledPartition:
    """Adds up the words, each scrambled with its place as SplitMix64 does."""
    builder = Builder()
    words = builder.input("words", dtype, [sympy.Symbol("count", integer=True, positive=True)])
    zero, one = (builder.operand(number, torch.int64) for number in (0, 1))
    places = zero.op("Range", words.op("Size", dtype=torch.int64), one).to(torch.uint64)
    mixed = words.to(torch.uint64) + places * 0x9E3779B97F4A7C15
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        mixed = (mixed ^ mixed.op("BitShift", builder.operand(shift, torch.uint64), direction="RIGHT")) * factor
    (partition,) = builder.finish([mixed.reduce("Sum", [0])]).get_partitions(_core.Device("cpu", threads))
    return partition.compile()


def _whole(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def _digest(storage: torch.UntypedStorage) -> int:
    dtype = torch.uint8 if storage.nbytes() % 8 else torch.int64
    result = torch.empty(1, dtype=torch.uint64, device=storage.device)
    _digester(dtype, torch.get_num_threads())([_whole(storage, dtype)], [result])
    return int(result.item())


def _is_sole_owner(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()  # which counts too
    return bool(torch._C._storage_Use_Count(storage._cdata) == 2)


def adopt(tensors: Sequence[torch.Tensor]) -> bool:
    """Copies those that lie in a private mapping of a file, as a checkpoint's do, into memory that can be marked.

    Returns whether there were any.
    """
    foreign = [each for each in tensors if not each.untyped_storage().resizable()]
    lines = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()] if foreign else []
    spans = [span for span, access, _, _, inode, *_ in lines if access.endswith(b"p") and inode != b"0"]
    mappings = [range(*(int(end, 16) for end in span.split(b"-"))) for span in spans]
    mapped = [each for each in foreign if any(torch._C._data_address(each) in mapping for mapping in mappings)]
    moved = [each for each in mapped if _is_sole_owner(each) and each.nbytes == each.untyped_storage().nbytes()]
    for tensor in moved:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = tensor.detach().clone()
    return bool(moved)


def fingerprint(tensor: torch.Tensor) -> Hashable | None:
    """It stays the same while the tensor's storage has the same elements at the same address.

    Nothing if a write might go unseen: if the memory is not PyTorch's own, or NumPy has a view of it.
    """
    global changes
    storage = tensor.untyped_storage()
    known, found = _fingerprints.get(storage), None
    if known is not None and is_marked(tensor):
        return known
    if storage.resizable() or _is_sole_owner(tensor):
        found = storage.data_ptr(), _digest(storage)
        try:
            torch._lazy_clone(_whole(storage, torch.uint8))
        except RuntimeError:
            found = None
    changes += known is not None and found != known
    _fingerprints[storage] = found
    return found


def borrowed(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the elements, neither keeping the tensor alive nor taking its mark."""
    address, size = torch._C._data_address(tensor), tensor.untyped_storage().nbytes()
    whole = torch.frombuffer((ctypes.c_byte * size).from_address(address), dtype=torch.uint8)
    return (
        whole[: size - size % tensor.itemsize]
        .view(tensor.dtype)
        .as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    )
