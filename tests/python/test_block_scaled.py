"""Weights of a few bits, in each spelling, against NumPy and ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from harness import Net, onnx_runtime, relative_error


def packed(integers, bits):
    """Along the last axis, with the first in a byte's lowest bits."""
    together = 8 // bits
    integers = np.pad(integers, [(0, 0)] * (integers.ndim - 1) + [(0, -integers.shape[-1] % together)])
    return sum(integers[..., place::together] << place * bits for place in range(together)).astype(np.uint8)


def quantised_matmul(net, a, depth, columns, bits, block, has_zeros=False, **attributes):
    """Adds a MatMulNBits. Gives its result's name, and its weights as [K, N]."""
    blocks = -(-depth // block)
    scales = net.random((columns, blocks)) / np.float32(2**bits * depth**0.5)
    integers, zeros = (net.rng.integers(0, 1 << bits, (columns, count)) for count in (blocks * block, blocks))
    operands = [packed(integers, bits).reshape(columns, blocks, -1), scales, *([packed(zeros, bits)] * has_zeros)]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    centred = integers.reshape(columns, blocks, block) - (zeros[..., None] if has_zeros else 1 << bits - 1)
    weights = (centred * scales[..., None].astype(float)).reshape(columns, -1)[:, :depth].T
    return net.op("com.microsoft.MatMulNBits", a, *operands, **sizes, **attributes), weights


def rounded_by_blocks(a, block):
    depth = a.shape[-1]
    apart = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, -depth % block)]).reshape(*a.shape[:-1], -1, block)
    greatest = np.abs(apart).max(axis=-1, keepdims=True)
    return (np.rint(apart * (np.float32(127) / greatest)) * (greatest / 127)).reshape(*a.shape[:-1], -1)[..., :depth]


@pytest.mark.parametrize(("bits", "block", "rows"), [(4, 32, 1), (4, 16, 23), (8, 256, 5), (2, 64, 3)])
def test_weights_of_a_few_bits(tegula, bits, block, rows):
    net, expected = Net(operands="symbolic"), []
    for has_zeros in (False, True):
        a = net.random((1, rows, 300))
        y, weights = quantised_matmul(net, net.data(a, fixed=[2]), 300, 70, bits, block, has_zeros)
        net.expose(y)
        expected.append(a @ weights)
    model = net.model()
    for results in (tegula.run(model, net.feeds), onnx_runtime(model, net.feeds)):
        assert max(map(relative_error, results, expected)) < 2e-6


def test_blocks_that_are_longer_than_a_step(cpu):
    net = Net()
    a = net.random((6, 1100))
    y, weights = quantised_matmul(net, net.input(a), 1100, 70, 4, 512, accuracy_level=4)
    net.expose(y)
    assert relative_error(cpu.run(net.model(), net.feeds)[0], a @ weights) < 2e-6


@pytest.mark.parametrize(("bits", "block", "rows"), [(4, 32, 1), (4, 128, 3), (8, 32, 50), (2, 16, 7)])
@pytest.mark.parametrize("device", ["interp", "cpu"])
def test_rows_are_rounded_to_bytes_only_where_the_file_permits(request, device, bits, block, rows):
    net, expected = Net(operands="symbolic"), []
    a = net.random((rows, 1300))
    given = net.data(a, fixed=[1])
    for level in (3, 4):
        y, weights = quantised_matmul(net, given, 1300, 70, bits, block, level == 4, accuracy_level=level)
        net.expose(y)
        expected.append((rounded_by_blocks(a, block) if level == 4 else a) @ weights)
    results = request.getfixturevalue(device).run(net.model(), net.feeds)
    assert max(map(relative_error, results, expected)) < 2e-6
    assert max(map(relative_error, results, onnx_runtime(net.model(), net.feeds))) < 2e-2


def test_verify_allows_for_that_rounding(cpu):
    net = Net()
    net.expose(quantised_matmul(net, net.data((2, 64)), 64, 20, 4, 32, accuracy_level=4)[0])
    process, _ = cpu.attempt(net.model(), net.feeds, "--verify")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("level", [0, 4])
def test_a_row_gets_the_same_bits_alone_as_among_others(cpu, level):
    net = Net()
    a = net.random((60, 2200))
    name = net.input(a, ["rows", 2200])
    net.expose(quantised_matmul(net, name, 2200, 130, 4, 32, accuracy_level=level)[0])
    (together,) = cpu.run(net.model(), {name: a})
    for rows in (1, 3):
        assert np.array_equal(cpu.run(net.model(), {name: a[:rows]})[0], together[:rows])


@pytest.mark.parametrize("level", [0, 4])
def test_a_number_that_is_not_finite_spoils_just_its_own_row(cpu, level):
    net = Net()
    a = net.random((3, 64))
    a[0, 5], a[1, 40] = np.nan, np.inf
    net.expose(quantised_matmul(net, net.input(a), 64, 20, 4, 32, accuracy_level=level)[0])
    finite = np.isfinite(cpu.run(net.model(), net.feeds)[0])
    assert finite.sum(axis=1).tolist() == [0, 0, 20]


@pytest.mark.parametrize("rows", [1, 300])
def test_a_gated_layer_rounds_its_rows_once_and_makes_both_halves_in_one_kernel(cpu, rows):
    net = Net()
    a = net.random((rows, 256))
    x = net.input(a)
    (gate, first), (up, second) = (quantised_matmul(net, x, 256, 1024, 4, 32, accuracy_level=4) for _ in range(2))
    net.case("Mul", net.op("Mul", gate, net.op("Sigmoid", gate)), up)
    assert [kernel["name"].count("block_scaled_matmul") for kernel in cpu.explain(net, "--threads", "2")] == [0, 2]
    gate, up = (rounded_by_blocks(a, 32) @ weights for weights in (first, second))
    assert relative_error(cpu.run(net.model(), net.feeds)[0], gate / (1 + np.exp(-gate)) * up) < 2e-6


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(("has_zeros", "is_turned"), [(False, False), (True, True)])
def test_weights_that_are_dequantised_by_blocks_stay_integers(tegula, dtype, has_zeros, is_turned):
    net = Net()
    depth, columns, block, limits = 200, 70, 32, ml_dtypes.iinfo(dtype)
    integers, zeros = (net.rng.integers(limits.min, limits.max + 1, (count, columns)) for count in (depth, 7))
    a, scales = net.random((2, 3, depth)), net.random((7, columns))
    operands = [integers.astype(dtype), scales, *([zeros.astype(dtype)] * has_zeros)]
    real = net.op(
        "DequantizeLinear", *(x.T if is_turned else x for x in operands), axis=int(is_turned), block_size=block
    )
    net.case("MatMul", net.input(a), net.op("Transpose", real) if is_turned else real)
    weights = (integers - has_zeros * zeros.repeat(block, 0)[:depth]) * scales.astype(float).repeat(block, 0)[:depth]
    assert relative_error(tegula.run(net.model(), net.feeds)[0], a @ weights) < 2e-6
    assert [kernel["name"] for kernel in tegula.explain(net)] == ["block_scaled_matmul"]


def test_blocks_along_the_columns_are_not_taken_for_blocks_along_the_depth(cpu):
    net = Net()
    integers = net.rng.integers(-8, 8, (64, 64)).astype(ml_dtypes.int4)
    real = net.op("DequantizeLinear", integers, net.random((64, 2)), axis=1, block_size=32)
    net.case("MatMul", net.data((3, 64)), real)
    cpu.check(net, tolerance=1e-4)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_table_of_packed_bytes(tegula, bits, has_zeros):
    net = Net()
    table, zeros = (packed(net.rng.integers(0, 1 << bits, (50, count)), bits) for count in (96, 3))
    operands = table, net.input(np.array([[0, 49, 7], [-1, 7, -50]])), net.random((50, 3)), *([zeros] * has_zeros)
    net.case("com.microsoft.GatherBlockQuantized", *operands, bits=bits, block_size=32)
    tegula.check(net)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("looked_up", "blocked"), [(0, 2), (1, 1), (2, 1)])
def test_a_table_of_four_bit_elements(cpu, dtype, looked_up, blocked):
    net, shape, limits = Net(), [6, 40, 36], ml_dtypes.iinfo(dtype)
    blocks = [3 if axis == blocked else extent for axis, extent in enumerate(shape)]
    table, zeros = (net.rng.integers(limits.min, limits.max + 1, each).astype(dtype) for each in (shape, blocks))
    indices = net.input(np.array([[5, -1], [0, shape[looked_up] // 2]], np.int32))
    for given in ([], [zeros]):
        operands = table, indices, net.random(blocks), *given
        net.case(
            "com.microsoft.GatherBlockQuantized", *operands, block_size=16, gather_axis=looked_up, quantize_axis=blocked
        )
    cpu.check(net)


def test_a_table_refuses_what_does_not_fit(interp):
    def refusal(index, scales):
        net = Net()
        table = np.zeros((50, 16), np.uint8)
        net.case("com.microsoft.GatherBlockQuantized", table, net.input(np.array([index])), scales, block_size=16)
        return interp.refusal(net.model(), net.feeds)

    assert "out of range" in refusal(50, np.ones((50, 2), np.float32))
    assert "the scales" in refusal(1, np.ones((50, 3), np.float32))
