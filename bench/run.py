"""Measures Tegula beside its peers and prints one table. docs/performance.md gives the method."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy starts a pool that would spin beside the contestants

import argparse
import json
import re
import statistics
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import onnxruntime

import peers
from method import TEGULA, Limits, Method, Row, execute
from models import measure_model
from products import measure_linear, measure_matmul
from scalars import print_scalars
from simulated import print_simulated

# Each kind of work, with its usual shapes: batch x tokens, images, or M x N x K.
SHAPES = {
    "minilm": ["1x128", "1x16", "1x384", "8x32", "32x128"],
    "bert_base": ["1x128"],
    "resnet50": ["1x3x224x224"],
    "resnet18": ["1x3x224x224"],
    "mobilenetv2": ["1x3x224x224"],
    "matmul": [
        "1024x1024x1024",
        "128x3072x768",
        "128x768x3072",
        "197x1000x333",
        "32x512x256",
        "64x64x64",
        "1x4096x4096",
    ],
    "linear": ["1024x1024x1024"],
}

# Each column's title, field and format.
COLUMNS = [
    ("Tegula, ms", "milliseconds", "{:.4g}"),
    ("Peer, ms", "peer_milliseconds", "{:.4g}"),
    ("Speed", "speed_ratio", "{:.2f}"),
    ("Of limit", "share_of_limit", "{:.0%}"),
    ("L2 error", "error", "{:.1e}"),
    ("Memory", "memory_ratio", "{:.2f}"),
    ("Cold, s", "cold_seconds", "{:.2f}"),
    ("Compiled warm", "compiled_when_warm", "{}"),
    ("Same bits", "same_bits", "{}"),
]
NAME_WIDTH = 24


def parse_work(text: str) -> list[tuple[str, str]]:
    if text in ("scalar", "sim"):
        return [(text, "")]
    kind, _, shape = text.partition(":")
    if kind not in SHAPES:
        raise argparse.ArgumentTypeError(f"expected scalar, sim or one of {', '.join(SHAPES)}, got {kind!r}")
    example = SHAPES[kind][0]
    if shape and not re.fullmatch(re.sub(r"\d+", "[1-9][0-9]*", example), shape):
        raise argparse.ArgumentTypeError(f"expected a shape such as {example}, got {shape!r}")
    return [(kind, each) for each in ([shape] if shape else SHAPES[kind])]


def measure(kind: str, shape: str, method: Method, limits: Limits) -> Row:
    products: dict[str, Callable[..., Row]] = {"matmul": measure_matmul, "linear": measure_linear}
    function = products.get(kind, partial(measure_model, kind))
    with tempfile.TemporaryDirectory() as folder:
        return function(tuple(map(int, shape.split("x"))), method, limits, Path(folder))


def print_line(name: str, cells: Iterable[str]) -> None:
    padded = (cell.rjust(len(title)) for cell, (title, _, _) in zip(cells, COLUMNS, strict=True))
    print(f"| {name:{NAME_WIDTH}} | {' | '.join(padded)} |", flush=True)


def print_figures(name: str, figures: dict[str, object]) -> None:
    print_line(name, ("" if figures.get(field) is None else form.format(figures[field]) for _, field, form in COLUMNS))


def print_table(work: list[tuple[str, str]], method: Method, limits: Limits) -> None:
    print_line("Work", (title for title, _, _ in COLUMNS))
    print_line("-" * NAME_WIDTH, ("-" * (len(title) - 1) + ":" for title, _, _ in COLUMNS))
    matmul_ratios = []
    for kind, shape in work:
        row = measure(kind, shape, method, limits)
        print_figures(f"{kind}:{shape}", {field: getattr(row, field) for _, field, _ in COLUMNS})
        if kind == "matmul" and row.speed_ratio:
            matmul_ratios.append(row.speed_ratio)
    if len(matmul_ratios) > 1:
        print_figures("matmul, geometric mean", {"speed_ratio": statistics.geometric_mean(matmul_ratios)})


def compare_with_peers(work: list[tuple[str, str]], method: Method) -> None:
    # Fetch and export everything first, so that the table is measured in one stretch.
    for kind in dict(work):
        if kind == "matmul":
            peers.install()
        elif kind != "linear":
            peers.model_file(kind)

    limits = Limits.measure(method)
    (cpu,) = json.loads(execute(TEGULA, "devices", "--device", "cpu", "--json"))
    print(f"Machine: {cpu['description']}.")
    print(f"Threads used: {method.threads}; rounds: {method.rounds}.")
    print(f"Multiply-add peak {limits.gigaflops:.0f} GFLOP/s; reads {limits.gigabytes_per_second:.0f} GB/s.")
    print(f"Peers: ONNX Runtime {onnxruntime.__version__} for models, oneDNN {peers.onednn_version()} for matmul.")
    print("Speed is the peer's time over Tegula's; memory is Tegula's peak over the peer's.\n")
    print_table(work, method, limits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "work",
        nargs="*",
        type=parse_work,
        help=f"KIND, KIND:SHAPE, scalar or sim; else scalar and all of {', '.join(SHAPES)}",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    work = [row for rows in arguments.work or map(parse_work, [*SHAPES, "scalar"]) for row in rows]
    method = Method(arguments.threads, arguments.rounds)
    if compared := [(kind, shape) for kind, shape in work if kind in SHAPES]:
        compare_with_peers(compared, method)
    if ("scalar", "") in work:
        print_scalars(method)
    if ("sim", "") in work:
        print_simulated()


if __name__ == "__main__":
    main()
