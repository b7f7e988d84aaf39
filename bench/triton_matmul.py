"""A plain Triton product, autotuned, for extents that its tiles divide."""

from typing import Any

import torch
import triton
import triton.language as tl

TILES = [(128, 256, 3, 8), (128, 256, 4, 8), (128, 128, 4, 4), (128, 128, 4, 8), (64, 128, 4, 4)]
CONFIGS = [
    triton.Config({"height": height, "width": width}, num_stages=stages, num_warps=warps)
    for height, width, stages, warps in TILES
]


@triton.autotune(CONFIGS, key=["rows", "columns", "depth"])  # type: ignore[untyped-decorator]
@triton.jit  # type: ignore[untyped-decorator]
def multiply(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    task, across = tl.program_id(0), columns // width
    down = (task // (8 * across) * 8 + task % 8) * height + tl.arange(0, height)[:, None]
    along = task // 8 % across * width + tl.arange(0, width)[None, :]
    step = tl.arange(0, 64)
    left, right = a + down * depth + step[None, :], b + step[:, None] * columns + along
    sums = tl.zeros((height, width), tl.float32)
    for _ in range(0, depth, 64):
        sums = tl.dot(tl.load(left), tl.load(right), sums)
        left, right = left + 64, right + 64 * columns
    tl.store(c + down * columns + along, sums.to(tl.bfloat16))


def triton_matmul(a: Any, b: Any) -> Any:
    (rows, depth), columns = a.shape, b.shape[1]
    c = torch.empty((rows, columns), dtype=a.dtype, device=a.device)
    multiply[lambda tile: (rows // tile["height"] * (columns // tile["width"]),)](a, b, c, rows, columns, depth)
    return c
