"""Helpers for tests of the command itself: its arguments, files and messages."""

import fcntl
import json
import os
import select
import signal
import subprocess
import termios
import time

import numpy as np
import onnx
from harness import BINARIES, type_code

USAGE = 2
SCALE = "scale (float[rows, 3] x, float[3] factor) => (float[rows, 3] y) { y = Mul(x, factor) }"


def call(*arguments, status=0, environment=None, **options):
    process = subprocess.run(
        [BINARIES / "tegula", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, **(environment or {})},
        **options,
    )
    assert process.returncode == status, process.stderr
    return process


def call_json(*arguments, **options):
    return json.loads(call(*arguments, "--json", **options).stdout)


def refusal(*arguments, status=1, **options):
    """The message of a call that must fail, and print no result."""
    process = call(*arguments, status=status, **options)
    assert process.stdout == ""
    return process.stderr


class Terminal:
    """The command on a terminal of its own."""

    def __init__(self, *arguments, environment=None):
        self.keyboard, own = os.openpty()
        self.process = subprocess.Popen(
            [BINARIES / "tegula", *map(str, arguments)],
            stdin=own,
            stdout=own,
            stderr=own,
            env={**os.environ, "TERM": "xterm", **(environment or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(own)
        self.unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.keyboard)

    def read(self, seconds):
        """Gives whether the terminal is still open."""
        try:
            if select.select([self.keyboard], [], [], seconds)[0]:
                self.unread += os.read(self.keyboard, 1 << 16).decode(errors="replace")
        except OSError:
            return False
        return True

    def expect(self, text):
        deadline = time.monotonic() + 120
        while text not in self.unread:
            assert self.read(1) and time.monotonic() < deadline, f"no {text!r} in {self.unread!r}"
        self.unread = self.unread.partition(text)[2]

    def type(self, keys, after):
        self.expect(after)
        os.write(self.keyboard, keys.encode())

    def read_slowly(self, until):
        """All that it shows. It is held up again and again, until it has shown that text."""
        while self.read(0.01):
            if until not in self.unread:
                self.process.send_signal(signal.SIGSTOP)
                time.sleep(0.2)
                self.process.send_signal(signal.SIGCONT)
        return self.unread

    def wait(self):
        return self.process.wait(120)


def save_model(text, path="model.onnx"):
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text), path)
    return path


def save_identity(arrays, path="model.onnx"):
    """A model that returns its inputs, which have these arrays' names, types and shapes."""

    def describe(name, array):
        return onnx.helper.make_tensor_value_info(name, type_code(array.dtype), array.shape)

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Identity", [name], [f"{name}.copy"]) for name in arrays],
        "identity",
        [describe(name, array) for name, array in arrays.items()],
        [describe(f"{name}.copy", array) for name, array in arrays.items()],
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def save_inputs(**arrays):
    """Gives the options that pass these arrays."""
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return [word for name in arrays for word in ("--input", f"{name}={name}.npy")]
