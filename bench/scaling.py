"""What happens with many input lengths, many calling threads, and a deep graph."""

from functools import partial

import numpy as np

import peers
from blocks import write_block
from calls import declared_inputs, encoder_call, model_calls
from job import new_job
from method import Figures, Method, Work
from table import RATIO, TIME, WHOLE, Row, Table


def print_lengths(method: Method) -> None:
    model = peers.model_file("minilm")
    declared = declared_inputs(model)
    # The longest comes first, so that any later growth is not for want of room for the activations.
    lengths = [256, 1, *np.random.default_rng(0).choice(range(2, 256), 98, replace=False)]
    with new_job(method) as job:
        job.write(model, [encoder_call(declared, 1, length) for length in lengths])
        cold = job.tegula("once", cold=True).finish()
        warm, theirs = method.alternate(partial(job.tegula, "once"), partial(job.peer, "onnxruntime", "once"))
    table = Table(
        "minilm, 100 lengths", {"Total, ms": WHOLE, "Speed": RATIO, "Peak, MB": WHOLE, "Growth, MB": "{:.1f}"}
    )
    for name, each in {"Tegula, warm cache": warm, "Tegula, cold cache": cold, "ONNX Runtime": theirs}.items():
        times: Row = {"Total, ms": each["total_ms"], "Speed": theirs["total_ms"] / each["total_ms"]}
        table.add(name, times | {"Peak, MB": each["peak_rss_mb"], "Growth, MB": each["growth_mb"]})


def print_serving(method: Method) -> None:
    model = peers.model_file("minilm")
    table = Table(
        "minilm:1x128, eight callers", {"Threads a call": WHOLE, "Calls/s": TIME, "p99, ms": TIME, "Peak, MB": WHOLE}
    )
    with new_job(method) as job:
        job.write(model, model_calls(declared_inputs(model), (1, 128)))
        for threads in sorted({1, method.threads}):
            results = method.alternate(
                partial(job.tegula, "serve", threads=threads, cold=True),
                partial(job.peer, "onnxruntime", "serve", threads),
            )
            for name, each in zip(("Tegula", "ONNX Runtime"), results, strict=True):
                speed: Row = {"Threads a call": threads, "Calls/s": each["per_second"], "p99, ms": each["p99_ms"]}
                table.add(name, speed | {"Peak, MB": each["peak_rss_mb"]})


def measure_depth(layers: int, method: Method) -> Figures:
    with new_job(method) as job:
        write_block(job, "residual_stack", (layers,))
        cold, warm = method.alternate(partial(job.tegula, "once", cold=True), partial(job.tegula, "once"))
    return {"Cold, ms": cold["ready_ms"], "Warm, ms": warm["ready_ms"], "Peak, MB": cold["peak_rss_mb"]}


def print_depth(work: list[Work], method: Method) -> None:
    """One layer shows the fixed cost, which would hide how the rest grows."""
    for each in work:
        (layers,) = each.shape
        table = Table("Layers of seven nodes", dict.fromkeys(("Cold, ms", "Warm, ms", "Peak, MB"), TIME))
        fixed, shallow, deep = results = [measure_depth(depth, method) for depth in (1, layers, 10 * layers)]
        for depth, figures in zip((1, layers, 10 * layers), results, strict=True):
            table.add(str(depth), {**figures})
        table.add("Growth", {title: deep[title] / shallow[title] for title in deep})
        above = [title for title in deep if shallow[title] > fixed[title]]
        growth = {title: (deep[title] - fixed[title]) / (shallow[title] - fixed[title]) for title in above}
        table.add("Growth above one layer", {**growth})
