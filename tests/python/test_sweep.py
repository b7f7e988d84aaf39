"""The benchmark's sweep of operators: that it leaves none out, and that its small rows give ONNX Runtime's results."""

import re
import sys

import pytest
from harness import ROOT

sys.path.append(str(ROOT / "bench"))
import sweep_cases
import time_sweep

SMALL = [name for name in sweep_cases.CASES if name.endswith("small")]


def test_every_operator_has_a_row():
    table = (ROOT / "src/frontends/onnx/operators.def").read_text()
    supported = {
        ("com.microsoft." if domain else "") + name
        for domain, name in re.findall(r"^TEGULA_(MICROSOFT_)?OPERATOR\((\w+)", table, re.MULTILINE)
    }
    nodes = [node for name in SMALL for node in sweep_cases.CASES[name]()[0].graph.node]
    assert len(supported) > 200
    assert supported == {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes}


@pytest.mark.parametrize("part", range(2))
def test_small_rows_agree_with_onnx_runtime(tmp_path, part):
    faults = []
    for name in SMALL[part::2]:
        model, inputs = sweep_cases.CASES[name]()
        arguments = model.SerializeToString(), inputs, 2, tmp_path / "results.npz"
        time_sweep.open_onnxruntime(*arguments)
        try:
            time_sweep.open_tegula(*arguments)
        except ArithmeticError:
            faults.append(name)
    assert not faults
