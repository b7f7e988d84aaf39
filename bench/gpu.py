"""Tegula on an NVIDIA GPU, beside PyTorch's libraries, Triton and torch.compile: gpu.py [SUITE...]

It needs PyTorch, Triton, transformers, torchvision and onnx, and no network.
docs/reference/benchmarks.md gives the method.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers
from onnx import TensorProto, helper
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from triton_matmul import triton_matmul

TEGULA = Path(os.environ.get("TEGULA_BUILD", "build")) / "bin" / "tegula"
WORST_ERROR = 3e-2

Tensors = dict[str, Any]


def random(*shape: int) -> Any:
    return torch.randn(shape, device="cuda").bfloat16()


def peer_ms(call: Callable[[], object]) -> float:
    """As `tegula bench` times: the median of calls that are each waited for, over a second."""

    def times_for(seconds: float) -> list[float]:
        stamps = [time.perf_counter()]
        while len(stamps) < 5 or stamps[-1] - stamps[0] < seconds:
            call()
            torch.cuda.synchronize()
            stamps.append(time.perf_counter())
        return [1000 * (end - start) for start, end in pairwise(stamps)]

    times_for(0.2)
    return statistics.median(times_for(1))


def proto_of(tensor: Any, name: str = "") -> TensorProto:
    kind = {torch.bfloat16: TensorProto.BFLOAT16, torch.float32: TensorProto.FLOAT, torch.int64: TensorProto.INT64}
    data = tensor.contiguous().view(torch.uint8).cpu().numpy().tobytes()
    return TensorProto(name=name, data_type=kind[tensor.dtype], dims=tensor.shape, raw_data=data)


def time_tegula(model: Path, inputs: Tensors, expected: Any, *flags: str) -> dict[str, float]:
    """The first run is timed from a cold cache, and the result is checked afterwards."""
    words = [str(model), "--device", "cuda", *flags]
    for name, tensor in inputs.items():
        onnx.save_tensor(proto_of(tensor), model.with_name(f"{name}.pb"))
        words += ["--input", f"{name}={model.with_name(f'{name}.pb')}"]
    environment = {**os.environ, "TEGULA_CACHE_DIR": tempfile.mkdtemp(dir=model.parent)}
    figures = json.loads(subprocess.check_output([TEGULA, "bench", *words, "--json"], env=environment))
    subprocess.check_output([TEGULA, "run", *words, "--output-dir", model.parent], env=environment)
    result = np.load(model.with_name("output_0.npy"))
    is_bf16 = result.itemsize == 2
    ours = torch.from_numpy(result.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(result)
    ours = ours.cuda().double()
    error = float((ours - expected.double()).norm() / expected.double().norm())
    if not error < WORST_ERROR:
        sys.exit(f"wrong result: the relative L2 error is {error}")
    return {"ms": figures["median_ms"], "compile_s": figures["compile_ms"] / 1000, "error": error}


def time_nodes(nodes: Sequence[onnx.NodeProto], inputs: Tensors, constants: Tensors, expected: Any) -> dict[str, float]:
    declared = [helper.make_tensor_value_info(name, TensorProto.BFLOAT16, x.shape) for name, x in inputs.items()]
    result = helper.make_tensor_value_info("y", TensorProto.BFLOAT16, expected.shape)
    graph = helper.make_graph(nodes, "work", declared, [result], [proto_of(x, name) for name, x in constants.items()])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), Path(folder) / "model.onnx")
        return time_tegula(Path(folder) / "model.onnx", inputs, expected)


def report(work: str, ours: dict[str, float], peers: dict[str, float], note: str = "") -> None:
    speeds = ", ".join(f"{name} {ms:.4g} ms ({ms / ours['ms']:.2f})" for name, ms in peers.items())
    print(f"| {work} | {ours['ms']:.4g} | {speeds} | {ours['error']:.1e} | {note} |", flush=True)


def products() -> None:
    def measure(rows: int, columns: int, depth: int) -> None:
        a, b = random(rows, depth), random(depth, columns)
        ours = time_nodes([helper.make_node("MatMul", ["a", "b"], ["y"])], {"a": a, "b": b}, {}, a.float() @ b.float())
        peers = {"cuBLAS": peer_ms(lambda: a @ b), "Triton": peer_ms(lambda: triton_matmul(a, b))}
        rate = 2 * rows * columns * depth / ours["ms"] / 1e9
        report(f"matmul {rows} x {columns} x {depth}", ours, peers, f"{rate:.0f} TFLOP/s")

    for shape in (4096, 4096, 4096), (8192, 8192, 8192), (1024, 3072, 768):
        measure(*shape)


def attention() -> None:
    batch, heads, length, size = shape = 4, 16, 4096, 128
    q, k, v = (random(*shape) for _ in "qkv")
    nodes = [
        helper.make_node("Transpose", ["k"], ["keys"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["q", "keys"], ["products"]),
        helper.make_node("Mul", ["products", "scale"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "v"], ["y"]),
    ]
    expected = functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    ours = time_nodes(nodes, {"q": q, "k": k, "v": v}, {"scale": torch.tensor([size**-0.5]).bfloat16()}, expected)
    peers = {}
    for name, backend in {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}.items():
        with sdpa_kernel(backend):
            peers[name] = peer_ms(lambda: functional.scaled_dot_product_attention(q, k, v))
    rate = 4 * batch * heads * length * length * size / ours["ms"] / 1e9
    report(f"attention {shape}", ours, peers, f"{rate:.0f} TFLOP/s")


def rows() -> None:
    x, z, scale = random(32768, 4096), random(32768, 4096), random(4096)
    copied = torch.empty_like(x)
    copy_ms = peer_ms(lambda: copied.copy_(x))

    def measure(operator: str, inputs: Tensors, constants: Tensors, call: Callable[[], object]) -> None:
        ours = time_nodes([helper.make_node(operator, [*inputs, *constants], ["y"])], inputs, constants, call())
        share = copy_ms * (len(inputs) + 1) / 2 / ours["ms"]
        report(f"{operator} 32768 x 4096", ours, {"PyTorch": peer_ms(call)}, f"{share:.0%} of a copy's bandwidth")

    measure("Add", {"x": x, "z": z}, {}, lambda: x + z)
    measure("Softmax", {"x": x}, {}, lambda: x.softmax(-1))
    measure("LayerNormalization", {"x": x}, {"scale": scale}, lambda: functional.layer_norm(x, [4096], scale))


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, ids: Any) -> Any:
        return self.bert(ids).last_hidden_state


@torch.no_grad()  # type: ignore[untyped-decorator]
def measure_model(work: str, module: Any, x: Any) -> None:
    module = module.eval().cuda()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.onnx"
        torch.onnx.export(module, (x,), file, input_names=["x"], dynamo=False, opset_version=17)
        ours = time_tegula(file, {"x": x}, module(x), "--dtype", "bf16")
        if x.is_floating_point():
            module, x = module.to(memory_format=torch.channels_last), x.bfloat16().to(memory_format=torch.channels_last)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        torch.compiler.reset()
        compiled, start = torch.compile(module.bfloat16(), mode="reduce-overhead"), time.perf_counter()
        compiled(x)
        note = f"compiles in {ours['compile_s']:.1f} s, against {time.perf_counter() - start:.1f}"
        report(work, ours, {"torch.compile": peer_ms(lambda: compiled(x))}, note)


def models() -> None:
    for batch in 1, 32:
        measure_model(f"BERT-base, batch {batch}", Encoder(), torch.randint(1000, 30000, (batch, 128), device="cuda"))
    for work, name in (
        ("ResNet-50", "resnet50"),
        ("ConvNeXt-T", "convnext_tiny"),
        ("EfficientNet-B0", "efficientnet_b0"),
    ):
        images = torch.randn(32, 3, 224, 224, device="cuda")
        measure_model(f"{work}, batch 32", torchvision.models.get_model(name), images)


def main() -> None:
    suites = {"products": products, "attention": attention, "rows": rows, "models": models}
    if unknown := set(sys.argv[1:]) - set(suites):
        sys.exit(f"expected some of {', '.join(suites)}, got {', '.join(unknown)}")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. In brackets, the peer's time over Tegula's.")
    print("\n| Work | Tegula, ms | Peers | L2 error | |\n|---|--:|---|--:|---|")
    for name in sys.argv[1:] or suites:
        suites[name]()


if __name__ == "__main__":
    main()
