"""tests/drivers/inspected.cpp, which the debugger's and the profiler's tests run."""

from harness import BINARIES, ROOT

PROGRAM = BINARIES / "inspected"
SOURCE = ROOT / "tests/drivers/inspected.cpp"


def line(comment):
    (number,) = [at for at, text in enumerate(SOURCE.read_text().splitlines(), 1) if text.endswith(f"// {comment}")]
    return number


def place(comment):
    return f"inspected.cpp:{line(comment)}"
