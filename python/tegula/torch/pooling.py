"""Rewrites a max pool's gradient so that it needs a byte for each window, and neither the image nor 64-bit indices."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from tegula.torch.decompositions import aten, decomposes, define
from tegula.torch.partition import arguments_of
from tegula.torch.sizes import traced

WINDOW = "int[] size, int[] stride, int[] pad, int[] dilation, bool ceil"
MOST_TAPS_IN_A_BYTE = 127


def pair(numbers: list[int]) -> list[int]:
    return list(numbers) * (2 // len(numbers))


def corners(windows: Tensor, size: list[int], stride: list[int], pad: list[int]) -> tuple[Tensor, Tensor]:
    """The row and the column of each window's first tap."""
    axes = zip(windows.shape[-2:], pair(stride or size), pair(pad), strict=True)
    rows, columns = (torch.arange(count, device=windows.device) * step - before for count, step, before in axes)
    return rows[:, None], columns


def pool_with_taps(x: Tensor, *window: Any) -> tuple[Tensor, Tensor]:
    """The maxima, and the number of each one's tap within its window."""
    maxima, indices = aten.max_pool2d_with_indices(x, *window)
    (top, left), (down, across), (height, width) = corners(indices, *window[:3]), pair(window[3]), pair(window[0])
    taps = (indices // x.shape[-1] - top) // down * width + (indices % x.shape[-1] - left) // across
    dtype = torch.int8 if height * width <= MOST_TAPS_IN_A_BYTE else torch.int32
    return maxima, torch.empty_like(indices, dtype=dtype).copy_(taps)


def new_image(gradient: Tensor, taps: Tensor, shape: list[int], *window: Any) -> Tensor:
    layout = torch._prims_common.suggest_memory_format(taps)
    return torch.empty(shape, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


def unpool(gradient: Tensor, taps: Tensor, shape: list[int], *window: Any) -> Tensor:
    (top, left), (down, across), width = corners(taps, *window[:3]), pair(window[3]), pair(window[0])[1]
    indices = (top + taps.long() // width * down) * shape[-1] + left + taps.long() % width * across
    image = new_image(gradient, taps, shape)
    return image.copy_(aten.max_pool2d_with_indices_backward(gradient, image, *window, indices))


define(f"max_pool2d(Tensor x, {WINDOW}) -> (Tensor, Tensor)", pool_with_taps, pool_with_taps)
define(f"max_pool2d_backward(Tensor gradient, Tensor taps, SymInt[] shape, {WINDOW}) -> Tensor", unpool, new_image)


@decomposes(aten.max_pool2d_with_indices_backward.default)
def max_pool_backward(gradient: Tensor, x: Tensor, *window_and_indices: Any) -> Tensor:
    window = window_and_indices[:-1]
    _, taps = torch.ops.tegula.max_pool2d(x, *window)
    return torch.ops.tegula.max_pool2d_backward(gradient, taps, x.shape, *window)


def find_taps_early(joint: GraphModule) -> None:
    """Lets the forward pass find them beside the maxima. The backward one would need the whole image to."""
    for late in joint.graph.find_nodes(op="call_function", target=torch.ops.tegula.max_pool2d.default):
        for early in list(late.args[0].users):
            is_twin = early.target is aten.max_pool2d_with_indices.default and arguments_of(early) == list(late.args)
            if is_twin and all(result.args[1] == 0 or not result.users for result in early.users):
                early.prepend(late)
                early.replace_all_uses_with(late)
                joint.graph.erase_node(early)


def mask_before_unpooling(joint: GraphModule) -> None:
    """Only a window's maximum gets a gradient, so the maxima tell a ReLU before the pool all that it needs."""
    for unpooling in joint.graph.find_nodes(op="call_function", target=torch.ops.tegula.max_pool2d_backward.default):
        if len(unpooling.users) != 1:
            continue
        pool, (masking,) = unpooling.args[1].args[0], unpooling.users
        maxima = next((each for each in pool.users if each.args[1] == 0), None)
        if masking.target is not aten.threshold_backward.default or maxima is None:
            continue
        if masking.args[:2] == (unpooling, pool.args[0]):
            masking.replace_all_uses_with(unpooling)
            masking.args = unpooling.args[0], maxima, *masking.args[2:]
            masking.meta["val"] = aten.threshold_backward(traced(masking.args[0]), traced(maxima), 0)
            unpooling.prepend(masking)
            unpooling.update_arg(0, masking)
