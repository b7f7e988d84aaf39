"""Reductions, scans, softmax and the normalisations."""

from fractions import Fraction

import numpy as np
import pytest
from harness import SIGNED, UNSIGNED, Net, reference

REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_reduction_axes(tegula, operands):
    net = Net(operands=operands)
    x = net.data((3, 5, 1, 37))
    for axes in [[0], [-1], [2], [1, 3], [2, 0, 1], None]:
        net.case("ReduceMean", x, axes, keepdims=0)
        net.case("ReduceMax", x, axes)
    net.case("ReduceSum", net.data(()))
    net.case("ReduceSum", x, np.int64([]))
    for name in ["ReduceSum", "ReduceSumSquare", "ReduceL1"]:
        net.case(name, x, noop_with_empty_axes=1)
    tegula.check(net)


@pytest.mark.parametrize("opset", [7, 13, 18])
def test_each_reduction(tegula, opset):
    net = Net(opset=opset)
    x = net.data(net.random((3, 4, 7), low=0.1))
    for name in REDUCTIONS:
        if opset >= (13 if name == "Sum" else 18):
            net.case(f"Reduce{name}", x, [0, 2], keepdims=0)
        else:
            net.case(f"Reduce{name}", x, axes=[0, 2], keepdims=0)
    tegula.check(net)


def integer_means(operands, dtypes):
    """Rows whose sums and whose lengths do not fit their type, and their exact means."""
    net, expected = Net(operands=operands), []
    for dtype in dtypes:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        short = [[high // 2 + 1] * 4, [high] * 4, [low] * 4, [high, high, high, high - 1], [low, low, low, low + 1]]
        if low < 0:
            short += [[8, 0, 0, -1], [-8, 0, 0, 1], [high, low, -1, -1], [3, 3, 3, -4]]
        for rows in np.array(short, dtype), net.random((3, 300), dtype, low, high):
            net.case("ReduceMean", net.data(rows), [1], keepdims=0)
            expected.append(np.array([int(Fraction(sum(row), len(row))) for row in rows.tolist()], dtype))
    return net, expected


def test_an_integer_mean_does_not_overflow(tegula):
    tegula.check(*integer_means("static", [np.int32, np.int64]))


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_means_of_every_integer_type(interp, operands):
    interp.check(*integer_means(operands, SIGNED + UNSIGNED))


def test_integer_norms_do_not_overflow(cpu):
    net = Net()
    for x in np.int32([[3 << 28, -4 << 28, 0, 0], [2**30 - 1] * 4]), np.int64([[3 << 60, -4 << 60, 0, 0]]):
        net.case("ReduceL2", net.data(x), [1])
        net.case("ReduceLogSum", net.data(abs(x)), [1])
    cpu.check(net)


def test_averages_that_are_only_of_floats_refuse_integers(interp):
    for name, count, settings in [("Mean", 2, {}), ("AveragePool", 1, {"kernel_shape": [2]})]:
        net = Net()
        net.case(name, *[net.data(np.full((1, 1, 2), 2**30, np.int32))] * count, **settings)
        assert "must be floating, not i32" in interp.refusal(net.model(), net.feeds)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float16, np.float64])
def test_reductions_of_other_types(tegula, dtype):
    net = Net()
    x = net.data(net.random((5, 6), dtype, -4, 3))
    for name in REDUCTIONS[:-2]:
        net.case(f"Reduce{name}", x, [1])
    tegula.check(net)


def test_reductions_at_the_extremes(tegula):
    net = Net()
    empty = net.data((2, 0))
    for name in ["Sum", "Max", "Min", "Prod", "LogSumExp"]:
        net.case(f"Reduce{name}", empty, [1], keepdims=0)
    net.case("ReduceLogSumExp", net.data(np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])), [1], keepdims=0)
    net.case("ReduceMean", net.data(np.full(70000, 100, np.float16)))
    net.case("ReduceMin", net.data(np.array([[True, False], [True, True]])), [1], keepdims=0)
    expected = [np.full(2, identity, np.float32) for identity in [0, -np.inf, np.inf, 1, -np.inf]]
    expected += [np.float32([1000 + np.log(2), -np.inf, np.inf]), np.float16([100]), np.array([False, True])]
    tegula.check(net, expected)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_long_rows(tegula, operands):
    net = Net(operands=operands)
    x = net.data((2, 20011))
    for name in ["ReduceMean", "ReduceMax"]:
        net.case(name, x, [1])
    net.case("ArgMax", x, axis=1)
    net.case("LogSoftmax", x)
    net.case("CumSum", net.data(net.random((2, 20011), np.int32)), 1)
    tegula.check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_positions_of_extremes(tegula, dtype, operands):
    net = Net(operands=operands)
    x = net.data(np.array([-128, -1, 0, 5])[net.rng.integers(0, 4, (3, 4, 19))].astype(dtype))
    for name in ["ArgMax", "ArgMin"]:
        net.case(name, x)
        net.case(name, x, axis=-1, keepdims=0)
        net.case(name, x, axis=1, select_last_index=1)
    tegula.check(net, reference)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_cumulative_sums(tegula, operands):
    net = Net(operands=operands)
    x = net.data((3, 5, 19))
    for axis, exclusive, reverse in [(0, 0, 0), (-1, 0, 0), (1, 1, 0), (2, 0, 1), (2, 1, 1)]:
        net.case("CumSum", x, np.int32(axis), exclusive=exclusive, reverse=reverse)
    net.case("CumSum", net.data(np.float32([1, 1e30, np.inf])), 0, exclusive=1)
    tegula.check(net)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_softmax(tegula, opset, operands):
    net = Net(opset, operands)
    x = net.data(net.random((3, 4, 21), low=990, high=1000))
    for name in ["Softmax", "LogSoftmax"]:
        for axis in [{}, {"axis": 0}, {"axis": 1}, {"axis": -1}]:
            net.case(name, x, **axis)
    tegula.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_normalisations(tegula, operands):
    net = Net(operands=operands)
    x = net.data((2, 6, 5, 9), fixed=[1, 3])
    scale, bias, mean, variance = net.random((6,)), net.random((6,)), net.random((6,)), net.random((6,), low=0.1)
    net.case("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.01)
    net.case("BatchNormalization", net.data((4, 6), fixed=[1]), net.data(scale, fixed=[0]), bias, mean, variance)
    net.case("InstanceNormalization", x, scale, bias)
    for groups in [1, 3, 6]:
        net.case("GroupNormalization", x, scale, bias, num_groups=groups)
    net.case("LayerNormalization", x, net.random((9,)), net.random((9,)), results=3)
    net.case("LayerNormalization", x, net.data((5, 9), fixed=[1]), axis=2, epsilon=0.1)
    net.case(
        "LayerNormalization", net.data(net.random((3, 9), np.float16, -300, 300), fixed=[1]), np.ones(9, np.float16)
    )
    for order in [1, 2]:
        net.case("LpNormalization", x, p=order, axis=1)
        net.case("LpNormalization", net.data(np.float32([[0, 0], [3, -4]])), p=order)
    tegula.check(net)


def test_group_normalisation_with_a_scale_for_each_group(tegula):
    net = Net(opset=18)
    x, scale, bias = net.random((2, 6, 5)), net.random((3,)), net.random((3,))
    net.case("GroupNormalization", net.data(x), scale, bias, num_groups=3)
    groups = x.reshape(2, 3, 10)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    tegula.check(net, [(normal * scale[:, None] + bias[:, None]).reshape(x.shape)])


def test_batch_normalisation_of_each_activation(tegula):
    net = Net(opset=7)
    net.case("BatchNormalization", net.data((2, 3, 4)), *[net.random((3, 4), low=0.1) for _ in range(4)], spatial=0)
    tegula.check(net)


def test_cumulative_products(tegula):
    net = Net(26, "symbolic")
    x = net.random((5, 9, 8))
    net.case("CumProd", net.data(x), np.array(1))
    net.case("CumProd", net.data(x), np.array(-1), reverse=1, exclusive=1)
    tegula.check(net, reference)


@pytest.mark.parametrize("opset", [12, 13])
@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_losses_and_choices(interp, opset, operands):
    net = Net(opset, operands)
    x, labels = net.data((3, 5, 4)), net.data(net.random((3, 4), np.int64, 0, 4))
    for reduction in ["none", "sum", "mean"]:
        net.case("NegativeLogLikelihoodLoss", x, labels, reduction=reduction)
        net.case("SoftmaxCrossEntropyLoss", x, labels, net.random((5,), low=0), ignore_index=2, reduction=reduction)
    net.case("Hardmax", net.data(net.random((3, 5, 4)).round()), axis=1)
    net.case("OneHot", net.data(np.array([[-6, -1], [2, 5]])), np.array(5), np.array([2, 7], np.float32), axis=1)
    net.case("MeanVarianceNormalization", x, axes=[0, 2])
    net.case("EyeLike", labels, k=-1, dtype=1)
    interp.check(net)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(interp, label):
    net = Net()
    net.case("SoftmaxCrossEntropyLoss", net.data((2, 3)), net.data(np.array([label, 0])))
    assert "out of range" in interp.refusal(net.model(), net.feeds)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_einsum(interp, operands):
    net = Net(operands=operands)
    expected = []
    for equation, *shapes in [
        ("bqhd,bkhd->bhqk", (2, 3, 4, 5), (2, 6, 4, 5)),
        ("... i j, ...jk", (2, 1, 3, 4), (5, 4, 2)),
        ("bA,c", (2, 3), (4,)),
        ("iji->j", (3, 2, 3)),
        ("iii->i", (3, 3, 3)),
        ("ab,bc,cd,e->da", (2, 3), (3, 4), (4, 5), (3,)),
        ("i...,i...->...", (3, 2), (1, 2)),
        (",i->i", (), (3,)),
        ("ij,jk->ik", (2, 0), (0, 3)),
    ]:
        arrays = [net.random(shape) for shape in shapes]
        net.case("Einsum", *map(net.data, arrays), equation=equation)
        expected.append(np.einsum(equation, *arrays))
    interp.check(net, expected)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->k", "ij->ii", "i.j", "i1", "......"])
def test_a_bad_equation(interp, equation):
    net = Net()
    result = net.case("Einsum", net.data((2, 2)), equation=equation)
    assert result in interp.refusal(net.model(), net.feeds)


def test_determinants(interp):
    net = Net()
    x = net.random((4, 5, 5))
    x[0, 0, 0] = x[1, :, 1] = 0
    net.case("Det", net.data(x, fixed=[1, 2]))
    interp.check(net, [np.linalg.det(x)])
