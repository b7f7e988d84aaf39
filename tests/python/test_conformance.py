"""The onnx package's own node tests, as they ship: each passes, or is refused as unsupported."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT, UNSUPPORTED
from onnx import numpy_helper

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
# How many pass, at least, of every fourth case.
FLOORS = [377, 369, 371, 370]
# The suite's own. No case sets another.
RELATIVE, ABSOLUTE = 1e-3, 1e-7


def outcome(tegula, folder):
    """Gives "passed", "refused", or what went wrong."""
    graph = onnx.load(folder / "model.onnx").graph
    for data in folder.glob("test_data_set_*"):
        inputs = {value.name: data / f"input_{index}.pb" for index, value in enumerate(graph.input)}
        process, outputs = tegula.attempt(folder / "model.onnx", inputs)
        if process.returncode != 0:
            return "refused" if process.returncode == UNSUPPORTED else f"exit {process.returncode}: {process.stderr}"
        assert len(outputs) == len(graph.output)
        for index, output in enumerate(outputs):
            if fault := mismatch(output, numpy_helper.to_array(onnx.load_tensor(data / f"output_{index}.pb"))):
                return f"output {index}: {fault}"
    return "passed"


def mismatch(output, expected):
    if output.dtype.kind == "V":  # a .npy file cannot name bfloat16
        output, expected = output.view(expected.dtype).astype("float32"), expected.astype("float32")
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


@pytest.mark.parametrize("share", range(len(FLOORS)))
def test_node_cases(interp, share):
    outcomes = {folder.name: outcome(interp, folder) for folder in CASES[share :: len(FLOORS)]}
    assert {name: text for name, text in outcomes.items() if text not in ("passed", "refused")} == {}
    assert list(outcomes.values()).count("passed") >= FLOORS[share]


def test_the_list_of_operators_is_current():
    made = subprocess.run(
        [sys.executable, ROOT / "scripts/list_operators.py"], capture_output=True, text=True, check=True
    )
    assert made.stdout == (ROOT / "docs/operators.md").read_text()
