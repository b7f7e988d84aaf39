"""How tensors are stored, and what a damaged, inconsistent or unsupported file is told."""

import os
import re
import struct

import numpy as np
import onnx
import pytest
from harness import FAILURE, FLOATS, SIGNED, UNSIGNED, UNSUPPORTED, Net, type_code
from onnx import TensorProto, helper, numpy_helper

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"
SAFETENSORS = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'


@pytest.fixture
def net():
    """relu(x + weights)"""
    net = Net()
    net.case("Relu", net.op("Add", net.data((2, 3)), net.random((2, 3))))
    return net


def answer(net):
    return np.maximum(net.feeds["input_0"] + numpy_helper.to_array(net.initializers[0]), 0)


def test_tensors_in_typed_fields(interp):
    net, arrays = Net(), []
    for dtype in [np.bool_, *SIGNED, *UNSIGNED, *FLOATS]:
        limits = np.iinfo(dtype) if np.issubdtype(dtype, np.integer) else None
        arrays.append(net.random((2, 3), dtype, *((limits.min, limits.max) if limits else ())))
        name = net.constant(arrays[-1])
        net.initializers[-1] = helper.make_tensor(name, type_code(dtype), (2, 3), arrays[-1])
        assert not net.initializers[-1].HasField("raw_data")
        net.case("Identity", name)
    interp.check(net, arrays, tolerance=0)


def test_any_byte_but_zero_is_true(interp):
    net = Net()
    net.case("Not", np.array([True] * 3))
    net.initializers[0].raw_data = bytes([0, 2, 255])
    interp.check(net, [np.array([True, False, False])])


def test_an_initializer_listed_as_an_input_is_a_constant(interp, net):
    net.inputs.append(helper.make_tensor_value_info(net.initializers[0].name, TensorProto.FLOAT, (2, 3)))
    interp.check(net, [answer(net)])


def test_nodes_in_any_order(interp, net):
    for _ in range(2000):
        net.outputs = [net.op("Identity", net.outputs[0])]
    net.nodes.reverse()
    interp.check(net, [answer(net)])


def test_every_truncation_is_named(interp, net):
    whole = net.model().SerializeToString()
    for length in range(len(whole)):
        assert re.search(r"model\.onnx: .*(empty|truncated)", interp.refusal(whole[:length], net.feeds))


def test_damaged_bytes_never_crash(interp):
    net = Net()
    x = net.op("AveragePool", net.convolution(net.data((1, 1, 4)), 1, 1, (2,), pads=[1, 0]), kernel_shape=[2])
    net.case("Softmax", net.op("Slice", net.op("Reshape", x, [0, -1]), [1], [3], [1]))
    whole = np.frombuffer(net.model().SerializeToString(), np.uint8)
    for at in net.rng.choice(whole.size, 150, replace=False):
        damaged = whole.copy()
        damaged[at] = net.rng.choice([0, 1, 7, 127, 255])
        process, _ = interp.attempt(damaged.tobytes(), net.feeds)
        assert process.returncode in (0, FAILURE, UNSUPPORTED), f"byte {at} = {damaged[at]}: {process.stderr}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(100), "zip archive"),
        (struct.pack("<Q", len(SAFETENSORS)) + SAFETENSORS + bytes(4), "safetensors file"),
        (numpy_helper.from_array(np.ones(3)).SerializeToString(), "not an ONNX model"),
        (b"\x3a\xf0\xff\xff\xff\x07", "not an ONNX model"),  # a graph that claims 2 GB
    ],
)
def test_files_of_other_kinds(interp, content, message):
    assert message in interp.refusal(content)


def test_missing_files(interp, net, tmp_path):
    assert "absent.onnx: cannot read the file: No such file" in interp.refusal(tmp_path / "absent.onnx")
    assert "Is a directory" in interp.refusal(tmp_path)
    (tmp_path / "x.pb").write_bytes(numpy_helper.from_array(net.feeds["input_0"]).SerializeToString()[:-1])
    assert "x.pb: not an ONNX tensor" in interp.refusal(net.model(), {"input_0": tmp_path / "x.pb"})


def set_dims(graph, *dims):
    graph.initializer[0].dims[:] = dims


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: set_dims(graph, 2, 4), "initializer 'constant_1': 24 bytes of data do not fit the shape [2, 4]"),
        (lambda graph: set_dims(graph, 2**40), "24 bytes of data do not fit"),
        (lambda graph: set_dims(graph, 2**40, 2**40), "too many elements"),
        (lambda graph: set_dims(graph, -2, -3), "negative extent"),
        (lambda graph: set_dims(graph, 3, 2), "Add 'node_add_2'"),
        (lambda graph: graph.initializer[0].ClearField("raw_data"), "0 elements do not fit the shape [2, 3]"),
        (lambda graph: graph.initializer[0].ClearField("data_type"), "0 is not an element type"),
        (lambda graph: graph.initializer.pop(), "Add 'node_add_2': 'constant_1' is not defined"),
        (lambda graph: graph.node.pop(), "output 'relu_3': 'relu_3' is not defined"),
        (lambda graph: graph.node[0].input.append("relu_3"), "cycle"),
        (lambda graph: graph.node[0].input.pop(), "Add 'node_add_2': input 1 is missing"),
        (lambda graph: graph.node[1].input.append("input_0"), "it has 2 inputs, but takes at most 1"),
        (lambda graph: graph.node.append(graph.node[1]), "'relu_3' is defined twice"),
        (lambda graph: graph.output.pop(), "no outputs"),
    ],
)
def test_inconsistent_graphs(interp, net, damage, message):
    model = net.model()
    damage(model.graph)
    error = interp.refusal(model, net.feeds)
    assert "model.onnx: " in error
    assert message in error


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "message"),
    [
        ("Softmax", [], {"axis": 4}, "axis 4"),
        ("Softmax", [], {"axis": 1.0}, "'axis' must be an integer"),
        ("ReduceSum", [], {"keepdims": 2}, "'keepdims' must be 0 or 1"),
        ("Concat", [], {}, "'axis' is missing"),
        ("Transpose", [], {"perm": [0, 0, 1, 2]}, "[0, 0, 1, 2]"),
        ("Reshape", [[5, -1]], {}, "[5, "),
        ("Reshape", [[-1, -1]], {}, "[-1, -1]"),
        ("Reshape", [np.float32([32])], {}, "list of integers"),
        ("Squeeze", [[1]], {}, "axis 1 to have extent 1"),
        ("Unsqueeze", [[1, -5]], {}, "repeated"),
        ("Expand", [[-4, 1, 1, 1]], {}, "negative"),
        ("Slice", [[0], [1], [0], [0]], {}, "steps that are not 0"),
        ("Split", [[3]], {"axis": 1}, "[3]"),
        ("Pad", [[1, 1]], {}, "2 pads do not fit 4 axes"),
        ("Pad", [[0] * 8], {"mode": "mirror"}, "'mirror'"),
        ("MaxPool", [], {"kernel_shape": [2]}, "'kernel_shape' must be 2 integers"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [0, 1]}, "'strides'"),
        ("MaxPool", [], {"kernel_shape": [9, 9]}, "window of 9"),
        ("Conv", [np.ones((1, 2, 1, 1), np.float32)], {"group": 0}, "group"),
        ("Conv", [np.ones((1, 3, 1, 1), np.float32)], {}, "channels"),
        ("Add", [1], {}, "i64"),
    ],
)
def test_bad_operands_and_attributes(interp, operator, operands, attributes, message):
    net = Net()
    name = net.case(operator, net.data((1, 2, 4, 4)), *operands, **attributes)
    error = interp.refusal(net.model(), net.feeds)
    assert error.count(f"{operator} 'node_{name}'") == 1
    assert message in error


def test_everything_unsupported_is_listed_at_once(interp):
    net = Net()
    x = net.data((1, 1, 4, 4))
    net.case("Dropout", x, np.float32(0.5), True)
    net.case("Relu", x, results=2)
    first = net.op("Shuffle", net.op("Reshape", x, net.data(np.int64([4, 4]))))
    y = net.op("Relu", net.op("Shuffle", first), leak=0.1)
    y = net.op("Cast", net.op("Wobble", y, domain="com.example"), to=TensorProto.FLOAT8E5M2)
    arm = helper.make_graph([helper.make_node("Stir", [y], ["z"])], "arm", [], [onnx.ValueInfoProto(name="z")])
    net.case("If", True, then_branch=arm, else_branch=arm)
    net.case("Identity", np.array(["text"]))
    net.case("Constant", value=TensorProto(data_type=99))
    error = interp.refusal(net.model(), net.feeds, UNSUPPORTED)
    assert f"operator Shuffle: 2 times, first at Shuffle 'node_{first}'" in error
    assert sorted(re.findall(r"^  (.*?): ", error, re.MULTILINE)) == [
        "Dropout in training mode",
        "attribute 'leak' of Relu",
        "element type float8e5m2",
        "element type number 99",
        "element type string",
        "operator Shuffle",
        "operator Stir",
        "operator com.example.Wobble",
        "output 1 of Relu",
    ]


@pytest.mark.parametrize("opset", [6, 99])
def test_opsets_out_of_range(interp, net, opset):
    net.opset = opset
    assert f"opset {opset}" in interp.refusal(net.model(), net.feeds, UNSUPPORTED)


def save_with_external_data(net, folder, **changes):
    folder.mkdir(exist_ok=True)
    model = net.model()
    (folder / "weights.bin").write_bytes(bytes(5) + model.graph.initializer[0].raw_data)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", "offset": "5", "length": "24", **changes}.items():
        tensor.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(interp, net, tmp_path):
    model = save_with_external_data(net, tmp_path / "plain")
    np.testing.assert_array_equal(interp.run(model, net.feeds), [answer(net)])


def test_external_data_in_a_hugging_face_cache(interp, net, tmp_path):
    save_with_external_data(net, tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, digest in [("model.onnx", "4d7a"), ("weights.bin", "9c3c")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / digest)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{digest}")
    np.testing.assert_array_equal(interp.run(tmp_path / "snapshot/model.onnx", net.feeds), [answer(net)])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "absent.bin", "the weights file 'absent.bin' is missing"),
        ("location", "pointer.bin", "the weights file 'pointer.bin' is a Git LFS pointer"),
        ("location", "", "no valid location"),
        ("location", ".", "Is a directory"),
        ("location", "link/../weights.bin", "outside the model's folder"),
        ("location", "../other/weights.bin", "outside the model's folder"),
        ("location", "{other}/weights.bin", "outside the model's folder"),
        ("location", "link/weights.bin", "outside the model's folder"),
        ("offset", "6", "has 29 bytes, too few"),
        ("offset", "-1", "not a number of bytes"),
        ("length", "20", "20 bytes of data do not fit"),
    ],
)
def test_bad_external_data(interp, net, tmp_path, key, value, message):
    other = save_with_external_data(net, tmp_path / "other").parent
    model = save_with_external_data(net, tmp_path / "model", **{key: value.format(other=other)})
    (model.parent / "link").symlink_to(other)
    (model.parent / "pointer.bin").write_bytes(LFS_POINTER)
    error = interp.refusal(model, net.feeds)
    assert "initializer 'constant_1'" in error
    assert message in error


def sparse_file(path, size, contents):
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in contents.items():
            os.pwrite(file.fileno(), data, offset)


def external_table(net, shape, offset=0):
    name = net.constant(np.float32(0))
    net.initializers[-1] = TensorProto(
        name=name, data_type=TensorProto.FLOAT, dims=shape, data_location=TensorProto.EXTERNAL
    )
    for key, value in {"location": "weights.bin", "offset": str(offset)}.items():
        net.initializers[-1].external_data.add(key=key, value=value)
    return name


def test_a_model_over_two_gigabytes(cpu, tmp_path):
    """One tensor is that large by itself, and the other lies past 4 GB."""
    net, rows = Net(), 2**19 + 3
    last, bias = net.random((1024,)), net.random((1024,))
    found = net.op("Gather", external_table(net, (rows, 1024)), net.data(np.int64([rows - 1, 7])))
    net.case("Add", found, external_table(net, (1024,), 2**32 + 4))
    sparse_file(tmp_path / "weights.bin", 2**33, {(rows - 1) * 4096: last.tobytes(), 2**32 + 4: bias.tobytes()})
    (tmp_path / "model.onnx").write_bytes(net.model().SerializeToString())
    np.testing.assert_array_equal(cpu.run(tmp_path / "model.onnx", net.feeds), [[last + bias, bias]])


def test_a_file_over_two_gigabytes(interp, net, tmp_path):
    sparse_file(tmp_path / "model.onnx", 2**31, {0: net.model().SerializeToString()})
    assert "2 GB at most" in interp.refusal(tmp_path / "model.onnx")


def test_more_weights_than_memory(interp, tmp_path):
    """Each would fit by itself."""
    net = Net()
    net.case("Sum", *(external_table(net, (2**28,)) for _ in range(2**14)))
    sparse_file(tmp_path / "weights.bin", 2**30, {})
    (tmp_path / "model.onnx").write_bytes(net.model().SerializeToString())
    assert "out of memory: reading the external data needs 16777216 MB" in interp.refusal(tmp_path / "model.onnx")


@pytest.mark.parametrize("operands", ["constant", "static", "symbolic"])
def test_a_tensor_larger_than_memory(cpu, operands):
    net = Net(operands=operands)
    column = net.op("Expand", net.data((2, 1, 1)), [2**21, 1])
    square = net.op("Add", column, net.op("Cast", net.op("Range", 0, 2**21, 1), to=TensorProto.FLOAT))
    net.case("ReduceMax", net.op("CumSum", square, 1))
    assert re.search(r"out of memory: (Add|CumSum) 'node_\w+' needs 33554432 MB", cpu.refusal(net.model(), net.feeds))


def test_an_output_larger_than_memory(cpu):
    net = Net()
    net.case("Expand", net.data((1,)), [2**22, 2**22])
    assert "out of memory: the result needs 67108864 MB" in cpu.refusal(net.model(), net.feeds)


def test_the_limit_of_rank(interp):
    net = Net()
    net.case("Unsqueeze", net.data((2,)), list(range(8)))
    net.case("Identity", np.ones((1,) * 9))
    assert "a tensor of rank 9; the limit is 8: 2 times" in interp.refusal(net.model(), net.feeds, UNSUPPORTED)


def test_the_limit_of_nodes(interp, net):
    one_more = onnx.ModelProto(graph=onnx.GraphProto(node=net.nodes[:1])).SerializeToString()  # messages merge
    assert "more than 1000000 nodes" in interp.refusal(
        net.model().SerializeToString() + one_more * 10**6, status=UNSUPPORTED
    )


def test_the_limit_of_a_formula(interp):
    net = Net(operands="symbolic")
    size = net.op("ReduceSum", net.op("Shape", net.data((2, 3, 4, 5))))
    for _ in range(40):
        size = net.op("Mul", size, size)
    net.expose(size)
    assert "formula has more than 4096 factors" in interp.refusal(net.model(), net.feeds, UNSUPPORTED)


def test_the_limit_of_nesting(interp, net):
    def nested(depth):
        model = net.model()
        graph = model.graph
        del graph.node[:], graph.output[:]
        for level in range(depth):
            graph.output.add(name=f"y{level}")
            node = graph.node.add(op_type="If", input=["input_0_flag"], output=[f"y{level}"])
            node.attribute.add(name="else_branch", type=onnx.AttributeProto.GRAPH).g.output.add(name="input_0")
            graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name="negated")
        graph.node.add(op_type="Neg", input=["input_0"], output=["negated"])
        model.graph.input.append(helper.make_tensor_value_info("input_0_flag", TensorProto.BOOL, []))
        return model

    feeds = net.feeds | {"input_0_flag": np.array(True)}
    np.testing.assert_array_equal(interp.run(nested(64), feeds), [-feeds["input_0"]])
    assert "nested more than 64 deep" in interp.refusal(nested(65), feeds, UNSUPPORTED)


def test_a_dangling_name_is_found_before_any_run(interp):
    arm = "g () => (float[n] z) { z = Neg(absent) }"
    text = f"m (bool c) => (float[n] y) {{ y = If(c) <then_branch = {arm}, else_branch = {arm}> }}"
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text)
    assert "Neg 'z': 'absent' is not defined" in interp.refusal(model)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6], [[0, 3], [1, 2]]])
def test_sparse_tensors(interp, indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "sparse")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    net = Net()
    net.case("Add", "sparse", net.op("Constant", sparse_value=sparse))
    model = net.model()
    model.graph.sparse_initializer.append(sparse)
    if 6 in np.ravel(indices) or 3 in np.ravel(indices):
        assert "initializer 'sparse': the index" in interp.refusal(model)
    else:
        np.testing.assert_array_equal(interp.run(model), [[[0, 14, 0], [0, 0, 16]]])


def four_bits(net, code, values, raw):
    name = net.constant(0)
    array = np.array(values).astype(helper.tensor_dtype_to_np_dtype(code))
    net.initializers[-1] = (
        numpy_helper.from_array(array, name) if raw else helper.make_tensor(name, code, array.shape, array)
    )
    return name


@pytest.mark.parametrize("raw", [False, True])
def test_four_bit_weights(interp, raw):
    net = Net()
    for code, values in (TensorProto.INT4, range(-8, 7)), (TensorProto.UINT4, range(1, 16)):
        weights, zeros = four_bits(net, code, np.reshape(values, (3, 5)), raw), four_bits(net, code, [1, 7, 0], raw)
        net.case("DequantizeLinear", weights, np.float32([0.5, 2, 3]), zeros, axis=0)
    interp.check(net, tolerance=0)


def test_four_bits_stay_hidden(interp):
    net = Net()
    net.case("Identity", four_bits(net, TensorProto.INT4, [1, 2], True))
    net.expose(four_bits(net, TensorProto.UINT4, [1, 2], True))
    error = interp.refusal(net.model(), status=UNSUPPORTED)
    assert "element type int4: once, at Identity" in error
    assert "element type uint4: once, at output" in error
