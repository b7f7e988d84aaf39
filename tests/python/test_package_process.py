"""The Python package among other libraries, threads and processes, and its types."""

import ast
import importlib.metadata
import os
import re
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from nanobind.stubgen import StubGen
from programs import model_bytes, output_of, python

import tegula
from tegula import _core

PRODUCT = "product (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"


@pytest.fixture
def product(tmp_path):
    (tmp_path / "product.onnx").write_bytes(model_bytes(PRODUCT))
    return tmp_path / "product.onnx"


@pytest.mark.parametrize("order", ["tegula triton onnxruntime onnx torch", "torch onnx onnxruntime triton tegula"])
def test_importing_beside_others(product, tmp_path, order):
    caches = {"TEGULA_CACHE_DIR": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    output_of(sys.executable, ROOT / "tests/python/side_by_side.py", product, *order.split(), env=os.environ | caches)


def test_importing_brings_neither_torch_nor_onnx():
    script = """if True:
        import sys, tegula
        assert not {"torch", "onnx"} & set(sys.modules)
        assert tegula.onnx_backend.supports_device("CPU") and "torch" not in sys.modules"""
    python(script)


def test_it_runs_on_the_calling_thread_with_as_many_more_as_asked(product):
    script = """if True:
        import os, sys, numpy, tegula
        for threads in 1, 3:
            before = len(os.listdir("/proc/self/task"))
            model = tegula.load(sys.argv[1], threads=threads)
            model.run({"x": numpy.ones((512, 512), "float32")})
            print(len(os.listdir("/proc/self/task")) - before)"""
    assert python(script, product).split() == ["0", "2"]


# Neither ends by itself while `count` is large. The scanned input has no elements, and so takes no memory.
ENDLESS = {
    "Loop": """
        endless (int64 count, float[1] x) => (float[1] y) {
            y = Loop<body = trip (int64 i, bool go, float[1] sum) => (bool on, float[1] next) {
                on = Identity(go)
                next = Add(sum, x)
            }>(count, "", x)
        }""",
    "Scan": """
        endless (int64 count, float[1] x) => (float[1] y) <int64[1] zero = {0}> {
            rows = Unsqueeze(count, zero)
            shape = Concat<axis = 0>(rows, zero)
            steps = ConstantOfShape(shape)
            y = Scan<num_scan_inputs = 1, body = trip (float[1] sum, float[0] step) => (float[1] next) {
                next = Add(sum, x)
            }>(x, steps)
        }""",
}


@pytest.mark.parametrize("device", ["cpu", "sim:cube"])
@pytest.mark.parametrize("operator", ENDLESS)
def test_ctrl_c_stops_a_loop_and_the_model_stays_usable(tmp_path, operator, device):
    (tmp_path / "endless.onnx").write_bytes(model_bytes(ENDLESS[operator]))
    script = """if True:
        import signal, sys, numpy, tegula
        model = tegula.load(sys.argv[1], sys.argv[2])
        run = lambda count: print(model.run({"count": numpy.array(count), "x": numpy.ones(1, "float32")})["y"][0])
        run(2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            run(2**31 - 9)
        except KeyboardInterrupt:
            print("interrupted")
        run(4)"""
    assert python(script, tmp_path / "endless.onnx", device).split() == ["3.0", "interrupted", "5.0"]


def test_a_forked_child_runs_in_parallel_and_so_does_its_parent(product):
    script = """if True:
        import os, signal, sys, numpy, tegula
        model = tegula.load(sys.argv[1], threads=2)
        def check():
            assert (model.run({"x": numpy.ones((512, 512), "float32")})["y"] == 512).all()
        check()
        child = os.fork()
        signal.alarm(300)
        check()
        assert child == 0 or os.waitpid(child, 0)[1] == 0"""
    python(script, product)


def test_the_process_may_end_while_a_daemon_thread_runs(product):
    script = """if True:
        import sys, threading, numpy, tegula
        model, has_run = tegula.load(sys.argv[1], threads=2), threading.Event()
        def serve():
            while True:
                model.run({"x": numpy.ones((64, 64), "float32")})
                has_run.set()
        threading.Thread(target=serve, daemon=True).start()
        has_run.wait()"""
    python(script, product)


def test_many_threads_share_a_model(product):
    model = tegula.load(product, threads=2)

    def is_right(seed):
        x = np.random.default_rng(seed).integers(-3, 4, (20 + seed % 7,) * 2).astype(np.float32)
        return np.array_equal(model.run({"x": x})["y"], x @ x)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(400)))


def test_the_gil_is_released(product):
    """With this switch interval, the other thread gets a turn only if the run offers it."""
    model, inputs = tegula.load(product), {"x": np.ones((256, 256), np.float32)}
    model.run(inputs)
    go, turns = threading.Lock(), []
    go.acquire()
    other = threading.Thread(target=lambda: turns.append(go.acquire()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.release()
        assert any(model.run(inputs) and turns for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def declarations(text):
    """Each function's parameters, how many have defaults, its decorators and its result."""
    found = {}
    for outer in ast.parse(text).body:
        for inner in outer.body if isinstance(outer, ast.ClassDef) else [outer]:
            if isinstance(inner, ast.FunctionDef):
                parameters = [each.arg for each in inner.args.posonlyargs + inner.args.args]
                result = ast.unparse(inner.returns).replace("_Extent", "int | str | None")
                # The module cannot say what these hold.
                result = re.sub(r"^(dict|list(?=\[_Array)|tuple).*|^list$", "container", result)
                decorators = list(map(ast.unparse, inner.decorator_list))
                found[outer.name, inner.name] = parameters, len(inner.args.defaults), decorators, result
    return found


def test_the_stub_matches_the_module():
    generator = StubGen(_core)
    generator.put(_core)
    stub = Path(_core.__file__).with_name("_core.pyi").read_text()
    assert declarations(stub) == declarations(generator.get())


def test_the_build_has_the_wheels_entry_point():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["torch_dynamo_backends"]
    found = importlib.metadata.entry_points(group="torch_dynamo_backends", name="tegula")
    assert {entry.name: entry.value for entry in found} == declared
    assert importlib.metadata.version("tegula") == tegula.__version__


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_subnormal_numbers_are_kept_whatever_mode_a_thread_is_in(tmp_path, device):
    """PyTorch changes the mode of the calling thread alone, and not of the workers that have started."""
    (tmp_path / "scale.onnx").write_bytes(model_bytes("scale (float[n] x) => (float[n] y) { y = Mul(x, x) }"))
    script = """if True:
        import sys, numpy, torch, tegula
        model = tegula.load(sys.argv[1], device=sys.argv[2], threads=2)
        x = numpy.full(1 << (22 if sys.argv[2] == "cpu" else 10), 1e-20, "float32")
        exact = (x * x).tobytes()
        model.run({"x": x})
        assert torch.set_flush_denormal(True)
        print(all(model.run({"x": x})["y"].tobytes() == exact for _ in range(5)), (x * x).tobytes() == exact)"""
    assert python(script, tmp_path / "scale.onnx", device).split() == ["True", "False"]
