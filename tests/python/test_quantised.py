"""Quantised operators against exact integer arithmetic, and the kernels that their spellings give."""

import itertools

import numpy as np
import pytest
from harness import Net, onnx_runtime, reference
from onnx import TensorProto, helper, numpy_helper

BYTES = [np.uint8, np.int8]


class QuantisedNet(Net):
    def model(self):
        model = super().model()
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model

    def bytes(self, shape, dtype):
        return self.random(shape, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)

    def weights(self, shape, axis, dtype=np.int8):
        """The integers, and a scale and zero point for each channel, which keep a product's results near 1."""
        channels = shape[axis]
        scales = self.random((channels,), low=0.5, high=1) / np.float32(128 * np.sqrt(np.prod(shape) / channels))
        return self.bytes(shape, dtype), scales, np.full(channels, 0 if dtype is np.int8 else 131, dtype)

    def real_weights(self, shape, axis, dtype=np.int8):
        return self.op("DequantizeLinear", *self.weights(shape, axis, dtype), axis=axis)

    def rounded(self, x, scale, zero):
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, scale, zero), scale, zero)


def expect_within_a_step(tegula, net, oracle=onnx_runtime):
    """Rounding may fall either way where a value is all but halfway between two steps."""
    model = net.model()
    for name, ours, theirs in zip(net.outputs, tegula.run(model, net.feeds), oracle(model, net.feeds), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), net.labels[name]
        steps = np.abs(ours.astype(int) - theirs)
        assert steps.max() <= 1, net.labels[name]
        assert steps.mean() < 0.01, net.labels[name]
        assert len(np.unique(theirs)) > 8, net.labels[name]


def kernel_names(tegula, net):
    return [kernel["name"] for kernel in tegula.explain(net)]


def test_integer_products_are_exact(tegula):
    net, expected = QuantisedNet(operands="symbolic"), []
    for left, right, is_constant in [(*BYTES, True), (np.int8, np.int8, False), (np.uint8, np.uint8, True)]:
        a, b = net.bytes((2, 21, 70), left), net.bytes((70, 37), right)
        a_zero, b_zeros = net.bytes((), left), net.bytes((37,), right)
        net.case("MatMulInteger", net.data(a), b if is_constant else net.data(b), net.data(a_zero), b_zeros)
        expected.append((a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zeros))
    tegula.check(net, expected)


@pytest.mark.parametrize("dots", ["none", "avx2", "vnni", "arm"])
def test_extreme_bytes_never_saturate(cpu, dots, monkeypatch):
    monkeypatch.setenv("TEGULA_DOT_PRODUCTS", dots)
    net, expected = QuantisedNet(), []
    for rows in (1, 40):
        a, b = np.full((rows, 2100), 255, np.uint8), np.tile(np.int8([127, -128, 64, 65]), (2100, 8))
        net.case("MatMulInteger", net.data(a), b)
        expected.append(a.astype(np.int32) @ b.astype(np.int32))
    cpu.check(net, expected)


def test_integer_convolutions_are_exact(tegula):
    net = QuantisedNet()
    for channels, outputs, group, zero, attributes in [
        (3, 20, 1, 117, {"pads": [3, 1, 2, 0], "strides": [2, 1]}),
        (16, 24, 1, 0, {"pads": [1, 1, 1, 1]}),
        (12, 12, 12, 9, {"pads": [2, 2, 2, 2], "dilations": [2, 2]}),
        (10, 8, 2, 200, {"auto_pad": "SAME_UPPER"}),
    ]:
        x, weights = net.bytes((2, channels, 9, 8), np.uint8), net.bytes((outputs, channels // group, 3, 3), np.uint8)
        net.case(
            "ConvInteger", net.data(x), weights, np.uint8(zero), np.uint8(128 + zero % 7), group=group, **attributes
        )
    tegula.check(net)


def test_quantising_rounds_to_even_and_saturates(tegula):
    net = QuantisedNet()
    x = net.data(np.float32([[-1e9, -3, -1, 1, 3, 5, 0.3, 254, 1e9]] * 10))
    for dtype in (*BYTES, np.int16, np.uint16):
        net.case("QuantizeLinear", x, np.float32(2), dtype(3))
        by_rows = net.random((10,), low=0.1), net.random((10,), dtype, 0, 9)
        net.case("DequantizeLinear", net.case("QuantizeLinear", x, *by_rows, axis=0), *by_rows, axis=0)
    net.case("QuantizeLinear", x, net.random((10, 3), low=0.1), net.bytes((10, 3), np.int8), axis=1, block_size=4)
    tegula.check(net)


def test_dynamic_quantisation(tegula):
    net = QuantisedNet(operands="symbolic")
    for x in (net.random((3, 5, 70)), net.random((33,), low=1), np.zeros((2, 4), np.float32)):
        net.case("DynamicQuantizeLinear", net.data(x), results=3)
    tegula.check(net)


@pytest.mark.parametrize("dtype", BYTES)
def test_a_residual_block_between_pairs(tegula, dtype):
    net = QuantisedNet()
    scale, lowest = np.float32(0.03), dtype(np.iinfo(dtype).min)
    middle = dtype(np.iinfo(dtype).max // 2 + int(lowest) // 2)
    x = net.op("DequantizeLinear", net.data(net.bytes((1, 24, 10, 10), dtype)), scale, middle)
    y = net.op("Conv", x, net.real_weights((24, 24, 3, 3), 0), net.random((24,)), pads=[1] * 4)
    net.case("QuantizeLinear", net.op("Add", net.op("Relu", y), x), scale, middle)
    pooled = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.op("Conv", net.rounded(pooled, scale, middle), net.real_weights((40, 24, 1, 1), 0, np.uint8))
    net.case("QuantizeLinear", y, scale, lowest)
    expect_within_a_step(tegula, net)


def test_qlinear_operators(tegula):
    net = QuantisedNet()
    scale, zero = np.float32(0.0213), np.uint8(121)
    x, y = ([net.data(net.bytes((2, 16, 6, 20), np.uint8)), np.float32(own), zero] for own in (0.0213, 0.0171))
    matrix = [net.data(net.bytes((30, 44), np.uint8)), scale, zero]
    bias = net.random((24,), np.int32, -3000, 3000)
    net.case("QLinearConv", *x, *net.weights((24, 16, 3, 3), 0), scale, zero, bias, pads=[1] * 4)
    net.case("QLinearMatMul", *x, *net.weights((20, 33), 1), scale, zero)
    microsoft = {"domain": "com.microsoft"}
    net.case("QGemm", *matrix, *net.weights((24, 44), 0), bias, scale, zero, transB=1, **microsoft)
    for name in ("QLinearAdd", "QLinearMul"):
        net.case(name, *x, *y, np.float32(0.0377), zero, **microsoft)
    net.case("QLinearSigmoid", *x, np.float32(1 / 256), np.uint8(0), **microsoft)
    net.case("QLinearSoftmax", *x, np.float32(1 / 256), np.uint8(0), axis=2, opset=13, **microsoft)
    net.case("QLinearLeakyRelu", *x, scale, zero, alpha=0.13, **microsoft)
    net.case("QLinearGlobalAveragePool", *x, np.float32(0.003), zero, channels_last=0, **microsoft)
    net.case("QLinearConcat", scale, zero, *x, *y, axis=1, **microsoft)
    # Without VNNI, ONNX Runtime's own products saturate.
    expect_within_a_step(tegula, net, lambda model, feeds: onnx_runtime(with_unsigned_weights(model), feeds))


def test_the_defaults_of_qlinear_operators(interp):
    net, microsoft = QuantisedNet(), {"domain": "com.microsoft"}
    x = [net.data(net.bytes((8, 3, 4, 5), np.uint8)), np.float32(0.0413), np.uint8(121)]
    for opset, axis in itertools.product([11, 13], [{}, {"axis": 1}, {"axis": -2}]):
        net.case("QLinearSoftmax", *x, np.float32(1 / 256), np.uint8(0), opset=opset, **axis, **microsoft)
    net.case("QLinearLeakyRelu", *x, np.float32(0.0213), np.uint8(9), **microsoft)
    for layout in [{}, {"channels_last": 1}]:
        net.case("QLinearGlobalAveragePool", *x, np.float32(0.0313), np.uint8(128), **layout, **microsoft)
    for name in ("QLinearAdd", "QLinearMul"):
        net.case(name, *x, *x, np.float32(0.177), **microsoft)
    expect_within_a_step(interp, net)


def with_unsigned_weights(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.INT8:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).view(np.uint8) ^ 128, tensor.name))
    return model


def test_fused_dynamic_products(cpu):
    net = QuantisedNet()
    weights, scales, zeros = net.weights((50, 40), 1, np.uint8)
    bias, microsoft = net.random((40,)), {"domain": "com.microsoft"}
    net.case("DynamicQuantizeMatMul", net.data((2, 9, 50)), weights, scales, zeros, bias, **microsoft)
    a = net.data(net.bytes((9, 50), np.uint8))
    net.case("MatMulIntegerToFloat", a, weights, np.float32(0.02), scales, np.uint8(99), zeros, bias, **microsoft)
    weights, scales, zeros = net.weights((32, 96), 1, np.uint8)
    x, lengths = net.data(net.bytes((2, 9, 32), np.uint8)), net.data(np.int32([9, 4]))
    operands = x, weights, net.random((96,)), np.float32(0.02), scales, lengths, np.uint8(99), zeros
    net.case("QAttention", *operands, num_heads=4, **microsoft)
    words, segments, mask = (net.data(net.random((2, 9), np.int32, low, 1)) for low in (0, 0, 1))
    tables = [net.bytes(shape, np.uint8) for shape in [(5, 8), (12, 8), (2, 8), (8,), (8,)]]
    steps = *net.random((5,), low=0.01, high=0.02), *net.bytes((5,), np.uint8)
    net.case("QEmbedLayerNormalization", words, segments, *tables, mask, *steps, results=2, **microsoft)
    cpu.check(net)


def test_the_scale_of_each_column_may_come_first(tegula):
    net = QuantisedNet()
    a, b = net.data(np.ones((2, 1), np.uint8)), np.ones((1, 2), np.uint8)
    net.case("MatMulIntegerToFloat", a, b, np.float32([1, 10]), np.float32(1), domain="com.microsoft")
    tegula.check(net, [np.float32([[1, 10], [1, 10]])])


def test_scales_of_any_shape_in_either_slot(interp):
    """The matrices are square, so that a scale along the wrong axis would fit."""
    net, microsoft = QuantisedNet(), {"domain": "com.microsoft"}
    a, b, zeros = net.data(net.bytes((2, 6, 6), np.uint8)), net.bytes((6, 6), np.uint8), net.bytes((6,), np.uint8)
    scales = [net.random(shape, low=0.001, high=0.01) for shape in [(), (1,), (6,), (1, 6), (6, 1), (2, 6, 1)]]
    for first, second in itertools.product(scales, repeat=2):
        net.case("MatMulIntegerToFloat", a, b, net.data(first), second, np.uint8(99), zeros, **microsoft)
    x, bias = net.data((2, 6, 6)), net.random((6,))
    for scale in scales:
        net.case("DynamicQuantizeMatMul", x, b, scale, zeros, **microsoft)
    for scale, zero in itertools.product(scales[:3], [np.uint8(131), zeros]):
        net.case("DynamicQuantizeMatMul", x, b, scale, zero, bias, **microsoft)
    matrix = [net.data(net.bytes((6, 6), np.uint8)), np.float32(0.02), np.uint8(99)]
    for turns_a, turns_b in itertools.product([0, 1], repeat=2):
        settings = {"transA": turns_a, "transB": turns_b, "alpha": 0.7}
        net.case("QGemm", *matrix, b, scales[2], zeros, net.random((6,), np.int32, -999, 999), **settings, **microsoft)
    interp.check(net)


def test_verifying_allows_for_steps_and_narrow_floats(cpu):
    net = QuantisedNet()
    x = net.data((400, 64))
    for _ in range(6):
        x = net.op("MatMul", net.rounded(x, np.float32(0.0173), np.uint8(128)), net.real_weights((64, 64), 1))
        x = net.op("Add", x, net.random((64,)))
    net.expose(x)
    cpu.run(net.model(), net.feeds, "--verify")
    net = QuantisedNet()
    net.case(
        "MatMul", net.op("Tanh", net.op("MatMul", net.data((9, 64)), net.random((64, 64)) / 8)), net.random((64, 32))
    )
    cpu.run(net.model(), net.feeds, "--verify", "--dtype", "bf16")


def test_every_spelling_gives_the_same_kernel(cpu):
    scale, zero = np.float32(0.02), np.uint8(121)

    def kernels(spell):
        net = QuantisedNet()
        net.expose(spell(net, net.data(net.bytes((64, 96), np.uint8)), *net.weights((96, 80), 1)))
        return kernel_names(cpu, net)

    def pairs(net, a, *weights):
        real = net.op("DequantizeLinear", a, scale, zero), net.op("DequantizeLinear", *weights, axis=1)
        return net.op("QuantizeLinear", net.op("MatMul", *real), scale, zero)

    def integers(net, a, weights, scales, zeros):
        sums = net.op("Cast", net.op("MatMulInteger", a, weights, zero, zeros), to=1)
        return net.op("QuantizeLinear", net.op("Mul", sums, scales * scale), scale, zero)

    def fused(net, a, weights, scales, zeros):
        real = net.op("MatMulIntegerToFloat", a, weights, scales, scale, zero, zeros, domain="com.microsoft")
        return net.op("QuantizeLinear", real, scale, zero)

    one = kernels(lambda net, a, *weights: net.op("QLinearMatMul", a, scale, zero, *weights, scale, zero))
    assert one == kernels(pairs) == kernels(integers) == kernels(fused) == ["matmul_sub_cast_mul_round_add_cast"]


def test_attention_between_pairs_is_one_kernel(cpu):
    net = QuantisedNet()
    q, k, v = (
        net.op("DequantizeLinear", net.data(net.bytes((2, 4, 50, 32), dtype)), np.float32(0.01), dtype(zero))
        for dtype, zero in [(np.uint8, 0), (np.int8, 0), (np.int8, 0)]
    )
    shares = net.op("Softmax", net.op("MatMul", q, net.op("Transpose", k, perm=[0, 1, 3, 2])))
    mixed = net.op("MatMul", net.rounded(shares, np.float32(1 / 255), np.uint8(0)), v)
    net.case("QuantizeLinear", mixed, np.float32(0.0123), np.uint8(128))
    assert len(kernel_names(cpu, net)) == 1
    expect_within_a_step(cpu, net, reference)


def test_a_zero_point_that_no_byte_holds_is_not_mistaken_for_one(cpu):
    net = QuantisedNet()
    wide = net.op("Sub", net.op("Cast", net.data(net.bytes((1, 8, 5, 5), np.uint8)), to=6), np.int32(1000))
    net.case("Conv", net.op("Cast", wide, to=1), net.real_weights((16, 8, 3, 3), 0), pads=[1] * 4)
    cpu.check(net, tolerance=1e-3)
