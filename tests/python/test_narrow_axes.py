"""Operators whose usual axis is too narrow for a vector, so that the cpu puts its vectors along another."""

import numpy as np
import pytest
from harness import Net, reference

OPERANDS = ["static", "symbolic"]


def names(cpu, net):
    return [kernel["name"] for kernel in cpu.explain(net)]


@pytest.mark.parametrize("operands", OPERANDS)
@pytest.mark.parametrize(
    ("shape", "outputs", "window", "settings"),
    [
        ((2, 1, 45, 300), 1, (5, 5), {"pads": [2, 2, 2, 2]}),
        ((1, 40, 19, 37), 3, (3, 3), {"pads": [1, 0, 0, 2], "strides": [2, 1]}),
        ((1, 12, 21, 14), 21, (3, 2), {"group": 3, "dilations": [2, 3], "pads": [2, 2, 2, 2]}),
        ((1, 10, 30, 50), 10, (3, 3), {"group": 10}),
        ((1, 16, 20, 33), 16, (11, 9), {"group": 16, "pads": [5, 4, 5, 4]}),
        ((2, 9, 2500), 2, (7,), {"pads": [3, 3], "dilations": [2]}),
    ],
)
def test_convolutions_with_few_outputs_in_a_group(cpu, operands, shape, outputs, window, settings):
    net = Net(operands=operands)
    x = net.random(shape)
    x.flat[x.size // 2] = np.inf  # which must reach only the windows that hold it
    net.case("Relu", net.convolution(net.data(x, fixed=[1]), shape[1], outputs, window, **settings))
    assert any(name.startswith("planar_convolution") for name in names(cpu, net))
    cpu.check(net)


@pytest.mark.parametrize("operands", OPERANDS)
def test_pools_of_planes(cpu, operands):
    net = Net(operands=operands)
    image, signal = net.data((2, 5, 41, 150)), net.data((2, 3, 3000))
    for kind in ("MaxPool", "AveragePool"):
        net.case(kind, image, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        net.case(kind, image, kernel_shape=[2, 3], strides=[3, 3], dilations=[2, 1], ceil_mode=1)
        net.case(kind, image, kernel_shape=[13, 9], pads=[6, 4, 6, 3])
        net.case(kind, image, kernel_shape=[1, 40], strides=[1, 2])
        net.case(kind, signal, kernel_shape=[4], strides=[4])
    assert not any("copy" in name for name in names(cpu, net))
    cpu.check(net)


def test_a_wide_pool_is_two_thin_ones(tegula):
    net = Net()
    image = net.convolution(net.data((1, 3, 17, 15)), 3, 8, (1, 1))
    net.case("MaxPool", image, kernel_shape=[9, 7], pads=[4, 3, 4, 3], strides=[1, 2])
    net.case("AveragePool", image, kernel_shape=[7, 7], pads=[3, 3, 3, 3])
    tegula.check(net)


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_arithmetic_on_a_few_channels(cpu, channels, dtype):
    net = Net()
    pixels = net.data(net.random((3, 1001, channels), dtype, 0, 9))
    net.case("Mul", pixels, net.random((channels,), dtype, 1, 9))
    net.case("Add", pixels, net.data(net.random((3, 1001, 1), dtype, 0, 9)))
    net.case("ReduceMax", pixels, np.array([2]))
    net.case("ArgMax", pixels, axis=2)
    net.case("Slice", net.op("Flatten", pixels), np.array([1]), np.array([9999]), np.array([1]), np.array([channels]))
    cpu.check(net, reference)


@pytest.mark.parametrize("operands", OPERANDS)
def test_nearest_pixels_at_whole_scales(cpu, operands):
    net = Net(19, operands)
    image = net.data((2, 8, 7, 45))
    for transformation in ("asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"):
        for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
            settings = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
            net.case("Resize", image, None, np.float32([1, 1, 3, 2]), **settings)
    cpu.check(net)


@pytest.mark.parametrize("length", [2, 7, 16])
def test_the_greatest_of_short_rows(cpu, length):
    net = Net()
    ties = net.data(net.random((150, length), np.int64, -3, 3).astype(np.float32))
    for largest in (0, 1):
        net.case("TopK", ties, np.array([length // 2]), largest=largest, results=2)
    net.case("TopK", net.data((length, 70)), np.array([1]), axis=0, results=2)
    cpu.check(net)


@pytest.mark.parametrize("length", [1, 5, 16, 37, 9000])
def test_the_first_maximum_along_a_row(cpu, length):
    net = Net()
    rows = net.random((6, length), np.int64, -9, 9).astype(np.float32)
    rows[1], rows[2, -1], rows[3, length // 2 :], rows[4] = -np.inf, 10, np.nan, np.where(rows[4] > 0, 0.0, -0.0)
    net.case("ArgMax", net.data(rows), axis=1, keepdims=0)
    cpu.check(net, [rows.argmax(1)])


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_elements_scatter_within_their_own_rows(tegula, reduction):
    net = Net()
    data = net.data((3, 4, 50))
    for axis, shape in [(1, (3, 2, 50)), (2, (3, 4, 30)), (2, (3, 2, 30)), (2, (2, 4, 30))]:
        extent = (3, 4, 50)[axis]
        places = np.take(net.rng.random((3, 4, 50)).argsort(axis), range(shape[axis]), axis)[: shape[0], : shape[1]]
        places = net.data(places - extent * (places % 2))
        net.case("ScatterElements", data, places, net.data(shape), axis=axis, reduction=reduction)
        net.case("GatherElements", data, places, axis=axis)
    tegula.check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_one_row_is_cut_finer_for_many_threads(cpu, dtype):
    net = Net()
    net.case("MatMul", net.data(net.random((1, 700), dtype)), net.random((700, 776), dtype, -0.1, 0.1))
    widths = [
        int(cpu.explain(net, "--threads", threads)[-1]["schedule"].split()[5].strip(",")) for threads in ("2", "64")
    ]
    assert widths == [64, 16]
    few, many = (cpu.run(net.model(), net.feeds, "--threads", threads)[0] for threads in ("2", "64"))
    np.testing.assert_array_equal(few, many)
    cpu.check(net)
