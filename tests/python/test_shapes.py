"""Operators that rearrange, select or make tensors, and the arithmetic on shapes that feeds them."""

import numpy as np
import pytest
from harness import Net, reference
from onnx import TensorProto, helper, numpy_helper

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@pytest.fixture(params=["static", "symbolic", "constant"])
def net(request):
    return Net(operands=request.param)


def extent(net, x, axis):
    """One extent as a list, as PyTorch spells it."""
    return net.op("Unsqueeze", net.op("Gather", net.op("Shape", x), axis), [0])


def test_reshape_flatten_and_squeeze(tegula, net):
    x = net.data((2, 6, 1, 5), fixed=[1])
    for shape in [[-1], [0, -1], [0, 2, 3, -1], [0, 0, 0, 0, 1], [3, -1, 2]]:
        net.case("Reshape", x, shape)
    net.case("Reshape", net.op("Transpose", x, perm=[3, 1, 2, 0]), [0, -1])
    net.case("Reshape", net.data((0, 3, 4), fixed=[1, 2]), [3, 4, 0], allowzero=1)
    net.case("Reshape", net.data((1, 1)), np.int64([]))
    for axis in [0, 1, 3, 4, -1, -4]:
        net.case("Flatten", x, axis=axis)
    net.case("Squeeze", x, [-2])
    net.case("Squeeze", net.data((1, 3, 1), fixed=[1]))
    for axes in [[0], [-1], [5, 0], [1, -2, 2]]:
        net.case("Unsqueeze", x, axes)
    tegula.check(net)


def test_transpose_expand_and_tile(tegula, net):
    x = net.data((3, 1, 17, 5))
    net.case("Transpose", x)
    for order in [[0, 1, 2, 3], [0, 2, 3, 1], [2, 0, 1, 3]]:
        net.case("Transpose", x, perm=order)
    for shape in [[1], [4, 1, 1], [2, 1, 2, 1, 1]]:
        net.case("Expand", x, shape)
    for repeats in [[1, 1, 1, 1], [2, 3, 1, 2], [1, 0, 2, 1]]:
        net.case("Tile", x, repeats)
    net.case("Tile", net.data((2, 2, 3, 2, 2)), [2, 2, 2, 2, 3])
    image = net.data((2, 8, 4, 6), fixed=[1, 2, 3])
    net.case("SpaceToDepth", image, blocksize=2)
    for mode in ["DCR", "CRD"]:
        net.case("DepthToSpace", image, blocksize=2, mode=mode)
    tegula.check(net)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_interleaved_channels(cpu, dtype):
    net = Net()
    for channels in (2, 3, 4):
        for length in (7, 64, 203):
            net.case("Transpose", net.data(net.random((length, channels), dtype)))
            net.case("Transpose", net.data(net.random((channels, length), dtype)))
        net.case("Transpose", net.op("Slice", net.data(net.random((70, 5), dtype)), [0], [channels], [1]))
    cpu.check(net)


def test_slice(tegula, net):
    x = net.data((4, 7, 10))
    forward = [(0, HIGHEST, 1), (2, 5, 1), (-3, -1, 1), (1, 100, 3), (5, 2, 1), (-100, 3, 2), (100, 200, 1)]
    backward = [(-1, LOWEST, -1), (HIGHEST, 2, -2), (5, -100, -3), (2, 5, -1), (-100, LOWEST, -1)]
    for start, end, step in [*forward, *backward, (1, HIGHEST, HIGHEST), (LOWEST, HIGHEST, 1)]:
        net.case("Slice", x, [start], [end], [1], [step])
    net.case("Slice", x, [1, 2], [3, -1])
    net.case("Slice", x, np.int32([8, 1]), np.int32([0, 4]), np.int32([-1, 0]), np.int32([-2, 2]))
    net.case("Slice", net.op("Slice", x, [1], [9], [2], [2]), [-1], [LOWEST], [2], [-1])
    tegula.check(net)


def test_split_and_concat(tegula, net):
    x = net.data((6, 7, 4))
    net.case("Split", x, results=2, num_outputs=2)
    net.case("Split", x, results=3, num_outputs=3, axis=1)
    net.case("Split", x, [1, 0, 3], results=3, axis=-1)
    net.case("Concat", x, axis=0)
    net.case("Concat", x, net.data((6, 0, 4)), net.data((6, 3, 4)), x, axis=1)
    net.case("Concat", net.op("Relu", x), net.data((6, 7, 1)), axis=-1)
    tegula.check(net)


def test_pad(tegula, net):
    x = net.data((2, 4, 5))
    net.case("Pad", x, [0, 1, 2, 1, 0, 3])
    net.case("Pad", x, [0, -1, 2, 0, 1, -2], np.float32(1.5))
    net.case("Pad", x, [1, 2], net.data(np.array(-3, np.float32)), [-1])
    net.case("Exp", net.op("Pad", net.op("Pad", x, [0, 1, 1, 0, 1, 1], np.float32(1)), [0, 0, 1, 1, 0, 0]))
    net.case("Pad", net.data(net.random((3, 2), np.int64)), [1, 0, 0, 2], 7)
    for mode in ["edge", "reflect", "wrap"]:
        net.case("Pad", x, [0, 3, 1, 1, 0, 4], mode=mode)
    net.case("Pad", x, [0, -1, 2, 0, 2, -1], mode="edge")
    tegula.check(net)


def test_pads_wider_than_the_input(tegula, net):
    x = net.data((1, 3))
    for mode in ["edge", "reflect", "wrap"]:
        net.case("Pad", x, [2, 7, 1, 8], mode=mode)
    tegula.check(net, reference)


def test_gather(tegula, net):
    x = net.data((5, 6, 7))
    for axis in [0, 1, -1]:
        net.case("Gather", x, -2, axis=axis)
        net.case("Gather", x, [3, 0, -1], axis=axis)
        net.case("Gather", x, net.data(net.random((2, 3), np.int32, -5, 4)), axis=axis)
        net.case("GatherElements", x, net.data(net.random((4, 6, 3), np.int64, -5, 4)), axis=axis)
    net.case("Gather", x, np.int64([]))
    net.case("Gather", net.data(net.random((9,), np.bool_)), net.data(np.array(8)))
    for shape, batch in [((4, 1), 0), ((2, 4, 2), 0), ((3,), 0), ((5, 2), 1), ((5, 3, 1), 1)]:
        indices = net.data(net.random(shape, np.int64, -5, 4), fixed=[len(shape) - 1])
        net.case("GatherND", x, indices, batch_dims=batch)
    tegula.check(net)


@pytest.mark.parametrize("operator", ["Gather", "GatherElements"])
@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_names_the_node(tegula, operator, index):
    net = Net()
    name = net.case(operator, net.data((5, 3)), net.data(np.int64([[0, index, 1]])))
    assert f"node_{name}" in tegula.refusal(net.model(), net.feeds)


def test_trilu(tegula, net):
    x = net.data((2, 4, 6))
    for upper in [0, 1]:
        net.case("Trilu", x, upper=upper)
        for diagonal in [-1, 7, net.data(np.array(2))]:
            net.case("Trilu", x, diagonal, upper=upper)
    tegula.check(net)


def test_constants_and_ranges(tegula):
    net = Net()
    for value in [{"value_int": -3}, {"value_ints": [1, 2]}, {"value_float": 0.5}, {"value_floats": [1.5, 2.5]}]:
        net.case("Constant", **value)
    net.case("Constant", value=numpy_helper.from_array(net.random((2, 3), np.int16)))
    net.case("ConstantOfShape", [2, 3])
    net.case("ConstantOfShape", np.int64([]), value=numpy_helper.from_array(np.int32([7])))
    net.case("ConstantOfShape", [0, 2], value=numpy_helper.from_array(np.array([True])))
    for dtype in [np.int16, np.int32, np.int64, np.float32, np.float64]:
        for bounds in [(3, 9, 3), (10, 3, -2), (4, 1, 1), (0, 70, 1)]:
            net.case("Range", *map(dtype, bounds))
    net.case("Range", *np.float32([0.25, 2, 0.5]))
    tegula.check(net)


def test_shape_arithmetic(tegula, net):
    x = net.data((3, 5, 8), fixed=[2])
    batch, length = extent(net, x, 0), extent(net, x, 1)
    count = net.op("Squeeze", length, [0])
    for bounds in [{}, {"start": 1}, {"end": -1}, {"start": -9, "end": 9}, {"start": 2, "end": 1}]:
        net.case("Shape", x, **bounds)
    net.case("Size", x)
    net.case("Reshape", x, net.op("Concat", batch, length, [2, -1], axis=0))
    net.case(
        "Reshape", x, net.op("Concat", net.op("Mul", batch, length), net.op("Div", extent(net, x, 2), 2), [2], axis=0)
    )
    net.case("Reshape", x, net.op("ReduceProd", net.op("Shape", x)))
    net.case("Slice", net.random((1, 16)), [0], length, [1])
    net.case("Slice", x, net.op("Sub", length, 2), net.op("Add", length, 5), [1])
    net.case("Range", 0, count, 1)
    net.case("Range", count, 0, -2)
    net.case("Range", np.float32(0), net.op("Cast", count, to=TensorProto.FLOAT), np.float32(1))
    net.case("Div", x, net.op("Sqrt", net.op("Cast", count, to=TensorProto.FLOAT)))
    net.case("Tile", net.data((1, 2)), net.op("Concat", batch, [1], axis=0))
    net.case("Pad", x, net.op("Concat", [0], net.op("Mod", net.op("Neg", length), 4), axis=0), None, [1])
    net.case("Trilu", net.op("ConstantOfShape", net.op("Concat", length, length, axis=0)))
    # PyTorch's expand(batch, -1, length).
    wanted = net.op("Concat", batch, [-1], length, axis=0)
    ones = net.op("ConstantOfShape", net.op("Shape", wanted), value=numpy_helper.from_array(np.int64([1])))
    net.case(
        "Expand", net.data((1, 2, 1)), net.op("Where", net.op("Equal", wanted, net.op("Mul", ones, -1)), ones, wanted)
    )
    tegula.check(net)


def test_operands_that_used_to_be_attributes(tegula):
    net = Net(opset=9)
    x = net.data((4, 1, 6))
    net.case("Squeeze", x, axes=[1])
    net.case("Unsqueeze", x, axes=[0, 4])
    net.case("Slice", x, starts=[1, -4], ends=[1000, -1], axes=[0, 2])
    net.case("Split", x, results=2, axis=2, split=[2, 4])
    net.case("Split", x, results=3, axis=2)
    net.case("Pad", x, pads=[1, 0, 0, 0, 1, 2], value=2.5)
    tegula.check(net)


def test_outputs_that_repeat_other_values(tegula, net):
    x = net.data((2, 3))
    y = net.case("Relu", net.case("Identity", x))
    net.case("Identity", y)
    net.case("Reshape", y, [-1])
    net.expose(x)
    tegula.check(net)


@pytest.mark.parametrize("extents", [[None, 3], [-1, 3], ["batch size", "a + b"]])
def test_extents_that_are_not_fixed(tegula, extents):
    net = Net()
    net.case("Relu", net.input(net.random((2, 3)), extents))
    net.case("Relu", net.input(net.random((4, 5)), [None, None]))
    tegula.check(net, reference)


@pytest.mark.parametrize("width", [1, 3])
def test_if_on_a_fixed_extent(tegula, width):
    net = Net(operands="symbolic")
    x = net.data((2, width), fixed=[1])
    doubled = net.op("Add", x, x)

    def branch(name, operator, *inputs):
        node = helper.make_node(operator, inputs, [name])
        return helper.make_graph([node], name, [], [helper.make_empty_tensor_value_info(name)])

    squeezed, negated = branch("a", "Flatten", doubled), branch("b", "Neg", x)
    net.case("If", net.op("Equal", extent(net, x, 1), 1), then_branch=squeezed, else_branch=negated)
    tegula.check(net)


def test_squeeze_finds_the_extents_of_one_when_it_runs(interp):
    net = Net()
    net.case("Squeeze", net.input(net.random((1, 3, 1)), ["a", "b", 1]))
    interp.check(net)
