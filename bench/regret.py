"""How much slower the cost model's choices are than the best of the schedules that `--tune` measures."""

import json
import tempfile

import peers
from calls import declared_inputs, input_shapes
from method import TEGULA, Method, Work, execute
from table import TIME, WHOLE, Table

COLUMNS = {"Kernels": WHOLE, "Best chosen": WHOLE, "Chosen, ms": TIME, "Best, ms": TIME, "Regret": "{:.1%}"}


def measure_trials(work: Work, method: Method) -> list[list[float]]:
    """The times of each kernel's schedules, with the cost model's own choice first."""
    model = peers.model_file(work.kind)
    shapes = input_shapes(declared_inputs(model), work.shape)
    words = [f"{name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    options = ("--device", "cpu", "--threads", method.threads, "--tune", "--json", "--shape", *words)
    with tempfile.TemporaryDirectory() as cache:
        printed = execute(TEGULA, "explain", model, *options, environment={"TEGULA_CACHE_DIR": cache})
    trials = [kernel["trials"] for kernel in json.loads(printed)["kernels"] if kernel.get("trials")]
    return [[trial["measured_ms"] for trial in each] for each in trials]


def print_regret(work: list[Work], method: Method) -> None:
    table = Table("Model", COLUMNS)
    for each in work:
        kernels = measure_trials(each, method)
        if not kernels:  # products of one row have one schedule each
            table.add(str(each), {"Kernels": 0})
            continue
        chosen, best = sum(times[0] for times in kernels), sum(map(min, kernels))
        counts = {"Kernels": len(kernels), "Best chosen": sum(times[0] == min(times) for times in kernels)}
        table.add(str(each), {**counts, "Chosen, ms": chosen, "Best, ms": best, "Regret": chosen / best - 1})
