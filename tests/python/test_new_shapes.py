"""A shape that was never seen runs at once, on general kernels, and gives the bits that its own kernels will."""

import multiprocessing
import re

import numpy as np
import onnx
import pytest
from command import call, refusal
from harness import difference, onnx_runtime, parse

import tegula

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return np.float32(RANDOM.uniform(-1, 1, shape))


def of_x(shape, body, **weights):
    return parse(f"g (float[{shape}] x) => (y) {{ {body} }}", **weights)


def axes(*numbers):
    return np.int64(numbers)


LENGTHS = [1, 2, 17, 33, 100, 190, 700, 8192, 9000, 20000]
ATTENTION = """q = MatMul(x, w) k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(q, k) p = Softmax(s) a = MatMul(p, x)
    h = MatMul(a, w) n = LayerNormalization(h, g) y = MatMul(n, w)"""
CONVOLUTIONS = """a = Conv<pads=[1, 1, 1, 1]>(x, w) r = Relu(a)
    b = Conv<group=32, dilations=[9, 9], pads=[9, 9, 9, 9]>(r, d) c = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(b, w)
    y = GlobalAveragePool(c)"""

# For each kind of sum: a model, and shapes from many size classes.
CASES = {
    "last axis": (of_x("m, n", "y = Softmax(x)"), [(3, n) for n in LENGTHS]),
    "first axis": (of_x("n, 24", "y = ReduceSum(x, a)", a=axes(0)), [(n, 24) for n in LENGTHS]),
    "across varying columns": (of_x("700, n", "y = ReduceMean(x, a)", a=axes(0)), [(700, n) for n in LENGTHS[:6]]),
    "two axes": (of_x("m, 3, n", "y = ReduceSum(x, a)", a=axes(0, 2)), [(m, 3, 9 * m) for m in (1, 3, 20, 150)]),
    "product": (
        of_x("2, n", "s = Mul(x, c) e = Exp(s) y = ReduceProd(e, a)", a=axes(1), c=np.float32(0.01)),
        [(2, n) for n in LENGTHS[:7]],
    ),
    "depth": (of_x("5, n", "t = Transpose(x) y = MatMul(x, t)"), [(5, n) for n in LENGTHS]),
    "attention": (
        of_x("b, n, 48", ATTENTION, w=noise(48, 48) / 7, g=noise(48)),
        [(1, 1, 48), (1, 9, 48), (3, 70, 48), (2, 300, 48), (5, 1, 48)],
    ),
    "convolutions": (
        of_x("b, 32, h, w_", CONVOLUTIONS, w=noise(32, 32, 3, 3) / 9, d=noise(32, 1, 3, 3)),
        [(1, 32, 1, 7), (2, 32, 5, 40), (1, 32, 50, 33)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_general_kernels_give_the_same_bits(name):
    file, shapes = CASES[name]
    model = tegula.load(file.SerializeToString(), "cpu")
    first = [extent if isinstance(extent, int) else 6 for extent in model.inputs[0].shape]
    model.run({"x": noise(*first)})
    inputs = [noise(*shape) for shape in shapes]
    at_once = [model.run({"x": x})["y"] for x in inputs]
    for x, early in zip(inputs, at_once, strict=True):
        model.prepare({"x": x.shape})
        assert model.run({"x": x})["y"].tobytes() == early.tobytes(), x.shape
        assert difference(early, onnx_runtime(file, {"x": x})[0], 2e-4) is None, x.shape


def attention_model():
    model = tegula.load(CASES["attention"][0].SerializeToString(), "cpu")
    model.run({"x": noise(1, 3, 48)})
    return model


def run_in_child(model, x, expected):
    model.prepare({"x": x.shape})
    assert model.run({"x": x})["y"].tobytes() == expected.tobytes()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_may_fork_or_drop_a_model_while_kernels_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path))
    model, x = attention_model(), noise(7, 411, 48)
    child = multiprocessing.get_context("fork").Process(target=run_in_child, args=(model, x, model.run({"x": x})["y"]))
    child.start()
    model.run({"x": noise(9, 90, 48)})
    del model
    child.join(120)
    assert child.exitcode == 0


def test_a_prepared_cache_has_every_kernel(tmp_path):
    onnx.save(CASES["attention"][0], path := tmp_path / "model.onnx")
    cache = {"TEGULA_CACHE_DIR": str(tmp_path / "kernels")}

    def compiled(shape):
        return int(
            re.match(r"Compiled (\d+)", call("prepare", path, "--shape", f"x={shape}", environment=cache).stdout)[1]
        )

    assert compiled("1..3x1..9x48") > 0
    assert [compiled(shape) for shape in ("1x1x48", "3x7x48", "2x5..9x48")] == [0, 0, 0]
    assert compiled("1x500x48") > 0
    assert "b needs a value or a range" in refusal("prepare", path)
    assert "must be f32[b, n, 48]" in refusal("prepare", path, "--shape", "x=1x2x40..48")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": [1, (9, 2), 48]}, "must go upwards"),
        ({"z": [1]}, "the input 'z' is unknown"),
        ({"x": [1, (1, 2, 3), 48]}, "expected shapes by name"),
        ({"x": [1, 2.5, 48]}, "expected shapes by name"),
        ({"x": [1, (-1, 4), 48]}, "out of range"),
    ],
)
def test_ranges_that_make_no_sense(shapes, message):
    with pytest.raises(tegula.Error, match=message):
        attention_model().prepare(shapes)


def test_preparing_a_model_whose_shapes_depend_on_data():
    file = of_x("n", "r = Relu(x) p = NonZero(r) y = Gather(x, p)")
    model = tegula.load(file.SerializeToString(), "cpu")
    model.prepare({"x": [(1, 40)]})
    feeds = {"x": noise(33)}
    assert difference(model.run(feeds)["y"], onnx_runtime(file, feeds)[0]) is None
