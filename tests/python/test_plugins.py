"""Custom operators from tests/plugins in ONNX files, and the faults in them that --verify must find."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from command import call, call_json, refusal, save_inputs
from harness import BINARIES

pytestmark = pytest.mark.usefixtures("own_folder")

LIBRARIES = BINARIES.parent / "lib"
PLUGIN = ("--plugin", LIBRARIES / "liboperators_plugin.so")
X = np.linspace(0.5, 4, 40, dtype=np.float32)
POWER = "power (float[n] x) => (float[n] y) { y = test.Power<exponent = 2.5>(x) }"


def save(text):
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21, "test" : 1]>' + text), "model.onnx")
    return "model.onnx"


@pytest.mark.parametrize("device", ["interp", "cpu", "sim:cube"])
def test_attributes_reach_the_operators(device):
    model = save("""
        chain (float[n] x) => (float[?] y, float[?] sums) {
            cubes = test.Power<exponent = 3.0>(x)
            same = test.Power(x)
            total = Add(cubes, same)
            differences, sums = test.Lagged<lag = 3>(total)
            y = Neg(differences)
        }""")
    call("run", *PLUGIN, model, *save_inputs(x=X), "--device", device, "--verify")
    total = X.astype(np.float64) ** 3 + X
    np.testing.assert_allclose(np.load("output_0.npy"), total[:-3] - total[3:], rtol=1e-4)
    np.testing.assert_allclose(np.load("output_1.npy"), total[:-3] + total[3:], rtol=1e-5)


def test_a_shape_rule_gives_a_formula():
    model = save("lagged (float[n] x) => (float[?] y) { y, sums = test.Lagged<lag = 3>(x) }")
    assert call_json("explain", model, *PLUGIN)["outputs"][0]["shape"] == ["n - 3"]
    assert "Lagged 'y' needs no negative extent" in refusal("run", model, *PLUGIN, *save_inputs(x=X[:2]))


def test_a_convolution_a_custom_power_and_a_relu_are_one_kernel():
    model = save("""
        block (float[1, 2, 4, 5] x) => (float[1, 1, 4, 5] y) <float[1, 2, 1, 1] w = {2, 3}> {
            mixed = Conv(x, w)
            raised = test.Power<exponent = 1.5>(mixed)
            y = Relu(raised)
        }""")
    kernels = call_json("explain", model, *PLUGIN)["kernels"]
    assert [kernel["nodes"] for kernel in kernels] == [["Conv 'mixed'", "test.Power 'raised'", "Relu 'y'"]]
    x = X.reshape(1, 2, 4, 5)
    call("run", model, *PLUGIN, *save_inputs(x=x))
    np.testing.assert_allclose(np.load("output_0.npy"), (2 * x[:, :1] + 3 * x[:, 1:]) ** 1.5, rtol=1e-5)
    assert call_json("bench", model, *PLUGIN)["runs"] >= 10


@pytest.mark.parametrize(
    ("node", "status", "message"),
    [
        ("y = test.Power<base = 2.0>(x)", 3, "attribute 'base' of test.Power"),
        ("y = test.Power<exponent = 2>(x)", 1, "test.Power 'y': the attribute 'exponent' must be a float"),
        ("y = test.Power(x, x)", 1, "it has 2 inputs, but takes at most 1"),
        ("y, z = test.Power(x)", 3, "output 1 of test.Power"),
        ("y, z = test.Lagged(x)", 3, "Lagged of a rank other than 1"),
        ("y = test.Other(x)", 3, "operator test.Other"),
    ],
)
def test_a_node_that_does_not_suit_its_operator(node, status, message):
    model = save(f"misfit (float[2, 3] x) => (float[2, 3] y) {{ {node} }}")
    assert message in refusal("explain", model, *PLUGIN, status=status)


def test_a_plugin_that_cannot_be_used():
    model = save(POWER)
    Path("text.so").write_text("not a library")
    for path, message in [
        ("absent.so", "cannot load the plugin absent.so"),
        ("text.so", "cannot load the plugin text.so"),
        (LIBRARIES / "libtegula.so", "is not a Tegula plugin"),
        (LIBRARIES / "libfuture_plugin.so", "is of version 1000, but this Tegula takes version 1"),
    ]:
        assert message in refusal("explain", model, "--plugin", path)
    assert "'test.Power' is given twice" in refusal("explain", model, *PLUGIN, *PLUGIN)
    assert "operator test.Power" in refusal("explain", model, status=3)


def faulty_model(operator):
    """`unused` is wrong too, and comes first, but no output depends on it."""
    return save(f"""
        faulty (float[n] x) => (float[n] right, float[n] y) {{
            unused = test.Broken(x)
            right = Exp(x)
            root = Sqrt(right)
            culprit = test.{operator}(root)
            product = Mul(culprit, x)
            y = Add(product, right)
        }}""")


def test_verify_names_the_first_value_that_differs():
    message = refusal("run", faulty_model("Broken"), *PLUGIN, *save_inputs(x=X), "--device", "cpu", "--verify")
    assert "y: by " in message and "right: by " not in message
    assert "The first value that differs is 'culprit', made by test.Broken 'culprit'" in message
    assert not Path("output_0.npy").exists()


def test_verify_finds_a_fault_that_storing_every_value_hides():
    message = refusal("run", faulty_model("Shy"), *PLUGIN, *save_inputs(x=X), "--device", "cpu", "--verify")
    assert "No value differs if all are stored" in message and "the first that differs is 'culprit'" in message


def test_the_reference_runs_where_it_is_told_to():
    arguments = ("run", faulty_model("Broken"), *PLUGIN, *save_inputs(x=X), "--device", "cpu", "--verify")
    assert "of the unfused graph on cpu" in call(*arguments, "--verify-on", "cpu").stdout
    assert "abacus" in refusal(*arguments, "--verify-on", "abacus")
