"""int8 and bf16, each against the same work in f32, and int8 against the peers."""

from functools import partial

import peers
from against_onednn import faster_mode
from blocks import QuantisedBlock, write_block
from calls import declared_inputs, model_calls
from checking import TOLERANCE, relative_error
from job import new_job
from method import Figures, Method, Work
from quantise import ALLOWANCE, open_exactly, original_of, quantised_file
from table import ERROR, RATIO, TIME, Row, Table

BF16_TOLERANCE = 5e-2  # as for `tegula run --verify`
# Where values are rounded to 8 bits, about one output in 200 may be a step away.
BLOCK_TOLERANCES = {"matmul": TOLERANCE, "mlp": 2e-3, "attention": 5e-4}
SATURATING = {"peer_tolerance": 1}  # a peer may saturate, so its error is shown, and it need only beat zeros

OURS = {"Tegula, ms": TIME, "f32, ms": TIME, "Over f32": RATIO}
MODEL_SPEED = OURS | {
    "ONNX Runtime, ms": TIME,
    "Exact, ms": TIME,
    "OpenVINO, ms": TIME,
    "Speed": RATIO,
    "Over default": RATIO,
    "Over exact": RATIO,
}
MODEL_ERRORS = dict.fromkeys(["Tegula", "ONNX Runtime", "Exact", "OpenVINO"], ERROR)
BLOCKS = OURS | {"oneDNN, ms": TIME, "Speed": RATIO, "L2 error": ERROR, "oneDNN's error": ERROR}


def against_f32(ours: Figures, f32: Figures) -> Row:
    return {
        "Tegula, ms": ours["median_ms"],
        "f32, ms": f32["median_ms"],
        "Over f32": f32["median_ms"] / ours["median_ms"],
        "L2 error": ours["error"],
    }


def measure_int8_model(work: Work, method: Method) -> Row:
    original, quantised = peers.model_file(original_of(work.kind)), quantised_file(work.kind)
    (call,) = model_calls(declared_inputs(original), work.shape)
    runtimes = ["onnxruntime", "exact_onnxruntime"]
    if not work.kind.endswith("_qlinear"):  # which OpenVINO cannot load
        runtimes.append("openvino")
    with new_job(method) as f32_job:
        expected = f32_job.write(original, [call])
        loss = relative_error(open_exactly(quantised).run(None, call.inputs)[0], expected)
        job = f32_job.amended(model=str(quantised), tolerance=ALLOWANCE * loss, **SATURATING)
        ours, f32, default, exact, *openvino = method.alternate(
            partial(job.tegula, "latency"),
            partial(f32_job.tegula, "latency"),
            *(partial(job.peer, runtime, "latency") for runtime in runtimes),
        )
    row = against_f32(ours, f32)
    for title, figures in zip(MODEL_ERRORS, (ours, default, exact, *openvino), strict=False):
        row |= {title: figures["error"], f"{title}, ms": figures["median_ms"]}
    return row | {
        "Speed": min(peer["median_ms"] for peer in (default, *openvino)) / ours["median_ms"],
        "Over default": default["median_ms"] / ours["median_ms"],
        "Over exact": exact["median_ms"] / ours["median_ms"],
    }


def print_int8_models(work: list[Work], method: Method) -> None:
    speed = Table("Model", MODEL_SPEED)
    for each in work:
        speed.add(str(each), measure_int8_model(each, method))
    errors = Table("L2 error against the f32 model", MODEL_ERRORS)
    for each, row in zip(work, speed.rows, strict=True):
        errors.add(str(each), row)


def measure_int8_block(work: Work, method: Method) -> Row:
    kind = original_of(work.kind)
    with new_job(method) as f32_job, new_job(method) as strict_job:
        write_block(f32_job, kind, work.shape)
        write_block(strict_job, kind, work.shape, QuantisedBlock)
        job = strict_job.amended(tolerance=BLOCK_TOLERANCES[kind], **SATURATING)
        ours, f32, theirs = method.alternate(
            partial(job.tegula, faster_mode(job)),
            partial(f32_job.tegula, faster_mode(f32_job)),
            partial(job.program, "bench_onednn_graph"),
        )
    return against_f32(ours, f32) | {
        "oneDNN, ms": theirs["median_ms"],
        "Speed": theirs["median_ms"] / ours["median_ms"],
        "oneDNN's error": theirs["error"],
    }


def print_int8_blocks(work: list[Work], method: Method) -> None:
    table = Table("Work", BLOCKS)
    for each in work:
        table.add(str(each), measure_int8_block(each, method))
    table.add_geometric_means("Over f32", "Speed")


def print_bf16_models(work: list[Work], method: Method) -> None:
    table = Table("Model", OURS | {"L2 error": ERROR})
    for each in work:
        model = peers.model_file(original_of(each.kind))
        with new_job(method) as f32_job:
            f32_job.write(model, model_calls(declared_inputs(model), each.shape))
            job = f32_job.amended(tolerance=BF16_TOLERANCE)
            figures = method.alternate(partial(job.tegula, "latency", "bf16"), partial(f32_job.tegula, "latency"))
        table.add(str(each), against_f32(*figures))
    table.add_geometric_means("Over f32")
