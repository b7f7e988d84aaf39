"""What only whole processes show: the end of a program, and a kernel cache that several share."""

import os
import subprocess

from harness import BINARIES

COLD, WARM = "compiled 8, loaded 0", "compiled 0, loaded 8"


def start(cache):
    environment = os.environ | {"TEGULA_CACHE_DIR": str(cache)}
    pipe = subprocess.PIPE
    return subprocess.Popen([BINARIES / "leave_work"], env=environment, stdout=pipe, stderr=pipe, text=True)


def finish(process, warnings=0):
    """Checks that the work left in the static queue was done, and gives the line of counts."""
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    total, counts = sorted(output.splitlines())
    assert total == f"[task 0] total {50_000 * sum(range(9))}"
    assert len(errors.splitlines()) == errors.count("another user owns it or can write to it") == warnings
    return counts


def test_processes_fill_one_cache_together(tmp_path):
    for process in [start(tmp_path) for _ in range(4)]:
        finish(process)
    assert len(list(tmp_path.iterdir())) == 8
    assert finish(start(tmp_path)) == WARM


def test_damaged_entries_are_compiled_again(tmp_path):
    assert finish(start(tmp_path)) == COLD
    truncated, altered, *_ = tmp_path.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:-1])
    altered.write_bytes(altered.read_bytes()[:-64] + b"\xcc" * 64)
    assert finish(start(tmp_path)) == "compiled 2, loaded 6"
    assert finish(start(tmp_path)) == WARM


def test_a_folder_that_others_can_write_gets_one_warning(tmp_path):
    finish(start(tmp_path))
    tmp_path.chmod(0o777)
    assert finish(start(tmp_path), warnings=1) == COLD
