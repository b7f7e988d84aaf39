"""The script behind `make demo`."""

import os
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT


def run_demo(**environment):
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    return subprocess.check_output(command, text=True, env={**os.environ, **environment})


def test_offline_it_says_so_and_runs_a_generated_model(tmp_path):
    printed = run_demo(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert all(part in printed for part in ["offline", "generated model", "Latency", "of NumPy's"])


def test_sentences_of_one_meaning_are_the_closest():
    printed = run_demo()
    if "offline" in printed:
        pytest.skip("huggingface.co cannot be reached")
    rows = printed.split("Cosine similarities:\n")[1].splitlines()
    similarities = np.array([row.split()[: len(rows)] for row in rows], float)
    assert (np.diag(similarities) == 1).all()
    assert (similarities - 2 * np.eye(len(rows))).argmax(axis=1)[:4].tolist() == [1, 0, 3, 2]
