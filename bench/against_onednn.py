"""Products and fused blocks against oneDNN, and the plain `linear` kernel against the machine's peak."""

from dataclasses import replace
from functools import partial

from blocks import write_block
from job import Job, new_job
from method import Method, Work
from table import ERROR, RATIO, SHARE, TIME, Row, Table

COLUMNS = {
    "Tegula, ms": TIME,
    "Unfused, ms": TIME,
    "oneDNN, ms": TIME,
    "Speed": RATIO,
    "Speed unfused": RATIO,
    "Of limit": SHARE,
    "L2 error": ERROR,
}


def faster_mode(job: Job) -> str:
    """Chosen ahead, so that the rounds are not the best of two."""
    trial = replace(job.method, rounds=1).alternate(partial(job.tegula, "blocking"), partial(job.tegula, "queued"))
    return "blocking" if trial[0]["median_ms"] < trial[1]["median_ms"] else "queued"


def measure_block(work: Work, method: Method) -> Row:
    with new_job(method) as job:
        write_block(job, work.kind, work.shape)
        mode = faster_mode(job)
        ours, unfused, theirs = method.alternate(
            partial(job.tegula, mode),
            partial(job.tegula, mode, "no-fuse"),
            partial(job.program, "bench_onednn" if work.kind == "matmul" else "bench_onednn_graph"),
        )
    least_ms = method.limits.arithmetic_ms(job.multiply_adds)
    if work.kind == "matmul" and work.shape[0] == 1:  # each weight is used once, so memory is the limit
        least_ms = method.limits.reading_ms(4 * job.multiply_adds)
    return {
        "Tegula, ms": ours["median_ms"],
        "Unfused, ms": unfused["median_ms"],
        "oneDNN, ms": theirs["median_ms"],
        "Speed": theirs["median_ms"] / ours["median_ms"],
        "Speed unfused": theirs["median_ms"] / unfused["median_ms"],
        "Of limit": least_ms / ours["median_ms"],
        "L2 error": ours["error"],
    }


def print_blocks(work: list[Work], method: Method) -> None:
    table = Table("Work", COLUMNS)
    for each in work:
        table.add(str(each), measure_block(each, method))
    table.add_geometric_means("Speed", "Speed unfused")


def print_linear(work: list[Work], method: Method) -> None:
    table = Table("Work", {title: COLUMNS[title] for title in ("Tegula, ms", "Of limit", "L2 error")})
    for each in work:
        with new_job(method) as job:
            write_block(job, each.kind, each.shape)
            (ours,) = method.alternate(partial(job.program, "bench_linear"))
        share = method.limits.arithmetic_ms(job.multiply_adds) / ours["median_ms"]
        table.add(str(each), {"Tegula, ms": ours["median_ms"], "Of limit": share, "L2 error": ours["error"]})
