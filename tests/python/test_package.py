"""tegula.load, and how arrays go in and out."""

import gc
import json
import pickle
import weakref
from functools import cache

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import BINARIES, Net, difference, onnx_runtime, require_device
from programs import model_bytes, output_of

import tegula
from tegula import _core

TYPES = {"bool": "bool", "float": "float32", "double": "float64", "float16": "float16", "bfloat16": "bfloat16"}
TYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
X = np.arange(24, dtype=np.float32).reshape(4, 6)
CACHE = """step (float[1, 2, n, 4] past, float[1, 2, 1, 4] key) => (float[1, 2, ?, 4] present, float[1, 2, 1, 4] y) {
    present = Concat<axis = 2>(past, key)
    axes = Constant<value_ints = [2]>()
    y = ReduceSum(present, axes)
}"""


@cache
def loaded(text, device="cpu"):
    return tegula.load(model_bytes(text), device)


def difference_model():
    return loaded("difference (float[m, n] a, float[m, n] b) => (float[m, n] y) { y = Sub(a, b) }")


def refusal(kind, call, *arguments, **options):
    with pytest.raises(tegula.Error) as caught:
        call(*arguments, **options)
    assert caught.value.kind == kind
    return str(caught.value)


@pytest.mark.parametrize("device", ["cpu", "interp", "sim:cube", "cuda"])
def test_a_network_matches_onnx_runtime(device, tmp_path):
    require_device(device)
    net = Net(operands="symbolic")
    features = net.case("Relu", net.convolution(net.data((2, 3, 6, 6), fixed=(1, 2, 3)), 3, 4, (3, 3)))
    net.case("Softmax", net.op("MatMul", net.op("Flatten", features), net.random((64, 5))))
    path = tmp_path / "un modèle.onnx"
    path.write_bytes(net.model().SerializeToString())
    model = tegula.load(path, device=device, threads=2)
    outputs = model.run(net.feeds)
    assert model.device == device and list(outputs) == net.outputs
    for output, expected in zip(outputs.values(), onnx_runtime(net.model(), net.feeds), strict=True):
        assert difference(output, expected) is None


def test_a_model_describes_itself():
    model = loaded("two (float[n, 3] x, int64[2] unused) => (float[?] y) { s = Exp(x) y = ReduceSum<keepdims = 1>(s) }")
    assert model.inputs == (tegula.TensorInfo("x", "float32", ("n", 3)), tegula.TensorInfo("unused", "int64", (2,)))
    assert model.outputs == (tegula.TensorInfo("y", "float32", (1, 1)),)
    assert [kernel.nodes for kernel in model.explain({"x": X[:, :3].shape})] == [("Exp 's'", "ReduceSum 'y'")]
    assert "the shape [4, 6]" in refusal("argument", model.explain, {"x": X.shape})


def test_options_reach_the_compiler():
    chain = model_bytes("chain (float[8, 8] x) => (float[8, 8] y) { p = MatMul(x, x) y = Neg(p) }")
    assert [len(tegula.load(bytearray(chain), fuse=fuse).explain()) for fuse in (True, False)] == [1, 2]
    assert "float32" in refusal("argument", tegula.load, chain, dtype="f32")
    for dtype in ("int8", np.int8, np.dtype("int8"), torch.int8):
        assert "must be f32, f16 or bf16, got i8" in refusal("argument", tegula.load, chain, dtype=dtype)
    assert "threads must be" in refusal("argument", tegula.load, chain, threads=-1)
    assert tegula.load(chain, torch.device("cpu")).device == "cpu"


def test_devices_are_the_commands():
    listed = json.loads(output_of(BINARIES / "tegula", "devices", "--json"))
    assert [(info.name, info.available) for info in tegula.devices()] == [(x["name"], x["available"]) for x in listed]


@pytest.mark.parametrize("name", TYPES)
def test_every_element_type(name):
    model = loaded(f"flip ({name}[m, n] x) => ({name}[n, m] y) {{ y = Transpose(x) }}", "interp")
    assert model.inputs[0].dtype == TYPES[name]
    array = X.astype(ml_dtypes.bfloat16 if name == "bfloat16" else TYPES[name])[:, ::2]
    np.testing.assert_array_equal(model.run({"x": array})["y"], array.T, strict=True)
    tensor = torch.from_numpy(X).to(getattr(torch, TYPES[name]))
    result = model.run({"x": tensor})["y"]
    assert result.dtype == tensor.dtype and result.tolist() == tensor.T.tolist()


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def misaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def field(array):
    records = np.zeros(array.shape, [("value", "f4"), ("flag", "u1")])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "a",
    [X.T, X[::-1, ::-2], X[1:, 1:], X[:0], X[:, :0], np.broadcast_to(X[0], (3, 6))]
    + [make(X) for make in (read_only, misaligned, field, lambda x: x.astype(">f4"), lambda x: x.view(np.recarray))],
)
def test_numpy_arrays_in_any_layout(a):
    y = difference_model().run({"a": a, "b": np.ones(a.shape, np.float32)})["y"]
    assert type(y) is np.ndarray and y.flags.writeable
    np.testing.assert_array_equal(y, np.float32(a - 1), strict=True)


def test_tensors_in_any_layout():
    x = torch.from_numpy(X)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    for a in [x.T, x[1:, 1::2], x[:0], x[0].expand(3, 6), negated, torch.nn.Parameter(x, requires_grad=False)]:
        y = difference_model().run({"a": a, "b": np.ones(a.shape, np.float32)})["y"]
        assert type(y) is torch.Tensor and torch.equal(y, a - 1)


def test_scalars():
    model = loaded("twice (float x) => (float y) { y = Add(x, x) }")
    for x in (np.float32(2), np.array(2, np.float32), torch.tensor(2.0)):
        y = model.run({"x": x})["y"]
        assert y.shape == () and y == 4


def test_a_gradient_is_never_lost_silently():
    inputs = {"a": torch.ones(2, 2, requires_grad=True), "b": torch.ones(2, 2)}
    assert "the input 'a' requires a gradient" in refusal("argument", difference_model().run, inputs)
    with torch.no_grad():
        assert not difference_model().run(inputs)["y"].any()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": X}, "the input 'b' is missing; the inputs are: 'a' float32['m', 'n'], 'b'"),
        ({"a": X, "c": X}, "the input 'c' is unknown"),
        ([X, X], "expected a dict of arrays by name, got list"),
        ({"a": X, "b": X.astype(float)}, "the input 'b' must be f32[m, n], got f64[4, 6]"),
        ({"a": X, "b": X.T}, "but m is 4 in the input 'a'"),
        ({"a": X, "b": X.tolist()}, "the input 'b': expected an array, got list"),
        ({"a": X, "b": None}, "the input 'b': expected an array, got NoneType"),
        ({"a": X, "b": X.astype(np.complex64)}, "got complex64"),
        ({"a": X, "b": X.astype(object)}, "got 'object'"),
        ({"a": X, "b": torch.ones(4, 6, dtype=torch.float8_e5m2)}, "got torch.float8_e5m2"),
        ({"a": X, "b": torch.ones(4, 6, device="meta")}, "the input 'b': it "),
        ({"a": X, "b": torch.ones(4, 6).to_sparse()}, "the input 'b': it has no plain memory"),
    ],
)
def test_wrong_inputs(inputs, message):
    assert message in refusal("argument", difference_model().run, inputs)


def test_each_kind_of_failure(tmp_path):
    assert "absent.onnx" in refusal("file", tegula.load, tmp_path / "absent.onnx")
    assert "\\xff.onnx" in refusal("file", tegula.load, tmp_path / "\udcff.onnx")
    refusal("file", tegula.load, b"not a model")
    assert "got int" in refusal("argument", tegula.load, 3)
    odd = model_bytes("odd (float[2] x) => (float[2] y) { y = test.Odd(x) }")
    assert "test.Odd" in refusal("unsupported", tegula.load, odd)
    assert 'unknown device "tpu"' in refusal("device", tegula.load, odd, "tpu")
    pick = loaded("pick (float[4, 6] x, int64[1] i) => (float[1, 6] y) { y = Gather(x, i) }")
    assert "Gather 'y'" in refusal("fault", pick.run, {"x": X, "i": np.array([4])})
    assert np.array_equal(pick.run({"x": X, "i": np.array([3])})["y"], X[3:])
    copy = pickle.loads(pickle.dumps(tegula.Error("why", "file")))
    assert (type(copy), str(copy), copy.kind) == (tegula.Error, "why", "file")


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_results_outlive_the_model_and_inputs_do_not(make):
    model = tegula.load(model_bytes("same (float[4, 6] x) => (float[4, 6] y) { y = Identity(x) }"))
    x = make(X)
    first, watcher = model.run({"x": x})["y"][1:], weakref.ref(x)
    x += 1
    second = model.run({"x": x})["y"]
    del model, x
    gc.collect()
    assert watcher() is None
    assert np.array_equal(first, X[1:]) and np.array_equal(second, X + 1)


def test_shapes_that_depend_on_data():
    model = loaded("find (float[m, n] x) => (int64[2, ?] y) { y = NonZero(x) }")
    for x in (X % 5, X * 0):
        assert torch.equal(model.run({"x": torch.from_numpy(x)})["y"], torch.from_numpy(x).nonzero().T)


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_a_cache_may_be_fed_back(make):
    keys = np.random.default_rng(0).integers(-9, 9, (1, 2, 12, 4)).astype(np.float32)
    caches = [make(keys[:, :, :0])]
    for at in range(12):
        outputs = loaded(CACHE).run({"past": caches[-1], "key": make(keys[:, :, at : at + 1])})
        caches.append(outputs["present"])
        assert np.array_equal(outputs["y"], keys[:, :, : at + 1].sum(2, keepdims=True))
    assert np.shares_memory(caches[1], caches[-1]) == (make is np.asarray)  # it grows in place
    # A search branches, from an earlier cache and from a slice of the last.
    for past in (caches[3], caches[-1][:, :, :3]):
        branch = loaded(CACHE).run({"past": past, "key": make(keys[:, :, :1] + 50)})["present"]
        assert np.array_equal(branch, np.concatenate([keys[:, :, :3], keys[:, :, :1] + 50], 2))
    assert all(np.array_equal(each, keys[:, :, :length]) for length, each in enumerate(caches))


# Its shapes depend on data, and several of its outputs are one value, or parts of one, or an input, or a constant.
ALIASING = """step (float[1, 2, n, 4] past, float[1, 2, 1, 4] key)
    => (float[1, 2, ?, 4] present, float[?, ?, ?, ?] same, float[?, ?] flat, float[?, ?, ?, ?] part,
        float[1, 2, 1, 4] given, float[2] fixed, int64[4, ?] found, int64[4, ?] again) {
    found = NonZero(key)
    again = Identity(found)
    present = Concat<axis = 2>(past, key)
    same = Identity(present)
    flat = Flatten(present)
    one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()
    part = Slice(present, one, two, one)
    given = Identity(key)
    fixed = Constant<value_floats = [1.0, 2.0]>()
}"""


@pytest.mark.parametrize("text", [CACHE, ALIASING, ALIASING.replace("NonZero(key)", "Cast<to = 7>(flat)")])
@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
def test_writing_a_result_changes_no_other(text, make):
    model = loaded(text.replace("int64[4, ?]", "int64[?, ?]"))
    key = make(np.ones((1, 2, 1, 4), np.float32))
    arrays, past = [key], key
    for _ in range(3):
        outputs = model.run({"past": past, "key": key})
        arrays, past = [*arrays, *outputs.values()], outputs["present"]
    expected = [np.asarray(each).copy() for each in arrays]
    for array, wanted in zip(arrays, expected, strict=True):
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True
        else:
            array[...] = wanted[...] = -7
        assert all(map(np.array_equal, arrays, expected))


@pytest.mark.parametrize("device", ["cpu", "sim:cube", "opencl"])
def test_compiled_partitions_need_neither_their_constants_nor_each_other(device):
    require_device(device)

    def compile_layer():
        graph, w, bias = _core.Graph(21), X.T.copy(), X[0].copy()
        graph.add_tensor("x", "float32", [4, 6])
        graph.add_constant("w", w)
        graph.add_constant("bias", bias[4:0:-1])
        graph.add_op("MatMul", ["x", "w"], ["product"])
        graph.add_op("Add", ["product", "bias"], ["y"])
        compiled = graph.get_partitions(_core.Device(device))[0].compile()
        w[...], bias[...] = 0, 0
        return compiled

    layers = [compile_layer(), compile_layer()]
    while layers:
        y = np.zeros((4, 4), np.float32)
        layers.pop(0)([X], [y])
        assert np.array_equal(y, X @ X.T + X[0, 4:0:-1])


@pytest.mark.parametrize("device", ["cpu", "sim:cube"])
def test_a_partition_writes_the_callers_arrays(device):
    graph = _core.Graph(21)
    graph.add_tensor("x", "float32", ["n", 6])
    w = torch.nn.Parameter(torch.from_numpy(X.T).bfloat16())
    graph.add_constant("w", w)
    w.data = torch.zeros_like(w)
    graph.add_constant("keep", np.array([True, False, True, True]))
    graph.add_op("Cast", ["w"], ["wide"], {"to": 1})
    graph.add_op("MatMul", ["x", "wide"], ["product"])
    graph.add_op("Constant", [], ["fill"], {"value": np.float32([7])})
    graph.add_op("Where", ["keep", "product", "fill"], ["y"])
    graph.add_op("Mystery", ["y"], ["z"])
    graph.mark_output("product")
    ours, theirs = graph.get_partitions(_core.Device(device, 2))
    assert (ours.supported, theirs.supported, theirs.reasons) == (True, False, ["operator Mystery"])
    compiled = ours.compile()
    del graph, ours, theirs
    gc.collect()
    assert [(info.name, info.shape) for info in compiled.outputs] == [("product", ["n", 4]), ("y", ["n", 4])]
    assert compiled.output_shapes([(3, 6)]) == [[3, 4], [3, 4]]
    x, y = torch.tensor(X), np.zeros((4, 4), np.float32).T
    product = x.view(-1)[4:20].view(4, 4)  # overwrites the input
    compiled([x], [product, y])
    assert np.array_equal(product, X @ X.T) and np.array_equal(y, np.where([1, 0, 1, 1], X @ X.T, 7))
    assert "expected 2 outputs, got 1" in refusal("argument", compiled, [x], [y])
    assert "must have the shape [4, 4]" in refusal("argument", compiled, [x], [y, y[1:]])
    assert "'y' is written, but the buffer is read-only" in refusal("argument", compiled, [x], [y, read_only(y)])
    assert "must not overlap" in refusal("argument", compiled, [x], [y, torch.zeros(4).expand(4, 4)])


@pytest.mark.parametrize("device", ["cpu", "sim:cube"])
@pytest.mark.parametrize(("operator", "expected"), [("Neg", -X), ("NonZero", np.array(X.nonzero()))])
def test_a_model_writes_all_the_callers_arrays(device, operator, expected):
    kind = "float" if operator == "Neg" else "int64"
    model = loaded(f"twice (float[m, n] x) => ({kind}[?, ?] y, {kind}[?, ?] y) {{ y = {operator}(x) }}", device)
    made = []

    def empty(dtype, shape, _):
        made.append(np.zeros(shape, dtype))
        return made[-1]

    model._model.run({"x": X}, {}, empty)
    first, second = made
    assert np.array_equal(first, expected) and np.array_equal(second, expected)
