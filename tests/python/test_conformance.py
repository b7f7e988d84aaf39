"""The onnx package's own node cases, as they ship, on the interpreter and on the cpu. Each passes, or is listed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT, difference, onnx_runtime
from onnx import numpy_helper

import tegula

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
REFUSED = (ROOT / "tests/files/refused_node_cases.txt").read_text().split()
# Their stored outputs are not what ONNX Runtime and PyTorch give, and it is from those two that people's files come. So
# ONNX Runtime's outputs stand in. docs/reference/onnx.md has the rules.
DELIBERATE_DIFFERENCES = [
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
]
# Their stored outputs have rounding noise of 2e-7 where the transform is exactly 0. So NumPy's in f64 stands in.
INVERSE_TRANSFORMS = ["test_dft_inverse", "test_dft_inverse_opset19"]
# The suite's own. No case sets another.
RELATIVE, ABSOLUTE = 1e-3, 1e-7


def stored(data, role, count):
    return [numpy_helper.to_array(onnx.load_tensor(data / f"{role}_{index}.pb")) for index in range(count)]


def outcome(folder, device):
    """Gives "passed", "refused", or what went wrong."""
    try:
        model = tegula.load(folder / "model.onnx", device, threads=1)
        for data in folder.glob("test_data_set_*"):
            names = [info.name for info in model.inputs]
            inputs = dict(zip(names, stored(data, "input", len(names)), strict=True))
            outputs = list(model.run(inputs).values())
            expected = stored(data, "output", len(list(data.glob("output_*"))))
            if folder.name in DELIBERATE_DIFFERENCES:
                theirs = onnx_runtime(folder / "model.onnx", inputs)
                assert difference(theirs[0], expected[0]), f"{folder.name} now agrees with ONNX Runtime"
                expected = theirs
            if folder.name in INVERSE_TRANSFORMS:
                exact = np.fft.ifft(inputs["x"].astype(np.float64) @ [1, 1j], axis=1)
                expected = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
            for index, pair in enumerate(zip(outputs, expected, strict=True)):
                if fault := mismatch(*pair):
                    return f"output {index}: {fault}"
    except tegula.Error as error:
        return "refused" if error.kind == "unsupported" else f"{error.kind}: {error}"
    return "passed"


def mismatch(output, expected):
    if output.dtype == expected.dtype == "bfloat16":  # NumPy's comparisons do not know the type
        output, expected = output.astype("float32"), expected.astype("float32")
    try:
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(output, expected, rtol=RELATIVE, atol=ABSOLUTE, strict=True)
        else:
            np.testing.assert_array_equal(output, expected, strict=True)
    except AssertionError as error:
        return str(error)
    return None


def test_the_suite_is_whole():
    assert len(CASES) == 1765
    assert not any((folder / "data.json").exists() for folder in CASES)
    assert {*REFUSED, *DELIBERATE_DIFFERENCES, *INVERSE_TRANSFORMS} <= {folder.name for folder in CASES}


@pytest.mark.parametrize("device", ["interp", "cpu"])
def test_node_cases(device):
    outcomes = {folder.name: outcome(folder, device) for folder in CASES}
    surprises = {name: text for name, text in outcomes.items() if text != ("refused" if name in REFUSED else "passed")}
    assert not surprises, "\n".join(f"{name}: {text}" for name, text in surprises.items())


def test_the_list_of_operators_is_current():
    made = subprocess.run(
        [sys.executable, ROOT / "scripts/list_operators.py"], capture_output=True, text=True, check=True
    )
    assert made.stdout == (ROOT / "docs/reference/operators.md").read_text()
