"""The files that `tegula run` reads and writes, against NumPy's own reader and writer."""

import io
import pickle
import resource
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from command import call, refusal, save_identity, save_inputs, save_model
from harness import FLOATS, SIGNED, UNSIGNED

pytestmark = pytest.mark.usefixtures("own_folder")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SAFETENSORS = b'{"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}'
TWO_OUTPUTS = "two (float[n] x) => (float[1] small, float[n] large) { small = ReduceSum(x) large = Neg(x) }"


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def with_header(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + X.tobytes()


def assert_passes_through(arrays, files):
    for index, contents in enumerate(files):
        Path(f"{index}.npy").write_bytes(contents)
    model = save_identity({f"x{index}": array for index, array in enumerate(arrays)})
    call("run", model, "--device", "interp", "--input", *(f"x{index}={index}.npy" for index in range(len(arrays))))
    for index, array in enumerate(arrays):
        np.testing.assert_array_equal(np.load(f"output_{index}.npy"), array, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_kind_of_npy_is_read(version, byte_order, order):
    values = np.random.default_rng(0).integers(0, 100, (2, 3, 4))
    arrays = [values % 2 == 0, *(values.astype(dtype) for dtype in SIGNED + UNSIGNED + FLOATS)]
    arrays += [np.ones(shape, np.float32) for shape in [(), (1,), (5,), (0,), (2, 0, 3), (1,) * 7]]
    stored = [array.astype(array.dtype.newbyteorder(byte_order), order=order) for array in arrays]
    assert_passes_through(arrays, [npy_bytes(array, version) for array in stored])


def test_headers_of_other_writers_are_read():
    headers = [
        "{'shape': (2L, 3L), 'fortran_order': False, 'descr': '<f4'}\n",
        '{"descr":"=f4","shape":(2,3,),"fortran_order":False}',
    ]
    assert_passes_through([X, X], [with_header(header) for header in headers])


def test_any_byte_but_zero_is_true():
    stored = np.uint8([0, 1, 2, 255]).view(np.bool_)
    call("run", save_model("flip (bool[4] x) => (bool[4] y) { y = Not(x) }"), *save_inputs(x=stored))
    assert np.load("output_0.npy").view(np.uint8).tolist() == [1, 0, 0, 0]


def test_bfloat16_is_stored_as_numpy_stores_it():
    x = X.astype(ml_dtypes.bfloat16)
    call("run", save_identity({"x": x}), *save_inputs(x=x))
    np.testing.assert_array_equal(np.load("output_0.npy").view(ml_dtypes.bfloat16), x)


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        (np.float64([0.1, -0.0, 1e-60, np.nan, -np.inf]), np.float32),
        (np.asfortranarray(X / 3, ">f8"), np.float32),
        (np.float64(2.5), np.float32),
        (np.ones((2, 0)), np.float32),
        (np.float32([0.1, 65519]), np.float16),
        (np.int32([-(2**31), 2**31 - 1]), np.int64),
        (np.int64([-(2**31), 2**31 - 1]), np.int32),
        (np.uint64([2**63 - 1]), np.int64),
        (np.int64([2**24, -(2**40)]), np.float32),
        (np.float64([101, -0.0, -(2**63)]), np.int64),
        (np.int64([0, 1]), np.bool_),
        (np.bool_([False, True]), np.int64),
    ],
    ids=str,
)
def test_another_type_is_converted_with_a_notice(stored, dtype):
    expected = np.array(stored, dtype)
    notice = call("run", save_identity({"x": expected}), "--device", "interp", *save_inputs(x=stored)).stderr
    assert "x.npy: converted from" in notice
    result = np.load("output_0.npy")
    assert (result.dtype, result.shape, result.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize(
    ("stored", "dtype", "value"),
    [
        (np.int64, np.int32, 2**31),
        (np.int8, np.uint64, -1),
        (np.uint64, np.int64, 2**63),
        (np.int32, np.float32, 2**24 + 1),
        (np.int64, np.float64, 2**53 + 1),
        (np.int32, np.float16, 70000),
        (np.int64, np.bool_, 2),
        (np.float32, np.int64, 1.5),
        (np.float64, np.int64, 2.0**63),
        (np.float32, np.int32, np.nan),
        (np.float64, np.float32, 1e300),
    ],
)
def test_a_conversion_that_would_lose_a_value_is_refused(stored, dtype, value):
    message = refusal("run", save_identity({"x": np.zeros(2, dtype)}), *save_inputs(x=np.array([1, value], stored)))
    assert "x.npy, for the input 'x': cannot convert" in message
    assert type(value)(message.split("element 1, ")[1]) == pytest.approx(value, rel=0, abs=0, nan_ok=True)


def test_an_array_larger_than_the_memory_is_refused_unread():
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (2**40,))  # a sparse file
    message = refusal("run", save_identity({"x": X}), "--input", "x=x.npy")
    Path("x.npy").unlink()
    assert "x.npy needs" in message and "MB of memory" in message


def test_a_tensor_file_is_read():
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "x.pb")
    call("run", save_identity({"x": X}), "--input", "x=x.pb")
    np.testing.assert_array_equal(np.load("output_0.npy"), X)


def test_an_input_may_be_a_pipe():
    call(
        "run",
        save_identity({"x": X}),
        "--input",
        "x=/dev/stdin",
        input=npy_bytes(X).decode("latin1"),
        encoding="latin1",
    )
    np.testing.assert_array_equal(np.load("output_0.npy"), X)


def test_names_and_paths_may_hold_anything():
    arrays = {name: X + index for index, name in enumerate(["a", "a=b", "../scope/in:0", "größe, {} %s"])}
    Path("my files").mkdir()
    assignments = []
    for index, (name, array) in enumerate(arrays.items()):
        np.save(f"my files/step={index}.npy", array)
        assignments.append(f"{name}=my files/step={index}.npy")
    model = save_identity(arrays, "my files/a model.onnx")
    printed = call("run", model, "--input", *assignments, "--output-dir", "new folder/below").stdout
    for index, (name, array) in enumerate(arrays.items()):
        assert name in printed
        np.testing.assert_array_equal(np.load(f"new folder/below/output_{index}.npy"), array)


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b"", "expected a NumPy .npy file"),
        (b"1,2,3\n4,5,6\n", "expected a NumPy .npy file"),
        (b"PK\x03\x04 as numpy.savez writes", ".npz"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 152\n", "Git LFS pointer"),
        (len(SAFETENSORS).to_bytes(8, "little") + SAFETENSORS + X.tobytes(), "safetensors"),
        (X.dumps(), "pickle"),
        (pickle.dumps(X, 5), "pickle"),
        (npy_bytes(np.ones((1,) * 9)), "9 axes; the limit is 8"),
        (b"\x93NUMPY\x04\x00", "version 1, 2 or 3, found 4"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "expected 4294967295 bytes of header, found 1"),
        (npy_bytes(X)[:9], "truncated"),
        (npy_bytes(X)[:-1], "expected 24 bytes of elements, found 23"),
        (npy_bytes(X) * 2, "expected one array"),
        (npy_bytes(X.astype(np.complex64)), "'<c8'"),
        (npy_bytes(X.astype(object)), "pickled Python objects"),
        (npy_bytes(np.zeros(2, [("a", "f4")])), "plain array"),
        (with_header("{'descr': '', 'fortran_order': False, 'shape': (2, 3)}"), "dtype ''"),
        (with_header("{'descr': '<f4', 'fortran_order': 0, 'shape': (2, 3)}"), "True or False"),
        (with_header("{'descr': '<f4', 'fortran_order': False}"), "'shape'"),
        (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-2, 3)}"), "(-2,3)"),
        (with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**62}, 4)}}"), "no array can have"),
        (with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**50},)}}"), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npy_is_named_with_its_fault(contents, expected):
    Path("bad.npy").write_bytes(contents)
    message = refusal("run", save_identity({"x": X}), "--input", "x=bad.npy", "--output-dir", "out")
    assert "bad.npy" in message and expected in message
    assert not Path("out").exists()


def test_a_write_that_fails_leaves_the_earlier_outputs_alone():
    arguments = ["run", save_model(TWO_OUTPUTS), "--device", "interp", "--output-dir", "out"]
    call(*arguments, *save_inputs(x=np.ones(3, np.float32)))
    before = {file: file.read_bytes() for file in Path("out").iterdir()}

    inputs = save_inputs(x=np.ones(5000, np.float32))
    message = refusal(*arguments, *inputs, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert "output_1.npy: File too large" in message
    assert {file: file.read_bytes() for file in Path("out").iterdir()} == before


def test_no_output_appears_unless_all_can():
    Path("out/output_1.npy").mkdir(parents=True)
    arguments = ["run", save_model(TWO_OUTPUTS), *save_inputs(x=np.ones(3, np.float32))]
    assert "output_1.npy: Is a directory" in refusal(*arguments, "--output-dir", "out")
    assert [file.name for file in Path("out").iterdir()] == ["output_1.npy"]
    assert "x.npy" in refusal(*arguments, "--output-dir", "x.npy")
