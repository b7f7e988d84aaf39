"""The backend of torch.compile against eager mode and Inductor."""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial

from checking import TOLERANCE
from method import BUILD, ROOT, Contestant, Method, Work
from table import ERROR, RATIO, TIME, Row, Table

BF16_TOLERANCE = 0.2
CONTESTANTS = ("tegula", "eager", "inductor")
COLUMNS = {
    "Tegula, ms": TIME,
    "Eager, ms": TIME,
    "Inductor, ms": TIME,
    "Speed": RATIO,
    "In Tegula": "{:.1%}",
    "L2 error": ERROR,
    "Inductor's": ERROR,
    "First call, s": "{:.1f}",
    "Inductor's, s": "{:.1f}",
}


def measure(work: Work, method: Method, flags: Sequence[str]) -> Row:
    with tempfile.TemporaryDirectory() as caches:

        def start(contestant: str, *options: str) -> Contestant:
            command = sys.executable, ROOT / "bench" / "time_torch.py", work, contestant, *flags, *options
            # Inductor keeps all its caches in the temporary folder.
            return method.start(*command, PYTHONPATH=str(BUILD / "python"), TEGULA_CACHE_DIR=caches, TMPDIR=caches)

        cold, inductor_cold = (start(each, "--seconds=0").finish() for each in ("tegula", "inductor"))
        if not cold["error"] < (BF16_TOLERANCE if work.kind.endswith("bf16") else TOLERANCE):
            sys.exit(f"Tegula gives a wrong result for {work}, with a relative L2 error of {cold['error']:.2e}")
        ours, eager, inductor = method.alternate(*(partial(start, each, "--turns") for each in CONTESTANTS))
    return {
        "Tegula, ms": ours["median_ms"],
        "Eager, ms": eager["median_ms"],
        "Inductor, ms": inductor["median_ms"],
        "Speed": min(eager["median_ms"], inductor["median_ms"]) / ours["median_ms"],
        "In Tegula": ours["share"],
        "L2 error": ours["error"],
        "Inductor's": inductor["error"],
        "First call, s": cold["first_s"],
        "Inductor's, s": inductor_cold["first_s"],
    }


def print_table(title: str, work: list[Work], method: Method, flags: Sequence[str] = ()) -> None:
    table = Table(title, COLUMNS)
    for each in work:
        table.add(str(each), measure(each, method, flags))
    table.add_geometric_means("Speed")


def print_inference(work: list[Work], method: Method) -> None:
    """Like against like: both compilers by default, and then both with frozen weights."""
    print_table("Model, by default", work, method)
    print_table("Model, frozen", work, method, ["--freeze"])


print_training = partial(print_table, "Training step")
