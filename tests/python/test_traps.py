"""Graphs that other compilers got wrong, with constant and run-time operands, and with intermediates as outputs."""

import numpy as np
import pytest
from harness import Net
from onnx import TensorProto

floats = np.float32


def padding_before_a_maximum(net):
    padded = net.op("Pad", net.data(floats([[[-1, -2]]])), [0, 0, 1, 0, 0, 1])
    return net.op("MaxPool", padded, kernel_shape=[2]), {padded: floats([[[0, -1, -2, 0]]])}, floats([[[0, -1, 0]]])


def average_past_the_padding(net):
    x = net.data(floats([[[3, 6, 9, 12]]]))
    y = net.op("AveragePool", x, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1)
    return y, {}, floats([[[3, 9, 6]]])


def dilated_same_padding(net):
    x, weights = net.data(floats([[[1, 2, 3, 4, 5]]])), net.data(floats([[[1, 1, 1]]]))
    return net.op("Conv", x, weights, dilations=[2], auto_pad="SAME_UPPER"), {}, floats([[[4, 6, 9, 6, 8]]])


def bias_that_widens(net):
    product = net.op("MatMul", net.data(floats([[1, 0], [0, 2], [1, 2]])), net.data(floats([[1], [1]])))
    y = net.op("Add", product, net.data(floats([[10, 20]])))
    return y, {product: floats([[1], [2], [3]])}, floats([[11, 21], [12, 22], [13, 23]])


def two_casts(net):
    whole = net.op("Cast", net.data(floats([-0.5, 0.5, 1.5])), to=TensorProto.INT32)
    return net.op("Cast", whole, to=TensorProto.BOOL), {whole: np.int32([0, 0, 1])}, np.array([False, False, True])


def empty_inner_extent(net):
    return net.op("MatMul", net.data((2, 0)), net.data((0, 3))), {}, np.zeros((2, 3), floats)


def softmax_at_opset_11(net):
    net.opset = 11
    return net.op("Softmax", net.data(np.zeros((1, 2, 2), floats)), axis=1), {}, np.full((1, 2, 2), 0.25, floats)


def softmax_at_opset_13(net):
    net.opset = 13
    return net.op("Softmax", net.data(np.zeros((1, 2, 2), floats)), axis=1), {}, np.full((1, 2, 2), 0.5, floats)


def bytes_that_would_saturate(net):
    y = net.op("MatMulInteger", net.data(np.uint8([[250, 250]])), net.data(np.int8([[120], [120]])))
    return y, {}, np.int32([[60000]])


def attention(net, masked, weight, clear_nans=False):
    """The second row is fully masked, which leaves each of its two weights at `weight`."""
    queries, keys = net.data(np.zeros((2, 4), floats)), net.data(np.zeros((2, 4), floats))
    scores = net.op("MatMul", queries, net.op("Transpose", keys))
    weights = net.op("Softmax", net.op("Add", scores, net.data(floats([[0, 0], [masked, masked]]))))
    if clear_nans:
        weights = net.op("Where", net.op("IsNaN", weights), floats(0), weights)
    y = net.op("MatMul", weights, net.data(floats([[2], [4]])))
    return y, {weights: floats([[0.5, 0.5], [weight, weight]])}, floats([[3], [6 * weight]])


def row_masked_with_infinity(net):
    return attention(net, -np.inf, np.nan)


def row_masked_with_the_lowest_float(net):
    return attention(net, np.finfo(floats).min, 0.5)


def row_masked_with_infinity_then_cleared(net):
    return attention(net, -np.inf, 0, clear_nans=True)


TRAPS = [
    padding_before_a_maximum,
    average_past_the_padding,
    dilated_same_padding,
    bias_that_widens,
    two_casts,
    empty_inner_extent,
    softmax_at_opset_11,
    softmax_at_opset_13,
    bytes_that_would_saturate,
    row_masked_with_infinity,
    row_masked_with_the_lowest_float,
    row_masked_with_infinity_then_cleared,
]


@pytest.mark.parametrize("operands", ["static", "constant"])
@pytest.mark.parametrize("trap", TRAPS)
def test_trap(tegula, trap, operands):
    net = Net(operands=operands)
    result, intermediates, answer = trap(net)
    net.expose(result)
    tegula.check(net, [answer])
    if intermediates:
        net.expose(*intermediates)
        tegula.check(net, [answer, *intermediates.values()])
