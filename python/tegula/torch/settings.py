"""PyTorch's global settings that a compiled program depends on. A change of any compiles another program."""

import torch
from torch.fx import Node

CONVOLUTIONS = ("aten.convolution", "aten.convolution_backward")
MATMULS = ("aten.mm", "aten.bmm", "aten.addmm", "aten.baddbmm")

# The older flags, such as `allow_tf32`, set these too. But reading those may raise once these have been set.
precision = torch._C._get_fp32_precision_getter  # what `torch.backends` calls, in a tenth of the time


def current_settings() -> tuple[int, str, str]:
    return torch.get_num_threads(), precision("cuda", "conv"), precision("cuda", "matmul")


def allows_tf32(node: Node) -> bool:
    name = str(node.target.overloadpacket)
    return name in CONVOLUTIONS + MATMULS and precision("cuda", "conv" if name in CONVOLUTIONS else "matmul") == "tf32"
