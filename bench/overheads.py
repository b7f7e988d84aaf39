"""What must not be there: waits for the compiler or for another process, and costs that grow faster than the job.

Each figure comes from a process of its own, which runs this file.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import peers
from calls import declared_inputs, encoder_call
from checking import Array, Tensors
from generation import model_folder
from method import BUILD, Figures, Method, execute
from table import RATIO, TIME, WHOLE, Table

if TYPE_CHECKING:
    import tegula

RANDOM = np.random.default_rng(0)
# A request has stalled if it takes this many times its warm time, and this many milliseconds more.
STALL_FACTOR, STALL_MARGIN_MS = 2, 30
DEPTH, STEPS = 1024, 200  # of decoding


def measured(method: Method, function: Callable[..., Figures], *arguments: object) -> Figures:
    """From an empty kernel cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {
            "OMP_NUM_THREADS": str(method.threads),
            "TEGULA_CACHE_DIR": cache,
            "PYTHONPATH": str(BUILD / "python"),
        }
        printed = execute(sys.executable, __file__, function.__name__, json.dumps(arguments), environment=environment)
    return dict(json.loads(printed))


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - start) * 1e3


def noise(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def opened(model: bytes | str) -> "tegula.Model":
    import tegula

    return tegula.load(model)


def loaded(text: str, **constants: Array) -> "tegula.Model":
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 23]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return opened(model.SerializeToString())


# ---- Shapes that change


def requests_of(name: str, model: onnx.ModelProto) -> list[Tensors]:
    if name == "minilm":
        declared = declared_inputs(peers.model_file(name))
        return [encoder_call(declared, *RANDOM.integers(1, [9, 257])).inputs for _ in range(300)]
    if name == "mobilenetv2":
        for axis, extent in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], ("height", "width"), strict=True):
            axis.dim_param = extent
        return [{"image": noise(1, 3, *RANDOM.integers(96, 400, 2))} for _ in range(100)]
    return [{"image": RANDOM.random((3, 320, 320), np.float32)} for _ in range(20)]


def stalls(name: str) -> Figures:
    source = onnx.load(peers.model_file(name))
    requests = requests_of(name, source)
    model = opened(source.SerializeToString())
    cold, *later = (np.array([milliseconds(model.run, request) for request in requests])[1:] for _ in range(3))
    warm = np.min(later, axis=0)
    bounds = STALL_FACTOR * warm + STALL_MARGIN_MS
    return {"Requests": len(cold), "Stalled": int((cold > bounds).sum()), "Worst, of the bound": max(cold / bounds)}


def decoding(file: str) -> Figures:
    """Each step of a decoder runs twice, so that only the first has extents that were never seen."""
    model = opened(file)
    shapes: dict[str, Any] = {each.name: each.shape for each in model.inputs if each.name.startswith("past_key")}
    caches = {name: noise(1, heads, DEPTH + STEPS, size) for name, (_, heads, _, size) in shapes.items()}

    def present(name: str) -> str:
        return name.replace("past_key_values", "present")

    def inputs_at(depth: int) -> Tensors:
        tokens = {"input_ids": np.array([[1000]]), "attention_mask": np.ones((1, depth + 1), np.int64)}
        return tokens | {name: cache[:, :, :depth] for name, cache in caches.items()}

    inputs, copies = inputs_at(DEPTH), []
    for depth in range(DEPTH + 1, DEPTH + STEPS):
        outputs = model.run(inputs)
        copies.append(any(not np.may_share_memory(outputs[present(name)], inputs[name]) for name in caches))
        inputs = inputs_at(depth) | {name: outputs[present(name)] for name in caches}

    extra, logits = [], np.empty_like(outputs["logits"])
    for depth in range(DEPTH - STEPS, DEPTH - 1):
        inputs = inputs_at(depth)
        outputs = {"logits": logits} | {present(name): cache[:, :, : depth + 1] for name, cache in caches.items()}
        new, repeated = (milliseconds(model.run, inputs, outputs) for _ in range(2))
        extra.append(new - repeated)
    # The first step copies the caller's own cache, which must not change.
    return {"New extents, extra us": float(np.median(extra)) * 1e3, "Steps that copy the cache": sum(copies[1:])}


def print_stalls(method: Method) -> None:
    table = Table("From an empty kernel cache", {"Requests": WHOLE, "Stalled": WHOLE, "Worst, of the bound": RATIO})
    for name in ("minilm", "mobilenetv2", "ssdlite", "faster_rcnn"):
        table.add(name, {**measured(method, stalls, name)})
    figures = measured(method, decoding, str(model_folder("smollm2_int4") / "model.onnx"))
    Table(f"{STEPS} steps near depth {DEPTH}", dict.fromkeys(figures, WHOLE)).add("smollm2_int4", {**figures})


# ---- Processes that share the cores

SETTLING_SECONDS, CROWDED_SECONDS = 2, 4


def percentiles(rows: int, start: float) -> Figures:
    """Of a matmul, called again and again from the time `start` on."""
    model = loaded(f"m (float[{rows}, 768] x) => (float[{rows}, 768] y) {{ y = MatMul(x, w) }}", w=noise(768, 768))
    inputs, times = {"x": noise(rows, 768)}, []
    while (now := time.time()) < start + CROWDED_SECONDS:
        took = milliseconds(model.run, inputs)
        times += [took] if now >= start else []
    return {"Median, ms": float(np.median(times)), "p99, ms": float(np.percentile(times, 99))}


def print_crowded(method: Method) -> None:
    table = Table("Rows and processes", {"Median, ms": TIME, "p99, ms": TIME, "p99 over alone": RATIO})
    for rows in (64, 640, 6400):
        alone = measured(method, percentiles, rows, time.time() + SETTLING_SECONDS)
        with ThreadPoolExecutor() as pool:
            both = pool.map(partial(measured, method, percentiles, rows), [time.time() + SETTLING_SECONDS] * 2)
        worse = max(both, key=lambda each: each["p99, ms"])
        table.add(f"{rows}, alone", {**alone})
        table.add(f"{rows}, the worse of two", {**worse, "p99 over alone": worse["p99, ms"] / alone["p99, ms"]})


# ---- Costs that could grow faster than the job

HEADS, HEAD_SIZE = 4, 64


def attention_model(is_causal: bool) -> "tegula.Model":
    shape = f"float[1, {HEADS}, n, {HEAD_SIZE}]"
    return loaded(
        f"m ({shape} q, {shape} k, {shape} v) => ({shape} y) {{ y = Attention<is_causal = {is_causal:d}>(q, k, v) }}"
    )


def attention(tokens: int, is_causal: bool) -> Figures:
    model = attention_model(is_causal)
    model.prepare(dict.fromkeys("qkv", (1, HEADS, tokens, HEAD_SIZE)))
    inputs = {name: noise(1, HEADS, tokens, HEAD_SIZE) for name in "qkv"}
    before = resident_mb() + inputs["q"].nbytes / 2**20
    times = [milliseconds(model.run, inputs) for _ in range(max(2, 2**25 // tokens**2))]
    return {"Time, ms": min(times), "Extra memory, MB": peak_mb() - before}


def attention_gradients(tokens: int) -> Figures:
    """The tensors are three operands, the result, and the gradient of each."""
    import torch

    import tegula.torch

    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    forward = torch.compile(lambda *operands: attend(*operands), backend=tegula.torch.backend, dynamic=False)

    def step(length: int) -> None:
        operands = [torch.randn(1, HEADS, length, HEAD_SIZE, requires_grad=True) for _ in range(3)]
        result = forward(*operands)
        result.backward(torch.ones_like(result))

    step(64)
    before = resident_mb() + 8 * HEADS * tokens * HEAD_SIZE * 4 / 2**20
    return {"Time, ms": min(milliseconds(step, tokens) for _ in range(2)), "Extra memory, MB": peak_mb() - before}


def scaled_columns(count: int) -> Figures:
    """Each by a constant of its own. The time includes compiling."""
    columns, scaled = (", ".join(f"{letter}{index}" for index in range(count)) for letter in "cs")
    products = " ".join(f"s{index} = Mul(c{index}, k{index})" for index in range(count))
    text = f"""m (float[64, {count}] x) => (float[64, {count}] y) {{
      {columns} = Split<axis = 1, num_outputs = {count}>(x) {products} y = Concat<axis = 1>({scaled}) }}"""
    constants = {f"k{index}": noise() for index in range(count)}
    return {"Time, ms": milliseconds(lambda: loaded(text, **constants).run({"x": noise(64, count)}))}


def appended_items(count: int) -> Figures:
    model = loaded("""m (int64 n, float[4] x) => (float[k] y) {
      none = SequenceEmpty()
      all = Loop(n, "", none) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) more) {
        d = Identity(c)  more = SequenceInsert(s, x) }>
      y = ConcatFromSequence<axis = 0>(all) }""")
    return {"Time, ms": min(milliseconds(model.run, {"n": np.array(count), "x": noise(4)}) for _ in range(3))}


def three_non_zeros(megabytes: int) -> Figures:
    model = loaded("m (bool[n] x) => (int64[1, k] y) { y = NonZero(x) }")
    flags = np.full(megabytes << 20, False)
    flags[[5, 77, -1]] = True
    before = resident_mb()
    times = [milliseconds(model.run, {"x": flags}) for _ in range(2)]
    return {"Time, ms": min(times), "Extra memory, MB": peak_mb() - before}


def print_growth(method: Method) -> None:
    table = Table("Job and size", {"Time, ms": TIME, "Extra memory, MB": WHOLE})
    for tokens in (128, 1024, 8192):
        table.add(f"attention, {tokens} tokens", {**measured(method, attention, tokens, False)})
        table.add(f"causal attention, {tokens} tokens", {**measured(method, attention, tokens, True)})
    table.add("causal attention, 32768 tokens", {**measured(method, attention, 32768, True)})
    jobs = {
        attention_gradients: (2048, 8192),
        scaled_columns: (100, 1000),
        appended_items: (2000, 20000, 60000),
        three_non_zeros: (200, 2000),
    }
    for function, sizes in jobs.items():
        for size in sizes:
            table.add(f"{function.__name__.replace('_', ' ')}, {size}", {**measured(method, function, size)})


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
