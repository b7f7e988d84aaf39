"""Each value of a model has one rounding, however it is fused, and the error of a sum does not grow with its length."""

import numpy as np
import pytest
from harness import Net, difference, relative_error
from library import Library

floats = np.float32


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize("length", [100, 8193, 1 << 17])
def test_a_value_that_each_pass_computes_again_has_the_same_bits(tegula, operands, length):
    """An error of one ulp in x - max(x) would overflow the exponential."""
    net = Net(operands=operands)
    net.case("Softmax", net.op("Mul", net.data(np.full(length, -1e10, floats)), floats(0.3)))
    (shares,) = tegula.run(net.model(), net.feeds)
    assert not difference(shares * floats(length), np.ones(length, floats), 1e-6)


def test_no_fma_is_formed_across_operators(tegula):
    net, values = Net(), floats([0.1, 0.7, 1.1])
    a, b = net.data(values), net.data(values)
    net.case("Sqrt", net.op("Sub", net.op("Mul", a, a), net.op("Mul", b, b)))
    scaled = net.op("Mul", net.op("MatMul", net.data(values[:, None]), floats([[1]])), floats(0.3))
    net.case("Sub", scaled, net.data(values[:, None] * floats(0.3)))
    tegula.check(net, [np.zeros(3, floats), np.zeros((3, 1), floats)], 0)


@pytest.mark.parametrize("shape", [(3, 50), (1, 1 << 17)])
def test_a_stored_half_is_rounded_for_its_own_kernel_too(tegula, shape):
    net = Net()
    scaled = net.case("Mul", net.data(net.random(shape, np.float16, 100, 900)), np.float16(0.3))
    net.case("Sub", scaled, net.op("ReduceMax", scaled, [1]))
    stored, shifted = tegula.run(net.model(), net.feeds)
    assert not difference(shifted, stored - stored.max(1, keepdims=True), 0)


def test_logarithms_of_powers_are_whole(tegula):
    net = Net()
    net.case("Floor", net.op("tegula.Log2", net.data(floats([8192, 32768]))))
    net.case("Floor", net.op("tegula.Log10", net.data(np.float64([1e3, 1e6]))))
    tegula.check(net, [floats([13, 15]), np.float64([3, 6])], 0)


def uniform(net, shape):
    return net.rng.random(shape, floats)


def dot_product(net):
    x = uniform(net, 10_000_019)  # a prime, which no equal parts divide
    return net.op("MatMul", *[net.data(x)] * 2), np.float64(x) @ np.float64(x)


def weight_gradient(net):
    x, gradient = uniform(net, (2_000_003, 3)), uniform(net, (2_000_003, 2))
    return net.op("Gemm", net.data(x, [1]), net.data(gradient, [1]), transA=1), np.float64(x).T @ gradient


def product_with_constant_weights(net):
    x, weights = np.full((2, 300_000), 0.1, floats), np.full((300_000, 3), 0.7, floats)
    return net.op("MatMul", net.data(x, [1]), weights), np.float64(x) @ weights


def column_sums(net):
    x = np.full((500_009, 64), 0.1, floats)
    return net.op("ReduceSum", net.data(x, [1]), [0], keepdims=0), x.sum(0, np.float64)


def running_sums(net):
    x = np.full(5_000_000, 0.1, floats)
    return net.op("CumSum", net.data(x), np.int64(0)), x.cumsum(dtype=np.float64)


def wide_pool(net):
    x = uniform(net, (1, 1, 1500, 1500))
    y = net.op("AveragePool", net.data(x), kernel_shape=[1500, 1499])
    return y, np.float64([[[[x[..., :-1].mean(dtype=np.float64), x[..., 1:].mean(dtype=np.float64)]]]])


def wide_filter(net, groups=1):
    x, weights = uniform(net, (1, 2, 900, 900)), uniform(net, (2, 2 // groups, 900, 900))
    products = np.float64(x[0]) * weights if groups == 1 else np.float64(x[0]) * weights[:, 0]
    return net.op("Conv", net.data(x, [1]), weights, group=groups), products.reshape(1, 2, 1, 1, -1).sum(-1)


def wide_depthwise_filter(net):
    return wide_filter(net, groups=2)


def filter_gradient(net):
    x, gradient = uniform(net, (8, 1, 1500, 1500)), uniform(net, (8, 1, 750, 750))
    operands = net.data(gradient), net.data(x), np.zeros((1, 1, 2, 2), floats)
    _, of_weights = net.op("tegula.ConvBackward", *operands, strides=[2, 2], results=2)
    net.nodes[-1].output[0] = ""
    return of_weights, np.float64(
        [[[[(np.float64(x[..., i::2, j::2]) * gradient).sum() for j in (0, 1)] for i in (0, 1)]]]
    )


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        (dot_product, 2e-7),
        (weight_gradient, 2e-7),
        # Equal terms round the same way again and again, within a block.
        (product_with_constant_weights, 3e-5),
        (column_sums, 2e-6),
        (running_sums, 2e-6),
        (wide_pool, 2e-7),
        (wide_filter, 2e-7),
        (wide_depthwise_filter, 2e-7),
        (filter_gradient, 1e-6),
    ],
)
def test_a_long_sum_is_exact(cpu, operands, case, tolerance):
    net = Net(operands=operands)
    result, exact = case(net)
    net.expose(result)
    assert relative_error(cpu.run(net.model(), net.feeds)[0], np.asarray(exact)) < tolerance


def long_product(net):
    x, weights = uniform(net, (3, 50_021)), uniform(net, (50_021, 2))
    x[1, 7], x[2, 9] = np.inf, np.nan
    net.case("MatMul", net.data(x, [0]), net.data(weights, [1]))
    return floats(np.float64(x) @ weights)


def test_long_sums_on_every_device_keep_infinities(tegula):
    """Within a tile, the interpreter adds thousands of terms one by one."""
    net = Net(operands="symbolic")
    product = long_product(net)
    x = uniform(net, (2, 20_011))
    x[1, 5] = -np.inf
    net.case("ReduceSum", net.data(x), [1], keepdims=0)
    net.case("CumSum", net.data(x), np.int64(1))
    tegula.check(net, [product, floats(x.sum(1, np.float64)), floats(x.cumsum(1, np.float64))], 3e-6)


def test_running_sums_of_positive_terms_never_fall(cpu):
    net = Net()
    x = uniform(net, 1_000_000) * (net.rng.random(1_000_000) < 0.3)
    net.case("CumSum", net.data(x), np.int64(0))
    assert (np.diff(cpu.run(net.model(), net.feeds)[0]) >= 0).all()


def test_a_library_for_a_range_of_depths_blocks_the_long_ones(tmp_path):
    net = Net()
    net.case("MatMul", *[net.input(uniform(net, 5), ["n"])] * 2)
    library = Library(tmp_path, net.model(), {"n": "1..4000000"})

    def exact(_, feeds):
        return [np.asarray(floats(np.float64(x) @ np.float64(x))) for x in feeds.values()]

    library.check(*({net.inputs[0].name: uniform(net, n)} for n in (5, 4_000_000)), oracle=exact, tolerance=2e-7)
