"""PyTorch's global settings that a compiled program depends on. A change of any compiles another program."""

from typing import NamedTuple

import torch
from torch.fx import Node

CONVOLUTIONS = ("aten.convolution", "aten.convolution_backward")
MATMULS = ("aten.mm", "aten.bmm", "aten.addmm", "aten.baddbmm")


class Settings(NamedTuple):
    threads: int
    tf32_convolutions: bool
    tf32_matmuls: bool

    @staticmethod
    def now() -> "Settings":
        # The older flags, such as `allow_tf32`, set these too. But reading those may raise once these have been set.
        precision = torch._C._get_fp32_precision_getter  # what `torch.backends` calls, in a tenth of the time
        return Settings(
            torch.get_num_threads(), precision("cuda", "conv") == "tf32", precision("cuda", "matmul") == "tf32"
        )

    def allows_tf32(self, node: Node) -> bool:
        name = str(node.target.overloadpacket)
        return self.tf32_convolutions if name in CONVOLUTIONS else self.tf32_matmuls and name in MATMULS
