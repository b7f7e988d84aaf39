"""The onnx package's own node tests: each of a supported operator passes, or is refused as unsupported."""

from pathlib import Path

import onnx
from harness import UNSUPPORTED, difference, operator_names
from onnx import numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
OPERATORS = set(operator_names())
TOLERANCE = 1e-3  # the suite's own


def cases():
    """The models whose operators are all supported, with their folders."""
    for folder in sorted(CASES.iterdir()):
        model = onnx.load(folder / "model.onnx")
        if all(node.op_type in OPERATORS for node in model.graph.node):
            yield folder, model


def outcome(interp, folder, model):
    """Gives "passed", "refused", or what went wrong."""
    inputs = {value.name: folder / f"test_data_set_0/input_{index}.pb" for index, value in enumerate(model.graph.input)}
    process, outputs = interp.attempt(folder / "model.onnx", inputs)
    if process.returncode == UNSUPPORTED and "computed from data" in process.stderr:
        # The suite feeds axes and shapes at run time. Real models have them as constants, so try that.
        for name in list(inputs)[model.graph.node[0].op_type not in ("ConstantOfShape", "If", "Range") :]:
            model.graph.initializer.append(onnx.load_tensor(inputs.pop(name)))
            model.graph.initializer[-1].name = name
        process, outputs = interp.attempt(model, inputs)
    if process.returncode != 0:
        return "refused" if process.returncode == UNSUPPORTED else process.stderr
    assert len(outputs) == len(model.graph.output)
    for index, output in enumerate(outputs):
        expected = numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/output_{index}.pb"))
        if output.dtype.kind == "V":  # a .npy file cannot name bfloat16
            output, expected = output.view(expected.dtype).astype("float32"), expected.astype("float32")
        if fault := difference(output, expected, TOLERANCE):
            return fault
    return "passed"


def test_node_cases(interp):
    outcomes = {folder.name: outcome(interp, folder, model) for folder, model in cases()}
    assert {name: text for name, text in outcomes.items() if text not in ("passed", "refused")} == {}
    assert list(outcomes.values()).count("passed") == 983
