"""The schedules that training needs: weights that change in each run, deep products and long sums."""

import numpy as np
import pytest
from harness import Net, onnx_runtime, reference, relative_error


def check_closely(tegula, net, *flags, oracle=onnx_runtime):
    for ours, theirs in zip(tegula.run(net.model(), net.feeds, *flags), oracle(net.model(), net.feeds), strict=True):
        assert relative_error(ours, theirs) < 5e-6


def names_of(kernels):
    return [kernel["name"] for kernel in kernels]


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_large_products_of_inputs_that_lie_either_way(cpu, operands):
    net = Net(operands=operands)
    for turns_a, turns_b, (m, n, k) in [(0, 0, (530, 300, 523)), (0, 1, (37, 513, 400)), (1, 0, (701, 70, 259))]:
        a, b = net.data((k, m) if turns_a else (m, k)), net.data((n, k) if turns_b else (k, n))
        net.case("Relu", net.op("Gemm", a, b, net.random((n,)), transA=turns_a, transB=turns_b))
    check_closely(cpu, net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_a_deep_product_is_shared_out(cpu, operands):
    net = Net(operands=operands)
    for shape in [(9, 600), (2, 3000)]:
        a, b = (net.op("Flatten", net.data((*shape, n), fixed=[1, 2]), axis=2) for n in (20, 33))
        net.case("Gemm", a, b, transA=1)
    check_closely(cpu, net)
    assert sorted(names_of(cpu.explain(net))) == ["matmul", "matmul", "sum", "sum"]


def test_the_shares_of_a_deep_product_of_halves_are_added_in_f32(cpu):
    """Each share is beyond the type's range, but they cancel."""
    net = Net()
    signs = np.repeat(np.float16([8, -8]), 4096)[None]
    net.case("MatMul", net.data(signs), net.data(np.full((8192, 2), 8, np.float16)))
    cpu.check(net, [np.zeros((1, 2), np.float16)])


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2]])
def test_batch_norm_is_shared_out(tegula, operands, order):
    """Its input has its channels first or last, and what is added has them first."""
    net, shape = Net(operands=operands), (3, 7, 90, 70)
    x = net.op("Transpose", net.data(tuple(shape[order.index(axis)] for axis in range(4)), [order[1]]), perm=order)
    parameters = [net.random((7,), low=1) for _ in range(4)]
    y, *running = net.op("BatchNormalization", net.op("Exp", x), *parameters, training_mode=1, results=3)
    net.expose(*running, net.op("Add", y, net.data(shape, [1])))
    check_closely(tegula, net, oracle=reference)
    assert len(tegula.explain(net)) >= 5


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_long_reductions_of_every_kind(cpu, operands):
    net = Net(operands=operands)
    x, rows = net.data((6, 4000, 9), [2]), np.int64([0, 1])
    doubled = net.case("Add", x, x)
    for kind in ["ReduceMax", "ReduceMin", "ReduceLogSumExp"]:
        net.case(kind, doubled, rows)
    net.case("ReduceSumSquare", x)
    net.case("Softmax", net.op("Flatten", x, axis=2), axis=0)
    net.case("ArgMax", net.op("Flatten", x, axis=2))
    net.case("ReduceSum", net.data(net.random((400, 500), np.int64)), np.int64([0]))
    net.case("ReduceL1", net.data((131101, 2), [1]), np.int64([0]))  # a prime
    cpu.check(net, tolerance=1e-4)


def test_a_long_sum_that_turns_out_empty(cpu):
    net = Net()
    for shape in [(0, 5, 8), (5, 0, 8)]:
        x = net.input(np.zeros(shape, np.float32), [f"a{shape[0]}", f"b{shape[0]}", 8])
        net.case("ReduceSum", x, np.int64([0, 1]))
    cpu.check(net, [np.zeros((1, 1, 8), np.float32)] * 2)


def test_a_large_operand_that_lies_crosswise(cpu):
    net = Net()
    net.case("Add", net.op("Transpose", net.data((2, 2051, 130)), perm=[0, 2, 1]), net.data((2, 130, 2051)))
    cpu.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_winograd_with_weights_that_vary(cpu, operands):
    net = Net(operands=operands)
    for inputs, outputs in [(40, 128), (64, 48)]:
        x = net.data((4, inputs, 21, 26), [1])
        net.case("Conv", x, net.input(net.random((outputs, inputs, 3, 3))), pads=[1] * 4)
    check_closely(cpu, net)
    assert names_of(cpu.explain(net)).count("winograd") == 2
