"""Matrix products: the matmul template against oneDNN, and the plain `linear` kernel against the machine's peak."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy.special import ndtr

import peers
from method import Limits, Method, Row, build


def write_operands(folder: Path, m: int, n: int, k: int) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Returns the weights and the exact product, whose elements are about 1 in size."""
    random = np.random.default_rng(0)
    a = random.standard_normal((m, k), np.float32)
    b = random.standard_normal((k, n), np.float32) / np.float32(k**0.5)
    a.tofile(folder / "a")
    b.tofile(folder / "b")
    return b, a.astype(np.float64) @ b


def measure_matmul(shape: tuple[int, ...], method: Method, limits: Limits, folder: Path) -> Row:
    m, n, k = shape
    weights, product = write_operands(folder, m, n, k)
    product.astype(np.float32).tofile(folder / "expected")
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        product (float[{m}, {k}] a) => (float[{m}, {n}] c) {{ c = MatMul(a, b) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "b"))
    onnx.save(model, folder / "matmul.onnx")

    peers.install()
    template, onednn = build("bench_matmul"), build("bench_onednn")
    problem = (folder, *shape, method.threads)
    blocking, queued, theirs = method.alternate(
        lambda: method.figures(template, "blocking", *problem),
        lambda: method.figures(template, "queued", *problem),
        lambda: method.figures(onednn, *problem),
    )
    ours = min(blocking, queued, key=lambda figures: figures["median_ms"])
    # With one row each weight is used once, so memory is the limit.
    least_ms = limits.reading_ms(weights.nbytes) if m == 1 else limits.arithmetic_ms(m * n * k)
    return Row(ours["median_ms"], least_ms / ours["median_ms"], ours["error"], theirs["median_ms"])


def measure_linear(shape: tuple[int, ...], method: Method, limits: Limits, folder: Path) -> Row:
    m, n, k = shape
    bias = np.random.default_rng(1).standard_normal(n, np.float32)
    bias.tofile(folder / "bias")
    shifted = write_operands(folder, m, n, k)[1] + bias
    (shifted * ndtr(shifted)).astype(np.float32).tofile(folder / "expected")

    program = build("bench_linear")
    (ours,) = method.alternate(lambda: method.figures(program, folder, *shape, method.threads))
    return Row(ours["median_ms"], limits.arithmetic_ms(m * n * k) / ours["median_ms"], ours["error"])
