"""Opens a job's model from Python in each runtime, in the file's own precision and set up for the least latency."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from checking import Tensors

# The outputs come in the model's order.
Run = Callable[[Tensors], Tensors]
Description = dict[str, Any]


def open_tegula(tegula: Any, job: Description, folder: Path, threads: int) -> Run:
    run: Run = tegula.load(job["model"], "cpu", threads=threads).run
    return run


def open_onnxruntime(onnxruntime: Any, job: Description, folder: Path, threads: int, exact: bool = False) -> Run:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.intra_op_num_threads = threads
    for name, extent in job["extents"].items():
        options.add_free_dimension_override_by_name(name, extent)
    session = onnxruntime.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def compile_openvino(core: Any, model: Any, threads: int, decodes: bool) -> Run:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(model, "CPU", settings)
    if compiled.get_property("INFERENCE_NUM_THREADS") < threads:  # by default it takes one thread of each core
        compiled = core.compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True})
    names = [output.any_name for output in compiled.outputs]
    # Outputs stay in a request's memory, so a decoder takes turns with two, and no cache is copied.
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(2 if decodes else 1)])

    def run(inputs: Tensors) -> Tensors:
        outputs = next(requests).infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, outputs.to_tuple(), strict=True))

    return run


def open_openvino(openvino: Any, job: Description, folder: Path, threads: int) -> Run:
    core = openvino.Core()
    model = core.read_model(job["model"])
    if job["extents"]:
        model.reshape({name: tensor["shape"] for name, tensor in job["calls"][0]["inputs"].items()})
    return compile_openvino(core, model, threads, bool(job["calls"][-1]["carried"]))


def open_cached_openvino(openvino: Any, job: Description, folder: Path, threads: int) -> Run:
    """Given a path, it finds the compiled model in its cache without reading the file."""
    core = openvino.Core()
    core.set_property({"CACHE_DIR": str(folder / "openvino")})
    return compile_openvino(core, job["model"], threads, bool(job["calls"][-1]["carried"]))


def open_ncnn(ncnn: Any, job: Description, folder: Path, threads: int) -> Run:
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(f"{job['ncnn']}.param") != 0 or net.load_model(f"{job['ncnn']}.bin") != 0:
        raise RuntimeError(f"ncnn cannot load {job['ncnn']}")

    def run(inputs: Tensors) -> Tensors:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(inputs["image"][0]))
        return {"logits": np.array(extractor.extract("out0")[1])[None]}

    return run


# Each one's module, which is imported before the clock starts.
RUNTIMES: dict[str, tuple[str, Callable[[Any, Description, Path, int], Run]]] = {
    "tegula": ("tegula", open_tegula),
    "onnxruntime": ("onnxruntime", open_onnxruntime),
    "exact_onnxruntime": ("onnxruntime", partial(open_onnxruntime, exact=True)),
    "openvino": ("openvino", open_openvino),
    "cached_openvino": ("openvino", open_cached_openvino),
    "ncnn": ("ncnn", open_ncnn),
}
