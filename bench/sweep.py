"""Every supported operator against ONNX Runtime, both called from Python."""

import json
import statistics
import sys
from contextlib import ExitStack

from job import new_job
from method import ROOT, Method, Work, note
from sweep_cases import CASES
from table import RATIO, TIME, Row, Table

COLUMNS = {"Tegula, ms": TIME, "ONNX Runtime, ms": TIME, "Speed": RATIO}
OPERATORS = sorted({name.replace(",", " ").split()[0] for name in CASES})


def print_sweep(work: list[Work], method: Method) -> None:
    wanted = {each.kind.removeprefix("sweep_") for each in work}
    rows: dict[str, Row] = {}
    failures = []
    with new_job(method) as job, ExitStack() as running:
        theirs, ours = (
            job.python(ROOT / "bench" / "time_sweep.py", job.folder, method.threads, runtime)
            for runtime in ("onnxruntime", "tegula")
        )
        for contestant in (theirs, ours):
            running.callback(contestant.process.kill)
        for name in (each for each in CASES if each.replace(",", " ").split()[0] in wanted):
            if refusal := json.loads(theirs.ask(name)):
                note(f"ONNX Runtime cannot run {name}: {refusal[:200]}")
            elif refusal := json.loads(ours.ask(name)):
                failures.append(f"Tegula fails on {name}: {refusal}")
            else:
                turns = [(float(ours.ask()), float(theirs.ask())) for _ in range(method.rounds)]
                our_ms, their_ms = map(statistics.median, zip(*turns, strict=True))
                rows[name] = {"Tegula, ms": our_ms, "ONNX Runtime, ms": their_ms, "Speed": their_ms / our_ms}
    table = Table("Operator", COLUMNS)
    for name in sorted(rows, key=lambda name: rows[name]["Speed"]):
        table.add(name, rows[name])
    table.add_geometric_means("Speed")
    if failures:
        sys.exit("\n".join(failures))
