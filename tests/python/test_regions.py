"""If, Loop and Scan inside one plan, against ONNX Runtime. Those that the host runs are in test_dynamic.py."""

import numpy as np
import onnx
import pytest
from command import call_json
from harness import difference, onnx_runtime, parse
from library import Library

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return np.float32(RANDOM.uniform(-1, 1, shape))


WEIGHTS = {"w": noise(6, 6) / 2, "one": np.int64(1), "limit": np.float32(40), "shape": np.int64([-1])}

SCAN = """g (float[2, 6] h0, float[n, 2, 6] x, float[2, n] z) => (h, up, down) {
    h, up, down = Scan<num_scan_inputs=2, scan_input_axes=[0, 1], scan_input_directions=[0, 1],
        scan_output_axes=[0, 2], scan_output_directions=[0, 1],
        body=b (float[2, 6] s, float[2, 6] e, float[2] c) => (next, same, old) {
            p = MatMul(s, w) a = Add(p, e) u = Unsqueeze(c, shape) m = Mul(a, u) next = Tanh(m)
            same = Identity(next) old = Identity(s) }>(h0, x, z) }"""
# Each value takes another's place, and one turns over.
SWAP = """g (float[6, 6] a0, float[6, 6] b0, int64 count) => (a, b, c) {
    a, b, c = Loop<body=b (int64 i, bool go, float[6, 6] p, float[6, 6] q, float[6, 6] r) => (on, p2, q2, r2) {
        on = Identity(go) p2 = Identity(q) m = MatMul(r, p) q2 = Tanh(m) r2 = Transpose(r) }>(count, , a0, b0, a0) }"""
WHILE = """g (float[n, 6] x, bool starts) => (y, count) {
    zero = Sub(one, one)
    y, count = Loop<body=b (int64 i, bool go, float[n, 6] s, int64 c) => (on, next, c2) {
        a = Abs(s) next = Add(a, a) t = ReduceMax<keepdims=0>(next) on = Less(t, limit) c2 = Add(i, one)
    }>(, starts, x, zero) }"""
# The index is out of range unless the first branch is the one to run.
BRANCHES = """g (float[n, 6] x, int64 at) => (y, z) {
    s = Shape<end=1>(x) rows = Squeeze(s) fits = Less(at, rows)
    y, z = If(fits) <
        then_branch=t () => (a, b) { r = Gather(x, at) a = Mul(x, r) b = MatMul(r, w) },
        else_branch=e () => (c, d) { c = Identity(x) d = Gather(w, one) }> }"""
NESTED = """g (float[n, 3, 6] x, float[6] h0) => (h, all) {
    t = Transpose<perm=[1, 0, 2]>(x) flat = Reshape(t, shape)
    h, all = Scan<num_scan_inputs=1, body=outer (float[6] s, float[3, 6] rows) => (next, sums) {
        next, sums = Scan<num_scan_inputs=1, body=inner (float[6] u, float[6] e) => (v, total) {
            total = ReduceSum<keepdims=0>(e) least = ReduceMin<keepdims=0>(flat) half = Mul(least, total)
            is_up = Less(half, total)
            v = If(is_up) <then_branch=t () => (a) { p = MatMul(u, w) a = Add(p, e) },
                           else_branch=f () => (b) { b = Sub(u, e) }> }>(s, rows) }>(h0, x) }"""
# A carried table is updated in place, but not while its old rows are still needed.
TABLE = """g (float[n, 6] x) => (table, changes) {
    s = Shape<end=1>(x) rows = Squeeze(s)
    table, changes = Loop<body=b (int64 i, bool go, float[n, 6] t) => (on, next, change) {
        on = Identity(go) at = Unsqueeze(i, shape) point = Unsqueeze(at, shape) r = Gather(t, at) m = MatMul(r, w)
        next = ScatterND(t, point, m) d = Sub(next, t) change = ReduceSum<keepdims=0>(d) }>(rows, , x) }"""

CASES = {
    "scan": (SCAN, [{"h0": noise(2, 6), "x": noise(n, 2, 6), "z": noise(2, n)} for n in (1, 40)]),
    "swap": (SWAP, [{"a0": noise(6, 6), "b0": noise(6, 6), "count": np.array(n)} for n in (-1, 1, 5)]),
    "while": (WHILE, [{"x": noise(n, 6), "starts": np.array(n > 1)} for n in (1, 40)]),
    "branches": (BRANCHES, [{"x": noise(4, 6), "at": np.array(at)} for at in (2, 99)]),
    "nested": (NESTED, [{"x": noise(n, 3, 6), "h0": noise(6)} for n in (2, 30)]),
    "table": (TABLE, [{"x": noise(n, 6)} for n in (1, 7)]),
}


def model_of(name):
    text = CASES[name][0]
    return parse(text, **{key: value for key, value in WEIGHTS.items() if key in text.split("=>", 1)[1]})


@pytest.mark.parametrize("name", CASES)
def test_results(tegula, name):
    model = model_of(name)
    for feeds in CASES[name][1]:
        for ours, theirs in zip(tegula.run(model, feeds), onnx_runtime(model, feeds), strict=True):
            assert difference(ours, theirs, 1e-4) is None


@pytest.mark.parametrize("name", CASES)
def test_the_host_takes_no_part(name, tmp_path):
    onnx.save(model_of(name), tmp_path / "model.onnx")
    kernels = call_json("explain", tmp_path / "model.onnx")["kernels"]
    assert kernels
    assert "host" not in [kernel["name"] for kernel in kernels]


@pytest.mark.parametrize("name", CASES)
def test_in_a_library(name, tmp_path):
    # With -3 a second thread comes by only once the first has finished.
    Library(tmp_path, model_of(name), {"n": "1..40"}).check(*CASES[name][1], threads=(0, 2, -3))


def test_a_branch_that_is_not_taken_need_not_suit_the_shapes(interp):
    model = parse(
        """g (float[n] x, float[m] z, bool adds) => (y) {
        y = If(adds) <then_branch=t () => (a) { a = Add(x, z) }, else_branch=e () => (b) { b = Neg(x) }> }"""
    )
    x = noise(3)
    assert np.array_equal(interp.run(model, {"x": x, "z": noise(5), "adds": np.array(False)})[0], -x)
    assert "broadcast" in interp.refusal(model, {"x": x, "z": noise(5), "adds": np.array(True)})
