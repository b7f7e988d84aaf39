"""tegula.onnx_backend, under ONNX's own runner. test_conformance.py runs all the node cases."""

import unittest

import numpy as np
import onnx
import pytest
from onnx.backend.test.runner import Runner
from programs import model_bytes

import tegula
from tegula import onnx_backend

SAMPLE = """add_bcast and_bcast3v1d argmax_keepdims_example basic_conv_with_padding cast_FLOAT_to_FLOAT16 clip constant
    gemm_all_attributes if layer_normalization_2d_axis0 loop11 maxpool_2d_pads nonzero_example reshape_zero_dim
    range_int32_type_negative_delta softmax_axis_1 split_zero_size_splits_opset18 top_k expand_shape_model1
    sequence_model1 sign_model"""
SUBTRACT = onnx.load_from_string(model_bytes("f (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"))
A, B = np.float32([5, 7]), np.float32([1, 2])


def test_onnxs_runner_passes_a_sample():
    # It is onnx.backend.test.BackendTest.
    runner = Runner(onnx_backend, __name__).include(f"^test_({'|'.join(SAMPLE.split())})_cpu$")
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert [text for _, text in result.failures + result.errors] == []
    ran = set(dir(runner.tests)) - {test.id().rpartition(".")[2] for test, _ in result.skipped}
    assert [name for name in SAMPLE.split() if f"test_{name}_cpu" not in ran] == []


def test_inputs_and_outputs_go_by_name_or_in_order():
    prepared = onnx_backend.prepare(SUBTRACT, "CPU:0", threads=1)
    assert prepared.run([A, B])["y"].tolist() == prepared.run({"b": B, "a": A})[0].tolist() == [4, 5]
    assert onnx_backend.run_model(SUBTRACT, (B, A)).y.tolist() == [-4, -5]
    with pytest.raises(tegula.Error, match=r"expected the inputs \['a', 'b'\], got 1"):
        prepared.run(A)


def test_one_node():
    clip = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert onnx_backend.run_node(clip, [A, np.float32(6)])[0].tolist() == [5, 6]
    softmax = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=1)
    for opset, expected in ((11, 0.25), (13, 0.5)):
        assert (onnx_backend.run_node(softmax, np.zeros((1, 2, 2), "f"), opset_version=opset)[0] == expected).all()


def test_what_it_supports():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:99")
    odd = onnx.load_from_string(model_bytes("odd (float[2] x) => (float[2] y) { y = test.Odd(x) }"))
    assert onnx_backend.is_compatible(SUBTRACT) and not onnx_backend.is_compatible(odd)
