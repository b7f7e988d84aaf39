"""`tegula debug`, and the lines that generated code gives to gdb."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import SCALE, USAGE, Terminal, call, refusal, save_inputs, save_model
from harness import BINARIES, ROOT
from inspected import PROGRAM, line, place

pytestmark = pytest.mark.usefixtures("own_folder")
both_devices = pytest.mark.parametrize("device", ["interp", "sim:mlu270"])
END = "[The program exited with status 0]\n"
X = np.arange(30.0).reshape(3, 10)


def debug(program, *commands, device="interp", status=0):
    """What each command printed, and all the errors."""
    Path("script").write_text("\n".join(commands))
    words = [PROGRAM, program] if isinstance(program, str) else program
    process = call("debug", "--device", device, "-x", "script", "--", *words, status=status)
    replies = [part.partition("\n")[2] for part in process.stdout.split("(tegula) ")[1:]]
    assert len(replies) == len(commands)
    return [*replies, process.stderr]


def line_shown(reply):
    return int(re.search(r"^(\d+) ", reply, re.MULTILINE)[1])


def numbers(reply):
    value = re.sub(r"^.*?= (\w+\[[\d, ]*\] )?", "", reply.strip().splitlines()[-1])
    return [float(word) for word in re.findall(r"-?[\d.]+", value)]


@both_devices
def test_a_condition_picks_the_task_and_the_trips(device):
    commands = [f"break {place('add')} if task == 1 && i < 5", "run", "print part", "continue", "print acc", "print i"]
    _, stop, part, _, acc, i, listed, end, _ = debug("sums", *commands, "info break", "continue", device=device)
    assert stop.startswith("Breakpoint 1, sums at ") and "(task 1," in stop and line_shown(stop) == line("add")
    assert numbers(part) == list(X[1, :4])
    assert numbers(acc) == list(X[1, :4] ** 2)
    assert numbers(i) == [4]
    assert re.search(r"^1 +y +2 ", listed, re.MULTILINE)
    assert end == " ".join(f"{value:g}" for value in (X**2).sum(1) / 2) + " is the result\n" + END


@both_devices
def test_next_steps_over_a_helper_and_step_into_it(device):
    commands = ["next", "next", "next", "step", "step", "backtrace", "finish", "next", "next", "next"]
    _, _, _, *replies, _ = debug(
        "sums", f"break {place('first statement')}", "run", "delete 1", *commands, device=device
    )
    assert [line_shown(reply) for reply in replies[:3]] == [line("load") - 1, line("load"), line("add")]
    assert line_shown(replies[3]) == line("in the helper")
    assert re.findall(r"#\d+ +(\w+) at", replies[5]) == ["squared", "sums"]
    assert line_shown(replies[6]) == line("add")
    assert {line_shown(reply) for reply in replies[7:]} <= {line("load") - 1, line("load"), line("add")}
    assert all("task" not in reply or "(task 0," in reply for reply in replies)


@both_devices
def test_values_go_by_their_names(device):
    commands = ["print scaled", "print x[2][1:4]", "print acc[3] + 1", "x/3f &x[1]", "info locals", "info registers"]
    *_, scaled, row, element, memory, local, registers, listing, _ = debug(
        "sums", f"break {place('store')} if row == 2", "run", *commands, "list", device=device
    )
    assert numbers(scaled) == [(X[2] ** 2).sum() / 2]
    assert numbers(row) == list(X[2, 1:4])
    assert numbers(element) == [(X[2, 3::4] ** 2).sum() + 1]
    assert memory == "global:0x28: 10 11 12\n"
    assert set(re.findall(r"^(\w+) = ", local, re.MULTILINE)) == {"x", "y", "scale", "row", "acc", "total", "scaled"}
    assert re.search(r"^row +i64 +0x2 +2$", registers, re.MULTILINE) and "acc" not in registers
    assert "// after the loop" in listing


@both_devices
def test_the_copies_that_a_statement_makes_do_not_rename_the_variables_before_it(device):
    commands = [f"break {place('in the pipeline')} if j == 4", "run", "print j", "print slot", "info locals"]
    _, _, j, slot, local, _ = debug("pipelined", *commands, device=device)
    assert numbers(j) == [4] and numbers(slot)[-4:] == [4, 5, 6, 7]
    names = "x y slot spare arrived first second head corner slots[0] slots[1] j both[0] both[1]"
    assert sorted(re.findall(r"^(\S+) = ", local, re.MULTILINE)) == sorted(names.split())


def test_display_shows_a_value_at_every_stop():
    *_, first, second, _, third, _ = debug(
        "sums", f"break {place('add')}", "run", "display part", "continue", "continue", "undisplay 1", "continue"
    )
    assert numbers(first) == [4, 5, 6, 7]
    assert numbers(second) == [8, 9, 0, 0]
    assert "part =" not in third.splitlines()[-1] and "1: " not in third


@both_devices
def test_frames_of_a_recursion_have_their_own_values(device):
    commands = ["break factorial if n == 1", "run", "backtrace", "up 2", "print n", "down", "print n", "finish"]
    _, stop, trace, _, three, _, two, finished, _ = debug("recursive", *commands, device=device)
    assert line_shown(stop) == line("in the function")
    lines = [line("in the function"), *[line("recursion")] * 3, line("outer call")]
    assert [int(number) for number in re.findall(r":(\d+)$", trace, re.MULTILINE)] == lines
    assert numbers(three) == [3] and numbers(two) == [2]
    assert "Value returned" in finished and numbers(finished) == [2]


@both_devices
def test_cores_wait_at_a_barrier_for_the_one_that_stops(device):
    commands = [f"break {place('long loop')} if trip == 3999", "run", "info cores", "focus 1", "print t"]
    _, stop, cores, _, task, memory, end, _ = debug("gang", *commands, "x/3f cluster:0", "continue", device=device)
    assert "(task 3, cluster 0, core 3)" in stop
    rows = [" ".join(row.split()) for row in cores.splitlines()[1:5]]
    waiting = [f"{core} 0 {core} {core} {place('barrier')} at a barrier" for core in range(3)]
    assert rows == [*waiting, f"* 3 0 3 3 {place('long loop')} at a breakpoint"]
    assert numbers(task) == [1]
    assert memory == "cluster:0x0: 1 65 129\n"
    assert end.endswith(END)


def test_copies_in_flight_are_listed_until_their_wait():
    commands = [f"break {place('long loop')} if trip == 100", "run", "info cores", "info copies", "delete"]
    _, _, cores, copies, _, _, _, later, _ = debug(
        "gang", *commands, f"break {place('barrier')} if t == 3", "continue", "info copies", device="sim:mlu270"
    )
    assert cores.count("waiting for a copy") == 3
    assert re.findall(r"256 bytes from x \(global:(\w+)\) to slot \(core:0x0\)", copies) == ["0x0", "0x100", "0x200"]
    assert "bytes" not in later


@both_devices
def test_a_work_item_is_chosen_by_its_index(device):
    _, stop, value, _ = debug("items", f"break {line('in the item')} if i == 4", "run", "print value", device=device)
    assert "item 4" in stop and numbers(value) == [4]


@both_devices
def test_a_failed_check_stops_at_its_line(device):
    stop, first, end, _ = debug("checked", "run", "print first", "continue", device=device, status=1)
    assert "failed a check in task 2" in stop and line_shown(stop) == line("check")
    assert numbers(first) == [12]
    assert end == "[The program exited with status 1]\n"


def test_the_walk_through_is_what_the_debugger_says():
    manual = (ROOT / "docs/tutorials/lessons.md").read_text()
    transcript = "".join(re.findall(r"```\n(\(tegula\) .*?)```", manual, re.DOTALL))
    commands = re.findall(r"^\(tegula\) (.*)", transcript, re.MULTILINE)
    *replies, _ = debug([BINARIES / "14_debugging"], *commands)
    said = "".join(f"(tegula) {command}\n{reply}" for command, reply in zip(commands, replies, strict=True))
    assert re.sub(r"\S*examples/", "", said).split() == transcript.split()


def test_a_model_stops_in_its_kernels_and_keeps_its_result():
    inputs = save_inputs(x=np.ones((2, 3), np.float32), factor=np.arange(3, dtype=np.float32))
    stop, end, _ = debug([BINARIES / "tegula", "run", save_model(SCALE), *inputs], "start", "continue")
    assert "(task 0, cluster 0, core 0)" in stop and end.endswith(END)
    np.testing.assert_array_equal(np.load("output_0.npy"), [[0, 1, 2]] * 2)


def test_wrong_commands_say_why_and_the_session_goes_on():
    commands = ["print x", "frobnicate", "break sums", "run", "print nothing", "print x[7]", "x/4f core:64", "up"]
    *_, end, errors = debug("sums", *commands, "continue", status=1)
    assert end.endswith(END)
    assert len(errors.splitlines()) == 6
    assert all(words in errors for words in ["not being run", "frobnicate", '"nothing"', "core:0x40"])


def test_a_breakpoint_that_no_kernel_has_is_named():
    _, end, _ = debug("sums", "break summs", "run")
    assert "Breakpoint 1, at summs, lies in no kernel that ran" in end


def test_a_script_from_a_windows_editor_does_the_same():
    Path("plain").write_text("break sums\nrun\nprint scale\n")
    Path("saved").write_bytes(b"\xef\xbb\xbfbreak  sums \r\n\r\nrun\r\nprint scale")
    plain, saved = (call("debug", "-x", name, "--", PROGRAM, "sums").stdout for name in ("plain", "saved"))
    assert saved.split() == plain.split() and "$1 = 0.5" in plain
    Path("wide").write_text("run\n", encoding="utf-16")
    assert "UTF-16" in refusal("debug", "-x", "wide", "--", PROGRAM, "sums")


def test_wrong_usage():
    assert "not on cpu" in refusal("debug", "--device", "cpu", "--", PROGRAM, status=USAGE)
    assert "cannot read absent" in refusal("debug", "-x", "absent", "--", PROGRAM)
    assert "cannot run ./absent" in call("debug", "--", "./absent", input="run\n", status=1).stderr


def test_a_terminal_has_history_and_an_interrupt_stops_the_kernel():
    with Terminal("debug", "--", PROGRAM, "endless") as terminal:
        terminal.type("start\n", after="(tegula) ")
        terminal.type("print flag[0] + 41\n", after="(tegula) ")
        terminal.expect("$1 = 41")
        terminal.type("\x1b[A\n", after="(tegula) ")
        terminal.expect("$2 = 41")
        terminal.type("continue\n", after="(tegula) ")
        terminal.type("\x03", after="spinning")
        terminal.expect("Interrupted, endless")
        terminal.type("quit\n", after="(tegula) ")
        assert terminal.wait() == 0


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_gdb_stops_at_a_line_of_generated_code():
    commands = ["set breakpoint pending on", "break product", "run", f"break {place('mma')}", "backtrace 1", "continue"]
    script = [f"--eval-command={each}" for each in commands]
    process = subprocess.run(
        ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", *script, "--args", PROGRAM, "product"],
        env={**os.environ, "TEGULA_DEBUG_INFO": "1", "TEGULA_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    if "ptrace" in process.stderr:
        pytest.skip(process.stderr)
    assert re.search(rf"Breakpoint 2\S*, product\w* .*{place('mma')}\n.*// mma", process.stdout), process.stdout
