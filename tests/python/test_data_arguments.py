"""Axes, ranks, steps, scales and weights' shapes that only a run can tell. All are imported when the model loads."""

import itertools

import numpy as np
import pytest
from harness import UNSUPPORTED, Net, parse, reference
from test_dynamic import SQUEEZING, agree, command, floats, integers, noise, program_of


def listed(net, *values, varies=False):
    """A list from data. If it `varies`, so does its length."""
    return net.input(integers(values), [f"length{len(net.inputs)}"] if varies else None)


# ---- Axes and steps


@pytest.mark.parametrize("varies", [False, True])
def test_axes_in_any_order(interp, varies):
    net = Net(operands="symbolic")
    x = net.data((4, 1, 5, 6))

    def given(*values):
        return listed(net, *values, varies=varies)

    net.case("Slice", x, given(1, -2), given(2**63 - 1, 0), given(3, -4), given(2, -1))
    net.case("Slice", x, [1, 0, 2], [2**63 - 1, 3, -(2**63)], given(2, 0, -1), [1, 2, -1])
    net.case("Pad", x, given(1, 0, 2, -1), None, given(-1, 0))
    net.case("Pad", x, [1, 2, 3, 0], None, given(2, 0), mode="edge")
    net.case("Squeeze", x, given(-3))
    net.case("Unsqueeze", x, given(4, 0))
    for keepdims in (0, 1):
        net.case("ReduceLogSumExp", x, given(3, 0), keepdims=keepdims)
        net.case("ReduceMean", x, given(), keepdims=keepdims)
    net.case("CumSum", x, net.input(np.asarray(integers(-2))), reverse=1)
    interp.check(net)


def test_steps(tegula):
    net = Net(operands="symbolic")
    x = net.data((7, 9))
    for start, end, step in [(0, 9, 1), (1, 99, 4), (-1, -99, -2), (5, 2, 1), (2, 9, 2**63 - 1), (7, 1, -(2**63))]:
        net.case("Slice", x, listed(net, start), listed(net, end), [1], listed(net, step))
    tegula.check(net, reference)


def test_more_sizes_than_any_shape_has(interp):
    net = Net()
    sizes = [index % 3 for index in range(70)]
    net.case("Split", net.data((sum(sizes), 2)), listed(net, *sizes), results=70)
    interp.check(net)


def test_points_whose_coordinates_vary_in_number(interp):
    model = parse("m (float[3, 4, 5] x, int64[n, k] at) => (float y) { some = GatherND(x, at)  y = Neg(some) }")
    for at in [[[2], [0]], [[2, 1]], [[2, 1, 4], [0, 0, -1]]]:
        agree(interp, model, x=noise(3, 4, 5), at=at)


# ---- Floats


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales(interp, mode):
    net = Net(operands="symbolic")
    image = net.random((2, 3, 10, 7))
    image[1, 0, 0, 0] = np.nan if mode == "nearest" else 0
    x = net.data(image)
    for scales in [(1, 1, 0.7, 2.5), (1, 1, 1, 0.3), (1, 1, 1.05, 1.1), (1, 1, 1, 1)]:
        net.case("Resize", x, None, net.input(floats(scales)), mode=mode)
    joined = net.op("Concat", floats([1, 1]), net.input(floats([0.5, 1.6])), axis=0)
    net.case("Resize", x, None, joined, mode=mode, antialias=int(mode != "nearest"))
    interp.check(net, tolerance=1e-4)


def test_a_nan_stays_in_its_own_image(cpu):
    net = Net()
    images = net.random((2, 2, 4, 4))
    images[1, 1] = np.nan
    net.case("Resize", net.data(images), None, net.input(floats([1, 1, 2, 1.5])), mode="linear")
    cpu.check(net)


def test_a_region(interp):
    net = Net()
    region = net.input(floats([0, 0, 0.2, 0, 1, 1, 1.3, 0.6]))
    mode = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    net.case("Resize", net.data((1, 2, 6, 5)), region, None, [1, 2, 4, 4], **mode)
    interp.check(net)


@pytest.mark.parametrize("scale", [0, -1, np.nan, 1e9])
def test_a_scale_that_is_none(interp, scale):
    model = parse('m (float[4] x, float[1] scales) => (float[n] y) { y = Resize(x, "", scales) }')
    assert "Resize 'y' needs scales from" in interp.refusal(model, {"x": noise(4), "scales": floats([scale])})


def test_a_range_of_floats_and_a_float_depth(interp):
    net = Net()
    for bounds in [(0.5, 3.1, 0.25), (1, -2, -0.7), (3, 1, 1)]:
        net.case("Range", *(net.input(np.asarray(bound)) for bound in floats(bounds)))
    net.case("OneHot", integers([0, 3, -1]), net.input(np.asarray(floats(4))), floats([0, 1]))
    interp.check(net)


# ---- Extents that a kernel or a formula would like to be fixed


def unnamed(net, *shape):
    """An input whose every extent varies."""
    return net.input(net.random(shape) / 2, [f"n{len(net.inputs)}_{axis}" for axis in range(len(shape))])


def test_convolutions_whose_weights_vary_in_shape(tegula):
    net = Net()
    x = unnamed(net, 2, 4, 9, 11)
    net.case("Conv", x, unnamed(net, 6, 2, 3, 2), unnamed(net, 6), group=2, strides=[2, 1], pads=[1, 0, 2, 1])
    net.case("Conv", x, unnamed(net, 3, 4, 7, 5), auto_pad="SAME_LOWER")  # in two batches, with a tap to spare
    net.case("Conv", x, unnamed(net, 3, 4, 2, 2), kernel_shape=[2, 2], dilations=[2, 3])
    net.case("ConvTranspose", x, unnamed(net, 4, 3, 7, 5), group=2, strides=[2, 3], pads=[1, 0, 2, 1])
    tegula.check(net)


def test_other_extents(interp):
    net = Net()
    net.case("Conv", unnamed(net, 1, 2, 4, 5, 3), unnamed(net, 2, 2, 2, 3, 1))
    net.case("Col2Im", net.data((1, 12, 6)), [4, 4], listed(net, 2, 3))
    net.case("DFT", unnamed(net, 2, 6, 3, 2), None, net.input(np.asarray(integers(1))))
    net.case("Det", unnamed(net, 3, 5, 5))
    net.case("LSTM", unnamed(net, 4, 2, 3), unnamed(net, 1, 20, 3), unnamed(net, 1, 20, 5), hidden_size=5)
    interp.check(net)


def test_determinants_and_slices_too_large_to_write_out(cpu):
    net = Net()
    matrix = np.eye(70)[net.rng.permutation(70)] + net.random((70, 70), np.float64) / 30
    rows = floats(net.random((3, 300), np.int8, 0, 1))[[2, 0, 2, 1, 0]]
    net.case("Det", net.data(matrix))
    net.case("Unique", net.data(rows), axis=0)
    cpu.check(net, [np.asarray(np.linalg.det(matrix)), np.unique(rows, axis=0)], tolerance=1e-10)


# ---- Ranks


@pytest.mark.parametrize("shape", list(itertools.product([1, 3], repeat=3)))
def test_squeezing_whatever_is_one(interp, shape):
    model = parse("m (float[a, 1, b, c] x) => (float y) { few = Squeeze(x)  e = Exp(few)  y = Transpose(e) }")
    agree(interp, model, x=noise(shape[0], 1, *shape[1:]))


def test_what_follows_a_fork_still_fuses(cpu):
    nodes = SQUEEZING.format("x", "few") + "  a = Exp(few)  b = Add(a, few)  y = Tanh(b)"
    text = program_of(cpu, parse(f"m (float[n, 4] x) => (float y) {{ {nodes} }}", one=[1], zero=[0]))
    assert text.partition("of rank")[2].count("segment(") == 2


@pytest.mark.parametrize("rows", [1, 2])
def test_forks_in_a_row_add_up(interp, rows):
    def chain(count):
        nodes = "v0 = Neg(x)" + "".join(f"  few{i} = Squeeze(v{i})  v{i + 1} = Sin(few{i})" for i in range(count))
        return parse(f"m (float[a, b, 3] x) => (float v{count}) {{ {nodes} }}")

    short, long = (program_of(interp, chain(count)).count("segment(") for count in (10, 30))
    assert long < 3.5 * short
    agree(interp, chain(30), x=noise(rows, 1, 3))


@pytest.mark.parametrize("rows", [1, 2])
def test_many_values_of_several_ranks_at_once(interp, rows):
    names = [f"y{i}" for i in range(24)]
    nodes = "".join(f"  a{i} = Add(x, c{i})  b{i} = Squeeze(a{i})  y{i} = Tanh(b{i})" for i in range(24))
    outputs = ", ".join(f"float {name}" for name in names)
    text = f"m (float[n, 3] x) => (float all, {outputs}) {{ {nodes}  all = Concat<axis = 0>({', '.join(names)}) }}"
    x, added = noise(rows, 3), floats(range(24)) / 9
    each = [np.tanh(np.squeeze(x + number)) for number in added]
    model = parse(text, **{f"c{i}": number for i, number in enumerate(added)})
    agree(interp, model, lambda *_: [np.concatenate(each), *each], x=x)


def test_too_many_cases(interp):
    nodes = "".join(f"  y{i} = Reshape(x, s{i})" for i in range(8))
    inputs = ", ".join(f"int64[n{i}] s{i}" for i in range(8))
    model = parse(f"m (float[1] x, {inputs}) => (float y) {{ {nodes}  y = Sum(y0, y1, y2, y3, y4, y5, y6, y7) }}")
    assert "more than 8192 cases" in interp.refusal(model, status=UNSUPPORTED)


def test_a_constant_whose_rank_needs_a_run(interp):
    text = (
        "m (float[1] x) => (int64 y, int64 z) { at = NonZero(mask)  y = Squeeze(at)  few = Squeeze(at)  z = Neg(few) }"
    )
    agree(interp, parse(text, mask=noise(100) > 0), x=noise(1))


def test_new_scales_compile_no_more_kernels(cpu, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", "")
    model = parse(
        """m (int64 n, float[1, 2, 9, 9] x) => (float total) {
          total = Loop(n, "", nought) <body = b (int64 i, bool c, float sum) => (bool d, float more) {
            d = Identity(c)  f = Cast<to = 1>(i)  step = Mul(f, steps)  scales = Add(step, first)
            y = Resize<mode = "linear">(x, "", scales)
            part = ReduceSum<keepdims = 0>(y)  more = Add(sum, part) }> }""",
        nought=floats(0),
        steps=floats([0, 0, 1e-4, 1e-4]),
        first=floats([1, 1, 2.01, 2.01]),
    )
    few, many = (command(cpu, "bench", model, n=integers(n), x=noise(1, 2, 9, 9))["kernels_compiled"] for n in (3, 90))
    assert 0 < few == many
