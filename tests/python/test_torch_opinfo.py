"""A sample of PyTorch's OpInfo database. docs/internals/development.md says how to run all of it."""

import re
import sys
from pathlib import Path

import pytest
from programs import output_of
from torch_harness import DEVICE

PROGRAM = Path(__file__).with_name("torch_opinfo.py")


@pytest.mark.skipif(DEVICE != "cpu", reason="it runs on the cpu")
def test_no_operator_of_the_sample_is_wrong_or_raises():
    modes = ["f32", "bf16", "int64", "backward", "dynamic"]
    printed = output_of(sys.executable, PROGRAM, "--one-in", "14", "--samples", "2", "--modes", *modes)
    right = dict(re.findall(r"^(\w+): \d+ operators: \d+ untraceable, (\d+) right,", printed, re.MULTILINE))
    assert list(right) == modes and all(int(count) >= 20 for count in right.values()), printed
