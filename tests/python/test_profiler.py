"""`tegula profile` and `tegula report`. No test depends on a real time, only on order, counts and modelled times."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from html import unescape
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import USAGE, Terminal, call, refusal, save_inputs
from harness import BINARIES, ROOT, require_device
from inspected import PROGRAM, line

pytestmark = pytest.mark.usefixtures("own_folder")
M, K, N = 100, 250, 70
SIM = "sim:rcar-v3h"
HOSTILE = "</title></td><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">&amp;'"


def profile(*words, device="interp", status=0):
    call("profile", "--device", device, "-o", "trace.json", "--", *words, status=status)
    trace = json.loads(Path("trace.json").read_text())
    return trace["traceEvents"], trace["metadata"]["tegula"]


def spans(events, category):
    return [event for event in events if event.get("cat") == category]


def row(text, first_word):
    return next(words for words in map(str.split, text.splitlines()) if words[:1] == [first_word])


def assert_each_thread_nests(events):
    """Perfetto drops what does not."""
    threads = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            threads[event["pid"], event["tid"]].append((round(event["ts"] * 1e3), round(event["dur"] * 1e3)))
    for each in threads.values():
        ends = []
        for start, length in sorted(each, key=lambda span: (span[0], -span[1])):
            ends = [end for end in ends if end > start]
            assert start >= 0 and all(start + length <= end for end in ends)
            ends.append(start + length)


def dense_model(name="layer"):
    rng = np.random.default_rng(0)
    nodes = [
        onnx.helper.make_node("MatMul", ["x", "w"], ["product"], name=name),
        onnx.helper.make_node("Relu", ["product"], ["hidden"], name="activation"),
        onnx.helper.make_node("Softmax", ["hidden"], ["y"], name="shares", axis=0),
    ]
    x, y = (onnx.helper.make_tensor_value_info(*port) for port in [("x", 1, [48, 96]), ("y", 1, [48, 64])])
    weights = onnx.numpy_helper.from_array(rng.standard_normal((96, 64), np.float32), "w")
    graph = onnx.helper.make_graph(nodes, "dense", [x], [y], [weights])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10), "m.onnx")
    return [BINARIES / "tegula", "run", "m.onnx", *save_inputs(x=rng.standard_normal((48, 96), np.float32))]


@pytest.mark.parametrize("device", ["interp", "cpu", SIM, "opencl", "cuda"])
def test_every_launch_is_recorded_with_its_work(device):
    require_device(device)
    events, metadata = profile(PROGRAM, "product", device=device)
    assert_each_thread_nests(events)
    launches = spans(events, "kernel")
    assert [launch["name"] for launch in launches] == ["product"] * 5 and all(each["dur"] > 0 for each in launches)
    kernel = metadata["kernels"][launches[0]["args"]["kernel"]]
    assert kernel["operations"] == 2 * M * K * N
    assert kernel["bytes"] == 4 * (M * K + K * N + M * N)
    assert [event["name"] for event in spans(events, "call")].count("Queue::submit") == 5
    uploaded = sum(event["args"]["bytes"] for event in spans(events, "transfer") if event["name"] == "upload")
    assert uploaded == (0 if device in ("interp", "cpu") else 5 * 4 * (M * K + K * N))

    report = call("report", "trace.json").stdout
    assert row(report, "Queue::submit")[1] == "5"
    _, count, *_, rate, _, _, _, share, _ = row(report, "product")
    total = sum(launch["dur"] for launch in launches)
    assert count == "5" and float(rate) == pytest.approx(5 * 2 * M * K * N / total / 1e3, rel=0.01)
    limits = metadata["devices"][kernel["device"]]
    if device == "interp":
        assert share == "-" and "no roofline" in report
    else:
        least = max(
            kernel["operations"] / limits["operations_per_second"]["f32"], kernel["bytes"] / limits["bytes_per_second"]
        )
        assert float(share[:-1]) == pytest.approx(100 * 5 * least * 1e6 / total, abs=0.06)


@pytest.mark.parametrize("device", ["interp", SIM])
def test_transfers_have_their_size(device):
    events, _ = profile(PROGRAM, "transfers", device=device)
    kinds = ["copy", "fill"] if device == "interp" else ["copy", "download", "fill", "upload"]
    assert sorted((each["name"], each["args"]["bytes"]) for each in spans(events, "transfer")) == [
        (kind, 4000) for kind in kinds
    ]
    assert re.search(r"^  copy +\S+( modelled)? +1 +4.00 kB ", call("report", "trace.json").stdout, re.MULTILINE)


def test_a_simulated_launch_accounts_for_every_cycle():
    events, metadata = profile(PROGRAM, "product", device=SIM)
    (kernel,) = metadata["kernels"]
    cores, megahertz = 20, 533
    assert sum(kernel["cycles"].values()) == pytest.approx(
        sum(launch["dur"] for launch in spans(events, "kernel")) * megahertz * cores, rel=1e-4
    )
    lines = {each["line"]: each for each in kernel["lines"]}
    tasks, trips, lanes, start = 4 * 3, 8, 8, 2
    assert lines[line("mma")]["working"] == 5 * tasks * trips * (32**3 / lanes + start)
    assert lines[line("mma")]["text"].startswith("acc = tg::mma(")
    assert lines[line("operands")]["copying"] > 0 and lines[line("mma")]["copying"] == 0
    assert sum(each["stalled"] for each in lines.values()) == pytest.approx(kernel["cycles"]["waiting for a copy"])
    used = [event["args"]["bytes"] for event in events if event["ph"] == "C" and event["name"] == "core memory"]
    assert 5 * 4096 <= max(used) <= kernel["capacities"]["core"] and used[-1] == 0


def test_the_lanes_show_copies_under_compute_only_with_two_stages():
    events, _ = profile(BINARIES / "15_tuning")
    lanes = {each["args"]["name"]: each["tid"] for each in events if each["name"] == "thread_name"}
    copies, products = (
        [each for each in events if each["ph"] == "X" and each["tid"] == lanes[lane]]
        for lane in ("core 0 copy", "core 0 compute")
    )

    def overlap(*some):
        return max(min(each["ts"] + each["dur"] for each in some) - max(each["ts"] for each in some), 0)

    hidden = {
        launch["name"]: sum(overlap(launch, copy, product) for copy in copies for product in products) / launch["dur"]
        for launch in spans(events, "kernel")
    }
    assert hidden["larger"] < 0.001 and hidden["overlapped"] > 0.2


def test_profiling_changes_no_modelled_time():
    plain = subprocess.run([BINARIES / "10_convolution"], capture_output=True, text=True, check=True).stdout
    assert call("profile", "-o", "trace.json", "--", BINARIES / "10_convolution").stdout == plain
    assert_each_thread_nests(json.loads(Path("trace.json").read_text())["traceEvents"])


def test_a_model_names_its_nodes_and_the_timeline_nests_them():
    _, metadata = profile(*dense_model())
    assert [node for kernel in metadata["kernels"] for node in kernel["nodes"]] == [
        "MatMul 'layer'",
        "Relu 'activation'",
        "Softmax 'shares'",
    ]
    assert metadata["kernels"][0]["operations"] == pytest.approx(2 * 48 * 96 * 64, rel=0.02)
    assert "MatMul 'layer', Relu 'activation'" in call("report", "trace.json").stdout
    rows = re.findall(
        r"^ +([\d.]+) .{11} main {8}( *)(\S+)", call("report", "trace.json", "--timeline").stdout, re.MULTILINE
    )
    assert all(float(one[0]) <= float(other[0]) for one, other in pairwise(rows))
    calls = [(len(indent) // 2, name) for _, indent, name in rows]
    assert calls[:2] == [(0, "Model"), (1, "Device")]
    assert calls[calls.index((0, "Model::run")) + 1] == (1, "kernel")


def test_a_program_that_is_killed_leaves_its_record():
    events, metadata = profile(PROGRAM, "crash", status=1)
    assert "signal 9" in metadata["ending"]
    assert [(each["name"], "unfinished" in each["args"]) for each in spans(events, "kernel")] == [
        ("product", False),
        ("endless", True),
    ]
    assert "The kernel endless did not finish" in call("report", "trace.json").stdout


def test_an_interrupt_ends_the_program_and_not_the_record():
    with Terminal("profile", "--device", "interp", "-o", "trace.json", "--", PROGRAM, "endless") as terminal:
        terminal.type("\x03", after="spinning")
        terminal.expect("wrote trace.json")
        assert terminal.wait() == 1
    assert "signal 2" in call("report", "trace.json").stdout


def test_child_processes_are_recorded_too():
    script = "import subprocess, sys; [subprocess.run([sys.argv[1], name]) for name in ('sums', 'items')]"
    events, _ = profile(sys.executable, "-c", script, PROGRAM)
    first, second = spans(events, "kernel")
    assert (first["name"], second["name"]) == ("sums", "items") and first["pid"] != second["pid"]


def test_a_program_without_tegula_and_wrong_usage():
    profile("true")
    assert "no call to Tegula" in call("report", "trace.json", "--html", "page.html").stdout
    before = Path("trace.json").read_bytes()
    assert "cannot run ./absent" in refusal("profile", "-o", "trace.json", "--", "./absent")
    assert "the trace itself" in refusal("report", "trace.json", "--html", "./trace.json", status=USAGE)
    assert Path("trace.json").read_bytes() == before
    assert "directory" in refusal("profile", "-o", ".", "--", "touch", "ran") and not Path("ran").exists()
    assert sorted(path.name for path in Path().iterdir()) == ["page.html", "trace.json"]


VERSION_1 = ROOT / "tests/files/version_1_trace.json"


def test_a_trace_of_version_1_opens_however_it_was_saved():
    report = call("report", VERSION_1).stdout
    assert row(report, "sums")[1] == "1" and row(report, "upload")[3:6] == ["1", "120", "B"]
    assert "waiting for a copy" in report and "tg::load(x, {row, i}, {4})" in report
    trace = json.loads(VERSION_1.read_text())
    Path("saved.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(trace, indent=2, sort_keys=True).replace("\n", "\r\n").encode()
    )
    assert call("report", "saved.json").stdout == report


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: b"", "not JSON"),
        (lambda text: b'{"traceEvents": [{"ph": "X"}]}', "not a trace from"),
        (lambda text: b"[" * 100_000, "too deeply"),
        (lambda text: text.decode().encode("utf-16"), "UTF-16"),
        (lambda text: text.replace(b'"version":1', b'"version":2'), "version 2"),
        (lambda text: text.replace(b'"kernel":0', b'"kernel":7'), "damaged"),
        (lambda text: text.replace(b'"dur":', b'"dur":"soon","was":'), "damaged"),
    ],
)
def test_a_bad_trace_names_its_cause(change, cause):
    Path("bad.json").write_bytes(change(VERSION_1.read_bytes()))
    assert re.match(rf"tegula: bad.json: .*{cause}", refusal("report", "bad.json", "--html", "page.html"))
    assert not Path("page.html").exists()


PROBE = """<script>
const table = document.querySelector("table");
const names = () => [...table.tBodies[0].rows].map(row => row.cells[0].textContent);
const times = () => [...table.tBodies[0].rows].map(row => +row.cells[2].dataset.value);
const click = column => table.tHead.rows[0].cells[column].querySelector("button").click();
const texts = selector => [...document.querySelectorAll(selector)].map(each => each.textContent);
const seen = {title: document.title, cells: texts("td"), lanes: texts(".timeline .lane"), tips: texts("svg title"),
  foreign: document.querySelectorAll("img, link, iframe, [src], [href]").length, scripts: document.scripts.length,
  requests: performance.getEntriesByType("resource").length,
  points: document.querySelectorAll(".roofline circle").length,
  overflows: document.documentElement.scrollWidth > innerWidth};
click(2); seen.falling = times(); click(2); seen.rising = times(); click(0); seen.names = names();
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(tmp_path):
    profile(*dense_model(HOSTILE), device=SIM)
    call("report", "trace.json", "--html", "page.html")
    page = tmp_path / "page.html"
    page.write_text(page.read_text() + PROBE)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1280,900 --dump-dom"
    browser = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'browser'}", page.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["title"].startswith("Profile of") and (seen["foreign"], seen["requests"], seen["scripts"]) == (0, 0, 2)
    assert any(HOSTILE in cell for cell in seen["cells"]) and any(HOSTILE in tip for tip in seen["tips"])
    assert seen["points"] == len(seen["names"]) >= 2 and not seen["overflows"]
    assert seen["rising"] == sorted(seen["rising"]) == seen["falling"][::-1] != seen["falling"]
    assert seen["names"] == sorted(seen["names"])
    assert {"core 0", "core 0 compute", "core 0 copy", "core memory"} <= set(seen["lanes"])
