"""Runs other programs for the tests of the package and of installs."""

import subprocess
import sys

import onnx
from harness import BINARIES

BUILD = BINARIES.parent


def output_of(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def python(script, *arguments):
    """In a process of its own, which must also end cleanly."""
    return output_of(sys.executable, "-c", script, *map(str, arguments))


def model_bytes(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21, "test" : 1]>' + text).SerializeToString()
