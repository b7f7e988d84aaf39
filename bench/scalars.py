"""Scalar loops against g++, work-items against OpenCL C on PoCL, and the cost of a submit."""

import statistics
from functools import partial

from method import Method, build


def print_row(work: str, peer: str, ours: float, theirs: float) -> None:
    print(f"| {work} | {peer} | {ours * 1000:.4g} | {theirs * 1000:.4g} | {theirs / ours:.2f} |", flush=True)


def print_scalars(method: Method) -> None:
    tegula, plain, fast, opencl, submit = (
        build(f"bench_{name}") for name in ("scalar", "plain_loops", "fast_loops", "opencl", "submit")
    )
    print("\n| Work | Peer | Tegula, µs | Peer, µs | Speed |\n|---|---|--:|--:|--:|")
    for work in ("sum", "sines"):
        contestants = [(tegula, work, 1), (plain, work), (fast, work)]
        ours, *peers = method.alternate(*(partial(method.start, *command) for command in contestants))
        for peer, theirs in zip(("g++", "g++ -ffast-math"), peers, strict=True):
            print_row(work, peer, ours["median_ms"], theirs["median_ms"])
    ratios = []
    for work in ("saxpy", "stencil", "mandelbrot", "tiled_matmul"):
        ours, theirs = method.alternate(
            partial(method.start, tegula, work, method.threads),
            partial(method.start, opencl, work, POCL_MAX_PTHREAD_COUNT=str(method.threads)),
        )
        print_row(work, "PoCL", ours["median_ms"], theirs["median_ms"])
        ratios.append(theirs["median_ms"] / ours["median_ms"])
    print(f"| Work-items, geometric mean | PoCL | | | {statistics.geometric_mean(ratios):.2f} |\n")
    for name, value in method.alternate(partial(method.start, submit))[0].items():
        print(f"{name}: {value:.3g}")
