"""MatMul, Gemm and MatMulInteger."""

import numpy as np
import pytest
from harness import Net, reference, relative_error

SHAPES = [
    ((5, 7), (7, 3)),
    ((1, 33), (33, 65)),
    ((37, 1), (1, 17)),
    ((7,), (7, 3)),
    ((5, 7), (7,)),
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    ((2, 5, 7), (7, 19)),
    ((5, 7), (2, 7, 3)),
    ((2, 1, 5, 7), (3, 7, 4)),
    ((0, 7), (7, 3)),
]


@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_matmul_shapes(tegula, operands, weights):
    net = Net(operands=operands)
    for left, right in SHAPES:
        net.case("MatMul", net.data(left), net.random(right) if weights else net.data(right))
    tegula.check(net)


@pytest.mark.parametrize("weights", [False, True])
def test_ragged_matmuls(cpu, weights):
    net = Net()
    for rows, inner, columns in [(1, 1000, 1000), (197, 333, 129), (7, 2050, 47), (130, 5, 515), (300, 64, 1)]:
        right = net.random((inner, columns), low=-0.1, high=0.1)
        net.case("MatMul", net.data((rows, inner)), right if weights else net.data(right))
    cpu.check(net)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.int64, np.uint32])
def test_matmul_types(tegula, dtype):
    net = Net()
    x, w = net.data(net.random((5, 19), dtype)), net.random((19, 7), dtype)
    net.case("MatMul", x, w)
    net.case("MatMul", x, net.data(w))
    tegula.check(net, reference)


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_gemm(tegula, operands):
    net = Net(operands=operands)
    for left in [0, 1]:
        for right in [0, 1]:
            a, b = net.data((7, 5) if left else (5, 7)), net.random((3, 7) if right else (7, 3))
            net.case("Gemm", a, b, net.random((3,)), transA=left, transB=right)
    a, b = net.data((5, 7)), net.data((7, 3))
    net.case("Gemm", a, b, alpha=0.5)
    net.case("Gemm", a, b, np.float32([np.nan]), beta=0.0)
    for shape in [(), (5, 1), (1, 3), (5, 3)]:
        net.case("Gemm", a, b, net.data(shape), alpha=-1.5, beta=0.25)
    tegula.check(net)


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
def test_matmul_of_bytes(tegula, left, right):
    net = Net()
    a, b = net.random((2, 5, 35), left, -128, np.iinfo(left).max), net.random((35, 9), right, -128, np.iinfo(right).max)
    rows, columns = net.random((5,), left, 0, 100), net.random((9,), right, 0, 100)
    net.case("MatMulInteger", net.data(a), b)
    net.case("MatMulInteger", net.data(a), net.data(b), left(3), columns)
    net.case("MatMulInteger", net.data(a[0]), b, rows)
    a, b = a.astype(np.int32), b.astype(np.int32)
    tegula.check(net, [a @ b, (a - 3) @ (b - columns), (a[0] - rows[:, None]) @ b])


def test_a_batch_whose_extent_is_a_quotient(interp):
    net = Net(17, "symbolic")
    right = net.data((2, 1, 4, 5), fixed=[2, 3])
    shape = net.op("Concat", net.op("Shape", right, end=1), [-1, 3, 4], axis=0)
    net.case("Relu", net.op("MatMul", net.op("Reshape", net.input(net.random((6, 3, 4))), shape), right))
    interp.check(net)


def test_halves_that_are_inputs_meet_those_that_are_computed(cpu):
    net = Net()
    given, computed = (
        net.data(net.random((40, 40), np.float16)),
        net.op("Abs", net.data(net.random((40, 40), np.float16))),
    )
    net.case("MatMul", given, computed)
    net.case("MatMul", computed, given)
    cpu.check(net)


@pytest.mark.parametrize(
    ("rows", "depth", "dtype"), [((1, 1), 300, np.float32), ((2, 1), 9000, np.float32), ((2,), 300, np.float16)]
)
def test_few_rows_by_weights_that_lie_as_a_linear_layer_has_them(cpu, rows, depth, dtype):
    net = Net()
    a, weights, bias = (net.random(shape, dtype) for shape in [(*rows, depth), (250, depth), (250,)])
    net.case("Add", net.op("MatMul", net.input(a), net.op("Transpose", net.input(weights))), bias)
    (y,) = cpu.run(net.model(), net.feeds)
    assert relative_error(y, a.astype(float) @ weights.T + bias) < 4 * np.finfo(dtype).eps
    assert "matmul" not in str([kernel["name"] for kernel in cpu.explain(net)])
