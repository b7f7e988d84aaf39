"""Whole models against ONNX Runtime, OpenVINO and ncnn."""

from functools import partial

import peers
from calls import Shape, declared_inputs, model_calls
from job import new_job
from method import Method, Work
from table import ERROR, RATIO, SHARE, TIME, WHOLE, Row, Table

CONVOLUTIONAL = {"resnet18", "resnet50", "mobilenetv2", "squeezenet", "efficientnet_b0", "googlenet"}

SPEED = {
    "Tegula, ms": TIME,
    "ONNX Runtime, ms": TIME,
    "OpenVINO, ms": TIME,
    "ncnn, ms": TIME,
    "Speed": RATIO,
    "Over ncnn": RATIO,
    "Of limit": SHARE,
    "L2 error": ERROR,
}
START = {
    "Cold, s": RATIO,
    "Warm, s": RATIO,
    "OpenVINO, s": RATIO,
    "Compiled warm": WHOLE,
    "Peak, MB": WHOLE,
    "Warm, MB": WHOLE,
    "No Winograd, MB": WHOLE,
    "ONNX Runtime, MB": WHOLE,
    "Same bits": "{}",
}


def measure_model(name: str, shape: Shape, method: Method) -> Row:
    model = peers.model_file(name)
    calls = model_calls(declared_inputs(model), shape)
    has_ncnn = name in CONVOLUTIONAL and shape[0] == 1
    with new_job(method) as job:
        job.write(model, calls, {"ncnn": str(peers.ncnn_files(name, shape))} if has_ncnn else {})
        job.peer("cached_openvino", "once").finish()  # fills its cache
        ours, warm, onnxruntime, openvino, cached_openvino, *ncnn = method.alternate(
            partial(job.tegula, "latency", cold=True),
            partial(job.tegula, "once"),
            partial(job.peer, "onnxruntime", "latency"),
            partial(job.peer, "openvino", "latency"),
            partial(job.peer, "cached_openvino", "once"),
            *([partial(job.peer, "ncnn", "latency")] if has_ncnn else []),
        )
        same_bits = job.tegula("once", threads=method.threads + 1).finish()["digest"] == ours["digest"]
        direct = job.tegula("once", "no-winograd", cold=True).finish() if name in CONVOLUTIONAL else None

    milliseconds = ours["median_ms"]
    row: Row = {
        "Tegula, ms": milliseconds,
        "ONNX Runtime, ms": onnxruntime["median_ms"],
        "OpenVINO, ms": openvino["median_ms"],
        "Speed": min(onnxruntime["median_ms"], openvino["median_ms"]) / milliseconds,
        "L2 error": ours["error"],
        "Cold, s": ours["ready_ms"] / 1000,
        "Warm, s": warm["ready_ms"] / 1000,
        "OpenVINO, s": min(openvino["ready_ms"], cached_openvino["ready_ms"]) / 1000,
        "Compiled warm": warm["kernels_compiled"],
        "Peak, MB": max(ours["peak_rss_mb"], warm["peak_rss_mb"]),
        "Warm, MB": warm["peak_rss_mb"],
        "ONNX Runtime, MB": onnxruntime["peak_rss_mb"],
        "Same bits": "yes" if same_bits else "NO",
    }
    if job.multiply_adds:
        row["Of limit"] = method.limits.arithmetic_ms(job.multiply_adds) / milliseconds
    if ncnn:
        row |= {"ncnn, ms": ncnn[0]["median_ms"], "Over ncnn": ncnn[0]["median_ms"] / milliseconds}
    if direct:
        row["No Winograd, MB"] = direct["peak_rss_mb"]
    return row


def print_models(work: list[Work], method: Method) -> None:
    speed = Table("Model", SPEED)
    for each in work:
        speed.add(str(each), measure_model(each.kind, each.shape, method))
    speed.add_geometric_means("Speed", "Over ncnn")
    start = Table("Start and memory", START)
    for each, row in zip(work, speed.rows, strict=False):
        start.add(str(each), row)
