"""Convolutions and pools."""

import numpy as np
import pytest
from harness import Net, onnx_runtime, reference, relative_error


def random_convolution(net, channels, largest_image):
    def pick(choices, count=None):
        return net.rng.choice(choices, count).tolist()

    rank = pick([1, 2, 2, 2])
    kind = pick(["plain", "plain", "grouped", "depthwise", "multiplied"])
    group = 1 if kind == "plain" else pick([2, 3, 4]) if kind == "grouped" else pick(channels)
    inputs, outputs = {"depthwise": (1, 1), "multiplied": (1, 2)}.get(kind) or pick(channels, 2)
    window, strides, dilations = pick([1, 1, 2, 3, 3, 5], rank), pick([1, 1, 2, 3], rank), pick([1, 1, 2, 3], rank)
    image = [(size - 1) * gap + pick(range(1, largest_image)) for size, gap in zip(window, dilations, strict=True)]
    x = net.data((pick([1, 1, 2]), inputs * group, *image), fixed=[1])
    settings = {"strides": strides, "dilations": dilations, "pads": pick([0, 0, 1, 2, 3], 2 * rank)}
    net.expose(net.convolution(x, inputs * group, outputs * group, window, group, pick([True, False]), **settings))


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize("seed", range(2))
def test_small_random_convolutions(tegula, operands, seed):
    net = Net(operands=operands, seed=seed)
    for _ in range(6):
        random_convolution(net, [1, 2, 3, 5], 7)
    tegula.check(net)


@pytest.mark.parametrize("seed", range(10))
def test_larger_random_convolutions(cpu, seed):
    net = Net(operands=["static", "symbolic"][seed % 2], seed=100 + seed)
    for _ in range(8):
        random_convolution(net, [1, 3, 8, 16, 17, 24, 33, 64, 100], 30)
    cpu.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_automatic_padding(tegula, operands):
    net = Net(operands=operands)
    x = net.data((1, 3, 7, 8), fixed=[1])
    for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        for strides in [[1, 1], [2, 3]]:
            net.expose(net.convolution(x, 3, 4, (2, 3), auto_pad=mode, strides=strides))
            net.case("MaxPool", x, kernel_shape=[2, 3], auto_pad=mode, strides=strides)
        for counted in [0, 1]:
            net.case("AveragePool", x, kernel_shape=[4, 3], auto_pad=mode, strides=[2, 2], count_include_pad=counted)
    tegula.check(net)


@pytest.mark.parametrize(("mode", "pads"), [("SAME_UPPER", [1, 2, 2, 2]), ("SAME_LOWER", [2, 2, 1, 2])])
def test_automatic_padding_with_dilations(tegula, mode, pads):
    """ONNX Runtime refuses this, so it gets the pads spelled out."""
    automatic, explicit = Net(), Net()
    for net, padding in [(automatic, {"auto_pad": mode}), (explicit, {"pads": pads})]:
        net.expose(net.convolution(net.data((1, 2, 8, 9)), 2, 3, (2, 3), dilations=[3, 2], strides=[1, 2], **padding))
    tegula.check(automatic, onnx_runtime(explicit.model(), explicit.feeds))


def test_automatic_padding_is_never_negative(tegula):
    net = Net()
    x = net.random((1, 1, 8, 9))
    net.case("Conv", net.data(x), np.ones((1, 1, 1, 1), np.float32), auto_pad="SAME_UPPER", strides=[4, 5])
    tegula.check(net, [x[..., ::4, ::5]])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_convolution_with_weights_given_at_run_time(tegula, dtype):
    net = Net()
    x = net.data(net.random((2, 4, 5, 6), dtype))
    for group in [1, 2, 4]:
        weights, bias = net.random((4, 4 // group, 3, 2), dtype, -0.3, 0.3), net.random((4,), dtype)
        net.case("Conv", x, net.data(weights), net.data(bias), group=group, kernel_shape=[3, 2], pads=[1, 0, 1, 1])
    tegula.check(net, reference)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_pools(tegula, operands, ceil_mode):
    net = Net(operands=operands)
    line, image = net.data((2, 3, 10)), net.data((1, 19, 7, 9))
    for x, settings in [
        (line, {"kernel_shape": [3], "strides": [2]}),
        (line, {"kernel_shape": [3], "strides": [4], "pads": [2, 2]}),
        (image, {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        (image, {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}),
        (image, {"kernel_shape": [2, 3], "strides": [3, 2], "dilations": [2, 2], "pads": [1, 0, 0, 1]}),
    ]:
        net.case("MaxPool", x, ceil_mode=ceil_mode, **settings)
        for counted in [0, 1]:
            net.case("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=counted, **settings)
    tegula.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_global_pools(tegula, operands):
    net = Net(operands=operands)
    for shape in [(2, 3, 10), (1, 19, 7, 9), (2, 3, 2, 4, 5)]:
        x = net.data(shape)
        net.case("GlobalAveragePool", x)
        net.case("GlobalMaxPool", x)
    tegula.check(net)


def test_pools_of_other_types(tegula):
    net = Net()
    for dtype in [np.int8, np.uint8, np.float16]:
        net.case("MaxPool", net.data(net.random((1, 2, 5, 5), dtype, -100, 3)), kernel_shape=[2, 2], pads=[1, 1, 1, 1])
    net.case("AveragePool", net.data(net.random((1, 2, 5, 5), np.float16, 5e4, 6e4)), kernel_shape=[3, 3])
    tegula.check(net)


def random_transposed_convolution(net, rank):
    def pick(low, high, count=None):
        return net.rng.integers(low, high, count, endpoint=True).tolist()

    group, inputs, outputs, strides = pick(1, 2), pick(1, 5), pick(1, 5), pick(1, 3, rank)
    x = net.data((pick(1, 2), group * inputs, *pick(4, 6, rank)), fixed=[1])
    weights, bias = net.random((group * inputs, outputs, *pick(1, 5, rank))) / 4, net.random((group * outputs,))
    settings = {"dilations": pick(1, 2, rank), "output_padding": [pick(0, stride - 1) for stride in strides]}
    pads = [pick(0, 2) for _ in range(rank)] + pick(0, 1, rank)
    net.case("ConvTranspose", x, weights, bias, group=group, strides=strides, pads=pads, **settings)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_random_transposed_convolutions(interp, operands):
    net = Net(operands=operands, seed=len(operands))
    for rank in [1] * 12 + [2] * 8 + [3]:
        random_transposed_convolution(net, rank)
    interp.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_usual_transposed_convolutions(tegula, operands):
    net = Net(operands=operands)
    x = net.data((1, 16, 5, 6), fixed=[1])
    for size, settings in [(2, {}), (3, {"pads": [1] * 4, "output_padding": [1, 1]})]:
        net.case("ConvTranspose", x, net.random((16, 8, size, size)) / 4, strides=[2, 2], **settings)
    tegula.check(net)


def test_transposed_convolutions_that_choose_their_pads(interp):
    net = Net(operands="symbolic")
    x, weights = net.data((1, 2, 4, 5), fixed=[1]), net.random((2, 3, 3, 4))
    for mode in ["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]:
        net.case("ConvTranspose", x, weights, strides=[2, 3], auto_pad=mode)
        net.case("ConvTranspose", x, weights, strides=[2, 3], auto_pad=mode, output_shape=[8, 13])
    interp.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_convolution_of_volumes(tegula, operands):
    net = Net(operands=operands)
    x = net.data((2, 4, 7, 5, 6), fixed=[1])
    settings = {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [1, 1, 0, 2, 1, 1]}
    net.expose(net.convolution(x, 4, 6, (2, 3, 2), group=2, **settings))
    tegula.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_positions_of_maxima_and_other_pools(interp, operands):
    net = Net(operands=operands)
    x = net.data(net.random((2, 3, 6, 8)).round())
    settings = {"kernel_shape": [2, 3], "strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    for order in [0, 1]:
        net.case("MaxPool", x, storage_order=order, results=2, **settings)
    net.case("MaxPool", net.data((1, 2, 4, 5, 3)), kernel_shape=[2, 2, 2], results=2)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.case("MaxUnpool", *net.op("MaxPool", x, results=2, **halving), **halving)
    for order in [1, 2, 3]:
        net.case("LpPool", x, p=order, **settings)
        net.case("GlobalLpPool", x, p=order)
    net.case("LRN", x, size=3, alpha=0.5)
    del settings["kernel_shape"]
    net.case("Col2Im", net.data((2, 18, 21)), [6, 8], [2, 3], **settings)
    interp.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_unpooling_puts_each_maximum_back_where_it_was(tegula, operands):
    net = Net(operands=operands)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    maxima, indices = np.float32([[[[1, 2], [3, 4]]]]), np.int64([[[[0, 2], [10, 12]]]])
    net.case("MaxUnpool", net.data(maxima), net.data(indices), [1, 1, 5, 5], **halving)
    x = net.data((2, 3, 5, 7))
    net.case("MaxUnpool", *net.op("MaxPool", x, results=2, **halving), net.op("Shape", x), **halving)
    tegula.check(net)


def test_unpooling_into_less_than_the_windows_cover(interp):
    """As after a pool with ceil_mode. PyTorch takes such a shape, and ONNX Runtime does not."""
    net = Net()
    x = np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.case("MaxUnpool", *net.op("MaxPool", net.data(x), results=2, ceil_mode=1, **halving), x.shape, **halving)
    interp.check(net, [np.where(np.isin(x, [5, 6, 8, 9]), x, 0)])


def test_weights_whose_shape_varies(interp):
    net = Net(operands="symbolic")
    x, weights = net.data((1, 4, 6, 7)), net.data((4, 4, 3, 2))
    net.case("Conv", x, weights)
    net.case("ConvTranspose", x, weights, strides=[2, 2])
    interp.check(net)


def test_a_half_precision_block_sums_in_f32(cpu):
    """Its first convolution uses Winograd, and its second widens a patch."""
    narrow, wide = Net(), Net()
    for net, dtype in [(narrow, np.float16), (wide, np.float32)]:
        x = net.data(net.random((1, 64, 28, 28), np.float16).astype(dtype))
        for stride in (1, 2):
            weights = (net.random((64, 64, 3, 3), np.float16) / 32).astype(dtype)
            x = net.op("Conv", x, weights, pads=[1] * 4, strides=[stride] * 2)
        net.case("MaxPool", x, kernel_shape=[2, 2])
    assert any("winograd" in kernel["name"] for kernel in cpu.explain(narrow))
    (ours,), (theirs,) = cpu.run(narrow.model(), narrow.feeds), onnx_runtime(wide.model(), wide.feeds)
    assert relative_error(ours, theirs) < 5e-4
