"""Times one contestant on one row of a PyTorch suite, as in: time_torch.py train_bert:8x128 tegula --explain"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import torch_work
from checking import relative_error
from method import Work, note

WARMING_MS, TURN_MS = 20, 80  # as in timing.hpp


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def median_over(call: Callable[[], object], least_ms: float) -> float:
    times: list[float] = []
    while sum(times) < least_ms:
        times.append(milliseconds(call))
    return statistics.median(times)


def compiled(function: Callable[..., Any], contestant: str, freezes: bool) -> Any:
    if contestant == "eager":
        return function
    if contestant == "tegula":
        from tegula.torch import backend

        return torch.compile(function, backend=backend, options={"freeze": freezes})
    from torch._inductor import config

    config.freezing = freezes
    return torch.compile(function)


def share_of(call: Callable[[], object], explains: bool) -> float:
    from tegula.torch import reports

    with reports() as found:
        call()
    for report in found if explains else []:
        note(str(report))
        for index, kernels in enumerate(report.explain()):
            for kernel in kernels:
                note(f"  {index}: {kernel.name}, {kernel.predicted_ms:.3f} ms, {kernel.schedule}")
                note(f"     {', '.join(kernel.nodes)}" + "".join(f"\n     declined {why}" for why in kernel.declined))
    ops = [op for report in found for op in report.ops]
    return sum(op.arithmetic for op in ops if not op.reason) / sum(op.arithmetic for op in ops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Work.parse, help="KIND:SHAPE")
    parser.add_argument("contestant", choices=["tegula", "eager", "inductor"])
    parser.add_argument("--seconds", type=float, default=2, help="how long to time it")
    parser.add_argument("--turns", action="store_true", help="time a turn for each line of input instead")
    parser.add_argument("--freeze", action="store_true", help="let the compiler fold and pack the weights")
    parser.add_argument("--explain", action="store_true", help="print Tegula's reports and kernels")
    arguments = parser.parse_args()
    kind = arguments.work.kind.removesuffix("_bf16")
    work = torch_work.make(kind, arguments.work.shape)
    expected = work.result(work.function)

    start = time.perf_counter()
    inner = compiled(work.function, arguments.contestant, arguments.freeze)
    function = inner if kind == arguments.work.kind else torch.autocast("cpu", torch.bfloat16)(inner)
    actual = work.result(function)
    figures = {"first_s": time.perf_counter() - start}
    figures["error"] = relative_error(actual.double().numpy(), expected.double().numpy())

    def step() -> None:
        work.step(function)

    if arguments.contestant == "tegula":
        figures["share"] = share_of(step, arguments.explain)
    if arguments.turns:
        print("ready", flush=True)
        for _ in sys.stdin:
            median_over(step, WARMING_MS)
            print(median_over(step, TURN_MS), flush=True)
    elif arguments.seconds > 0:
        median_over(step, 200 * arguments.seconds)
        figures["median_ms"] = median_over(step, 1000 * arguments.seconds)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
