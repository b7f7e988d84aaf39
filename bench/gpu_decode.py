"""Times one decoding step of Llama-3.2-1B's shape on a CUDA GPU, as an ONNX model with bf16 and with 4-bit weights.

The graph has the operators that GenAI's builder writes, and the weights are seeded. The KV cache is updated in place.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch.nn import functional

import tegula
from gpu_torch import ROUNDS, wall_ms
from table import ERROR, RATIO, TIME, WHOLE, Table

WIDTH, INNER, HEADS, KV_HEADS, HEAD_SIZE, VOCABULARY, BLOCK = 2048, 8192, 32, 8, 64, 32000, 32
CALLS, EPSILON = 32, 1e-5
TYPES = {torch.bfloat16: TensorProto.BFLOAT16, torch.uint8: TensorProto.UINT8, torch.int32: TensorProto.INT32}

# A value's name in the graph, and what PyTorch computes for it in f32.
Value = tuple[str, torch.Tensor]


class Step:
    """Builds the model, and its expected result along the way."""

    def __init__(self, folder: Path, is_quantised: bool, depth: int, device: str) -> None:
        self.feeds: dict[str, torch.Tensor] = {}
        self.caches: dict[str, torch.Tensor] = {}  # by the names of their outputs
        self.read_bytes = 0
        self._folder, self._is_quantised, self._depth, self._device = folder, is_quantised, depth, device
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        angles = torch.randn(depth, HEAD_SIZE // 2, device=device)
        self._tables = [self._constant(each.bfloat16(), is_read=False) for each in (angles.cos(), angles.sin())]
        self._last = self._input(torch.tensor([depth - 1], dtype=torch.int32, device=device))
        self._total = self._constant(torch.tensor(depth, dtype=torch.int32))

    def save(self, layers: int) -> tuple[Path, Value]:
        x = self._input(self._normal(1, 1, WIDTH))
        for _ in range(layers):
            attended = self._attention(self._linear(self._norm(x), (HEADS + 2 * KV_HEADS) * HEAD_SIZE))
            x = self._op("Add", torch.add, x, self._linear(attended, WIDTH))
            normed = self._norm(x)
            gate = self._linear(normed, INNER)
            gate = self._op("Mul", torch.mul, gate, self._op("Sigmoid", torch.sigmoid, gate))
            gated = self._op("Mul", torch.mul, gate, self._linear(normed, INNER))
            x = self._op("Add", torch.add, x, self._linear(gated, WIDTH))
        logits = self._linear(self._norm(x), VOCABULARY)
        inputs = [
            helper.make_tensor_value_info(name, TYPES[each.dtype], each.shape) for name, each in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in (logits[0], *self.caches)]
        graph = helper.make_graph(self._nodes, "step", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), self._folder / "model.onnx")
        return self._folder / "model.onnx", logits

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self._device, dtype=torch.bfloat16)

    def _input(self, tensor: torch.Tensor) -> Value:
        name = f"input{len(self.feeds)}"
        self.feeds[name] = tensor
        return name, tensor.float()

    def _constant(self, tensor: torch.Tensor, is_read: bool = True) -> Value:
        name = f"constant{len(self._constants)}"
        tensor.flatten().view(torch.uint8).cpu().numpy().tofile(self._folder / name)
        proto = TensorProto(name=name, data_type=TYPES[tensor.dtype], dims=tensor.shape, data_location="EXTERNAL")
        proto.external_data.add(key="location", value=name)
        self._constants.append(proto)
        self.read_bytes += tensor.nbytes if is_read else 0
        return name, tensor.float()

    def _op(self, kind: str, compute: Callable[..., torch.Tensor], *operands: Value, **attributes: Any) -> Value:
        name = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, [each for each, _ in operands], [name], **attributes))
        return name, compute(*(each for _, each in operands))

    def _norm(self, x: Value) -> Value:
        def normalised(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
            return functional.rms_norm(values, [WIDTH], scale, EPSILON)

        scale = self._constant(1 + self._normal(WIDTH) / 8)
        return self._op("SimplifiedLayerNormalization", normalised, x, scale, epsilon=EPSILON)

    def _linear(self, x: Value, columns: int) -> Value:
        depth = x[1].shape[-1]
        if not self._is_quantised:
            return self._op("MatMul", torch.matmul, x, self._constant(self._normal(depth, columns) / depth**0.5))

        def product(rows: torch.Tensor, pairs: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
            weights = (torch.stack([pairs % 16, pairs // 16], -1).flatten(2) - 8) * scales[..., None]
            return functional.linear(rows, weights.flatten(1))

        blocks = depth // BLOCK
        pairs = torch.randint(256, (columns, blocks, BLOCK // 2), dtype=torch.uint8, device=self._device)
        operands = self._constant(pairs), self._constant(self._normal(columns, blocks) / (5 * depth**0.5))
        form = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
        return self._op("MatMulNBits", product, x, *operands, domain="com.microsoft", **form)

    def _attention(self, packed: Value) -> Value:
        def attended(all_heads: torch.Tensor, *operands: torch.Tensor) -> torch.Tensor:
            _, _, keys, values, _, _, cos, sin = operands
            q, k, v = all_heads.view(1, -1, 1, HEAD_SIZE).split([HEADS, KV_HEADS, KV_HEADS], 1)
            halves = (each.chunk(2, -1) for each in (q, k))
            q, k = (torch.cat([a * cos[-1] - b * sin[-1], a * sin[-1] + b * cos[-1]], -1) for a, b in halves)
            keys, values = (torch.cat([old[:, :, :-1], new], 2) for old, new in ((keys, k), (values, v)))
            return functional.scaled_dot_product_attention(q, keys, values, enable_gqa=True).reshape(1, 1, WIDTH)

        pasts = [self._input(self._normal(1, KV_HEADS, self._depth, HEAD_SIZE)) for _ in "kv"]
        absent = "", packed[1]
        operands = packed, absent, absent, *pasts, self._last, self._total, *self._tables
        form = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
        result = self._op("GroupQueryAttention", attended, *operands, domain="com.microsoft", **form)
        for name, _ in pasts:
            self._nodes[-1].output.append(f"{name}.present")
            self.caches[f"{name}.present"] = self.feeds[name]
            self.read_bytes += self.feeds[name].nbytes
        return result


def loaded(is_quantised: bool, depth: int, layers: int = 16) -> tuple[Callable[[], torch.Tensor], torch.Tensor, int]:
    """A function that gives the logits, what they should be, and how many bytes it must read."""
    with tempfile.TemporaryDirectory() as folder:
        step = Step(Path(folder), is_quantised, depth, "cuda")
        file, (name, expected) = step.save(layers)
        model = tegula.load(file, "cuda")
    return lambda: model.run(step.feeds, step.caches)[name], expected, step.read_bytes


def median_ms(call: Callable[[], object]) -> float:
    wall_ms(call, ROUNDS)
    return statistics.median(wall_ms(call, CALLS) for _ in range(ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=1024, help="of the KV cache")
    depth = parser.parse_args().depth
    torch.manual_seed(0)
    source = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    bytes_per_ms = 2 * source.nbytes / median_ms(partial(torch.empty_like(source).copy_, source))
    print(f"{torch.cuda.get_device_name()}, depth {depth}. A copy moves {bytes_per_ms / 1e6:.0f} GB/s.")
    table = Table("Weights", {"Step, ms": TIME, "Read, MB": WHOLE, "Share of a copy's rate": RATIO, "L2 error": ERROR})
    for name, is_quantised in {"bf16": False, "4 bits": True}.items():
        call, expected, read_bytes = loaded(is_quantised, depth)
        error, ms = float((call().float() - expected).norm() / expected.norm()), median_ms(call)
        share = read_bytes / ms / bytes_per_ms
        table.add(
            name, {"Step, ms": ms, "Read, MB": read_bytes / 1e6, "Share of a copy's rate": share, "L2 error": error}
        )


if __name__ == "__main__":
    main()
