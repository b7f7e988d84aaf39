"""What recording costs."""

from functools import partial

import peers
from calls import declared_inputs, model_calls
from job import new_job
from method import TEGULA, Method, Work
from table import TIME, Table

CHANGE = "{:+.1%}"


def print_profiled(work: list[Work], method: Method) -> None:
    table = Table("Model", {"Plain, ms": TIME, "Recorded, ms": TIME, "Cost": CHANGE, "Plain again": CHANGE})
    for each in work:
        model = peers.model_file(each.kind.removeprefix("profiled_"))
        with new_job(method) as job:
            job.write(model, model_calls(declared_inputs(model), each.shape))
            recorder = (TEGULA, "profile", "-o", job.folder / "trace.json", "--")
            figures = Method(method.threads, 5 * method.rounds).alternate(
                partial(job.tegula, "latency"),
                partial(job.program, "bench_model", "latency", under=recorder),
                partial(job.tegula, "latency"),
            )
        plain, recorded, again = (own["median_ms"] for own in figures)
        row = [plain, recorded, recorded / plain - 1, again / plain - 1]
        table.add(str(each), dict(zip(table.columns, row, strict=True)))
