"""Starts the wheel's `tegula` command. It lies outside the package, so that it loads neither that nor NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "tegula", "bin", "tegula")
    os.execv(program, [program, *sys.argv[1:]])
