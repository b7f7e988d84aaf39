"""Applications and single operators, with Tegula and ONNX Runtime both called from Python."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import onnx

import applications
import single_operators
from calls import Call
from job import Job, new_job
from method import Method, Work, note
from table import ERROR, RATIO, TIME, Row, Table

COLUMNS = {"Tegula, ms": TIME, "ONNX Runtime, ms": TIME, "Speed": RATIO, "First result, s": RATIO, "L2 error": ERROR}


def measure(job: Job, model: Path, calls: Sequence[Call]) -> Row:
    job.write(model, calls, {"extents": {}})  # neither side is told the shapes ahead
    cold = job.peer("tegula", "once").finish()
    folder = job.method.baseline
    ours, theirs, *baseline = job.method.alternate(
        partial(job.peer, "tegula", "latency"),
        partial(job.peer, "onnxruntime", "latency"),
        *([partial(job.peer, "tegula", "latency", build=folder)] if folder else []),
    )
    row: Row = {
        "Tegula, ms": ours["median_ms"],
        "ONNX Runtime, ms": theirs["median_ms"],
        "Speed": theirs["median_ms"] / ours["median_ms"],
        "First result, s": cold["ready_ms"] / 1000,
        "L2 error": ours["error"],
    }
    if baseline:
        row["Over baseline"] = baseline[0]["median_ms"] / ours["median_ms"]
    return row


def print_worst_first(title: str, work: list[Work], method: Method, lay_out: Callable[[str, Job], Row]) -> None:
    rows = {}
    for each in work:
        note(f"Timing {each}")
        with new_job(method) as job:
            rows[each.kind] = lay_out(each.kind, job)
    table = Table(title, COLUMNS | ({"Over baseline": RATIO} if method.baseline else {}))
    for name in sorted(rows, key=lambda name: rows[name]["Speed"]):
        table.add(name, rows[name])
    table.add_geometric_means("Speed", "Over baseline")


def measure_application(name: str, job: Job) -> Row:
    return measure(job, *applications.CASES[name]())


def measure_operator(name: str, job: Job) -> Row:
    model, inputs = single_operators.CASES[name.removeprefix("op_")]()
    onnx.save(model, job.folder / "model.onnx")
    return measure(job, job.folder / "model.onnx", [Call(inputs)])


def print_applications(work: list[Work], method: Method) -> None:
    print_worst_first("Application", work, method, measure_application)


def print_operators(work: list[Work], method: Method) -> None:
    print_worst_first("Operator", work, method, measure_operator)
