"""The subcommands: what they print, and how they refuse."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import SCALE, USAGE, Terminal, call, call_json, refusal, save_identity, save_inputs, save_model
from harness import BINARIES, UNSUPPORTED, require_device

pytestmark = pytest.mark.usefixtures("own_folder")

X = np.arange(12, dtype=np.float32).reshape(4, 3)
FACTOR = np.float32([1, -1, 2])
TOKENS = """
    tokens (int64[batch, length] ids, int64[batch, length] attention_mask) => (float[batch, length] y)
    <float[2] table = {3, 4}> {
        found = Gather(table, ids)
        weight = Cast<to = 1>(attention_mask)
        y = Mul(found, weight)
    }"""


@pytest.mark.parametrize(
    "name", ["run", "bench", "explain", "compile", "opt", "devices", "monitor", "profile", "report", "debug"]
)
def test_each_help_has_an_example_that_is_good_usage(own_folder, name):
    command, *example = call(name, "--help").stdout.partition("Example:")[2].split()
    assert (command, example[0]) == ("tegula", name)
    if "--live" not in example:
        assert subprocess.run([BINARIES / "tegula", *example], capture_output=True, check=False).returncode in (0, 1)


def test_version_and_help():
    assert re.fullmatch(r"tegula \d+\.\d+\.\d+\n", call("--version").stdout)
    assert all(name in call("--help").stdout for name in ["run", "bench", "explain", "opt", "devices"])
    assert "--output-dir" in call("run", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "subcommand"),
        ("walk", "walk"),
        ("run", "model"),
        ("run model.onnx --fast", "--fast"),
        ("run model.onnx --threads 0", "--threads"),
        ("run model.onnx --threads many", "--threads"),
        ("run model.onnx --input x.npy", "NAME=FILE"),
        ("run model.onnx --input x=", "NAME=FILE"),
        ("run model.onnx --input x=a.npy x=b.npy", "twice"),
        ("bench model.onnx --shape x=4,3", "1x128"),
        ("bench model.onnx --shape x=4x", "1x128"),
        ("explain model.onnx --shape x=-4x3", "1x128"),
        ("opt kernel.tile --pass polish", "polish"),
        ("opt kernel.tile --emit fortran", "fortran"),
    ],
)
def test_wrong_usage(arguments, expected):
    save_model(SCALE)
    assert expected in refusal(*arguments.split(), status=USAGE)


def test_run_summarises_and_writes_each_output():
    printed = call("run", save_model(SCALE), *save_inputs(x=X, factor=FACTOR)).stdout
    assert printed == "y: f32 [4, 3] in output_0.npy\n  min -10, max 22, mean 4\n  0, -1, 4, 3, -4, 10, ...\n"
    np.testing.assert_array_equal(np.load("output_0.npy"), X * FACTOR)


def test_outputs_are_numbered_in_the_order_of_the_graph():
    model = save_model("order (float[3] x) => (float[3] z, float[3] a) { a = Neg(x) z = Abs(x) }")
    call("run", model, *save_inputs(x=FACTOR))
    assert [np.load(f"output_{index}.npy").tolist() for index in range(2)] == [[1, 1, 2], [-1, 1, -2]]


def test_the_summary_is_exact_and_counts_nans():
    arrays = {"a": np.float32([np.nan, 1, 3]), "b": np.int64([2**63 - 1]), "c": np.float16([np.nan]), "d": X[:0]}
    printed = call("run", save_identity(arrays), *save_inputs(**arrays), "--verify").stdout
    assert all(part in printed for part in ["min 1, max 3, mean 2, 1 NaN", f"max {2**63 - 1}", "all NaN", "empty"])


def test_control_characters_in_a_name_do_not_reach_the_terminal():
    printed = call("explain", save_identity({"a\x1b[2Jb": X})).stdout
    assert r"a\x1b[2Jb" in printed and "\x1b" not in printed


def test_verify_passes_a_right_result():
    printed = call("run", save_model(SCALE), *save_inputs(x=X, factor=FACTOR), "--verify").stdout
    assert "Verified: within 0 of the unfused graph on interp" in printed


def test_verify_runs_a_large_reference_on_the_cpu():
    model = save_model("square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")
    for side, device in [(8, "interp"), (1024, "cpu")]:
        printed = call("run", model, *save_inputs(x=np.eye(side, dtype=np.float32)), "--verify").stdout
        assert f"of the unfused graph on {device}" in printed


def test_verify_fails_where_the_devices_differ():
    # The devices' sines differ in the last bit here and there, and the second sine magnifies that.
    model = save_model("""
        chaos (float[n] x) => (float[n] y) <float large = {1e9}> {
            sine = Sin(x)
            magnified = Mul(sine, large)
            y = Sin(magnified)
        }""")
    inputs = save_inputs(x=np.linspace(1, 100, 1000, dtype=np.float32))
    message = refusal("run", model, *inputs, "--device", "cpu", "--verify")
    assert "y: by " in message and "The first value that differs is 'y', made by Sin" in message
    assert not Path("output_0.npy").exists()


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"x": X}, ["factor"]),
        ({"x": X, "factor": FACTOR, "extra": X}, ["extra", "x, factor"]),
        ({"x": X.T, "factor": FACTOR}, ["x", "[rows, 3]", "[3, 4]"]),
        ({"x": X[0], "factor": FACTOR}, ["x", "[rows, 3]", "[3]"]),
        ({"x": X.astype(np.int64) + 2**24, "factor": FACTOR}, ["'x'", "f32", "i64"]),
    ],
    ids=["missing", "unknown", "extent", "rank", "type"],
)
def test_a_wrong_input_is_named_with_what_was_expected(arrays, expected):
    message = refusal("run", save_model(SCALE), *save_inputs(**arrays), "--output-dir", "out")
    assert all(part in message for part in expected), message
    assert message.count("\n") == 1
    assert not Path("out").exists()


@pytest.mark.parametrize("subcommand", ["run", "bench", "explain"])
def test_a_bad_model_file_is_named(subcommand):
    whole = Path(save_model(SCALE)).read_bytes()
    files = {"empty.onnx": b"", "cut.onnx": whole[: len(whole) // 2], "page.onnx": b"<html>Not found</html>"}
    for name, contents in files.items():
        Path(name).write_bytes(contents)
        message = refusal(subcommand, name)
        assert name in message and "ONNX" in message
    Path("folder").mkdir()
    assert "folder" in refusal(subcommand, "folder")
    assert "absent.onnx" in refusal(subcommand, "absent.onnx")


@pytest.mark.parametrize("file", ["absent.npy", "absent.pb", "model.onnx", ".."])
def test_a_bad_input_file_is_named(file):
    assert file in refusal("run", save_model(SCALE), "--input", f"x={file}")


@pytest.mark.parametrize("subcommand", ["run", "bench", "explain"])
def test_unsupported_operators_are_listed_together(subcommand):
    nodes = "y = ImageDecoder(x) z = TfIdfVectorizer(ids)"
    model = save_model(f"odd (uint8[n] x, int64[m] ids) => (uint8[h, w, 3] y, float[k] z) {{ {nodes} }}")
    message = refusal(subcommand, model, status=UNSUPPORTED)
    assert "ImageDecoder" in message and "TfIdfVectorizer" in message


def test_a_result_that_cannot_be_printed_is_a_failure():
    with open("/dev/full", "w") as full:
        process = subprocess.run([BINARIES / "tegula", "devices"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1 and "standard output" in process.stderr


def test_bench_reports_its_figures_and_a_warm_cache():
    arguments = ["bench", save_model(SCALE), "--shape", "x=5x3", "--threads", "3", "--device", "cpu"]
    cold, warm = (call_json(*arguments, environment={"TEGULA_CACHE_DIR": "cache"}) for _ in range(2))
    assert (cold["device"], cold["threads"], cold["shapes"]) == ("cpu", 3, {"x": [5, 3], "factor": [3]})
    assert 0 < cold["min_ms"] <= cold["median_ms"] <= cold["p99_ms"]
    assert cold["compile_ms"] > 0 and cold["peak_rss_mb"] > 1
    assert (cold["kernels_compiled"], cold["kernels_loaded"]) == (1, 0)
    assert (warm["kernels_compiled"], warm["kernels_loaded"]) == (0, 1)


def test_simulated_times_are_labelled_as_modelled():
    arguments = [save_model(SCALE), *save_inputs(x=np.ones((5, 3), np.float32), factor=np.ones(3, np.float32))]
    assert call_json("bench", *arguments, "--device", "interp")["modelled"] is False
    assert "odelled" not in call("run", *arguments, "--device", "interp").stdout
    arguments += ["--device", "sim:mlu270"]
    figures = call_json("bench", *arguments)
    assert (figures["modelled"], figures["runs"]) == (True, 1)
    assert 0 < figures["min_ms"] == figures["median_ms"] == figures["p99_ms"]
    assert f"{figures['median_ms']:.6g} ms, modelled" in call("bench", *arguments).stdout
    assert f"Modelled time: {figures['median_ms']:.6g} ms on sim:mlu270" in call("run", *arguments).stdout


def test_bench_makes_up_valid_inputs_of_matching_extents():
    model = save_model(TOKENS)
    assert call_json("bench", model, "--shape", "ids=2x9")["shapes"] == {"ids": [2, 9], "attention_mask": [2, 9]}
    assert call_json("bench", model, *save_inputs(attention_mask=np.ones((3, 4), np.int64)))["shapes"]["ids"] == [3, 4]
    process = call("bench", model)
    assert "ids: i64 [1, 1]" in process.stdout and "median" in process.stdout
    assert "Taking 1 for the extent 'length'" in process.stderr


def test_bench_refuses_shapes_that_cannot_be():
    model = save_model(SCALE)
    assert "[rows, 3]" in refusal("bench", model, "--shape", "x=5x4")
    assert "too large" in refusal("bench", model, "--shape", f"x={2**62}x3")
    assert "its file holds f32 [4, 3]" in refusal("bench", model, "--shape", "x=5x3", *save_inputs(x=X))


def test_explain_lists_tensors_and_kernels():
    model = save_model(TOKENS)
    explanation = call_json("explain", model, "--shape", "ids=2x9", "attention_mask=2x9")
    assert explanation["inputs"][0] == {"name": "ids", "dtype": "i64", "shape": ["batch", "length"]}
    assert explanation["outputs"] == [{"name": "y", "dtype": "f32", "shape": ["batch", "length"]}]
    assert sum(len(kernel["nodes"]) for kernel in explanation["kernels"]) == 3
    printed = call("explain", model, "--shape", "ids=2x9", "attention_mask=2x9").stdout
    assert "ids: i64 [batch, length]" in printed
    assert all(kernel["schedule"] in printed for kernel in explanation["kernels"])


def decoder(ending):
    """Its head size is open, but must be 64. Its mask must be as long as the cache and the new tokens together."""
    caches = "".join(f", float[batch, past, head_size] past{layer}" for layer in range(40))
    layers = "".join(f"keys{layer} = Concat<axis = 1>(past{layer}, x)\n" for layer in range(40))
    return f"""
        decoder (float[batch, length, 64] x, float[batch, total, 1] mask {caches}) => (y) {{
            {layers}
            keys = Sum({", ".join(f"keys{layer}" for layer in range(40))})
            masked = Mul(keys, mask)
            y = {ending}(masked)
        }}"""


@pytest.mark.parametrize("ending", ["Relu", "NonZero"])
def test_explain_guesses_extents_that_suit_the_model(ending):
    model = save_model(decoder(ending))
    shapes = ["x=1x128x64", "mask=1x256x1", *(f"past{layer}=1x128x64" for layer in range(40))]
    assert call_json("explain", model)["kernels"] == call_json("explain", model, "--shape", *shapes)["kernels"]


def test_shapes_that_do_not_suit_are_refused_in_a_short_message():
    message = refusal("explain", save_model(decoder("Relu")), "--shape", "past0=1x5x32")
    assert "'past0' is [batch, past, head_size] = [1, 5, 32]" in message and "past1" not in message


def test_the_default_thread_count_follows_openmp():
    def threads(**environment):
        return call_json("bench", save_model(SCALE), "--device", "cpu", environment=environment)["threads"]

    assert threads(OMP_NUM_THREADS="1", TEGULA_THREADS="") == 1
    assert threads(OMP_NUM_THREADS="1", TEGULA_THREADS="3") == 3


@pytest.mark.parametrize(("variable", "device"), [("TEGULA_DUMP_IR", "cpu"), ("TEGULA_DUMP_SOURCE", "opencl")])
def test_a_switch_is_0_or_1(variable, device):
    require_device(device)
    words = ["run", save_model(SCALE), *save_inputs(x=X, factor=FACTOR), "--device", device]
    on, off, empty = (call(*words, environment={variable: value, "TEGULA_CACHE_DIR": ""}) for value in ["1", "0", ""])
    assert on.stderr and off.stderr == empty.stderr == ""
    assert f'{variable} must be 0 or 1, got "no"' in refusal(
        *words, environment={variable: "no", "TEGULA_CACHE_DIR": ""}
    )


LAYER = """
    layer (float[64, 48] x, float[48, 32] w) => (float[64, 32] y) {
        product = MatMul(x, w)
        y = Relu(product)
    }"""


def test_fusion_can_be_turned_off():
    model = save_model(LAYER)
    assert len(call_json("explain", model)["kernels"]) == 1
    assert len(call_json("explain", model, "--no-fuse", "--no-winograd")["kernels"]) == 2
    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(64, 48), (48, 32)])
    call("run", model, *save_inputs(x=x, w=w), "--no-fuse")
    np.testing.assert_allclose(np.load("output_0.npy"), np.maximum(x @ w, 0), atol=1e-4)


def test_explain_gives_predicted_times_and_trials():
    model = save_model(LAYER)
    (kernel,) = call_json("explain", model, "--device", "cpu")["kernels"]
    assert kernel["predicted_ms"] > 0 and kernel["trials"] == []
    assert f"predicted {kernel['predicted_ms']:.3g} ms" in call("explain", model, "--device", "cpu").stdout
    (kernel,) = call_json("explain", model, "--device", "cpu", "--tune")["kernels"]
    assert kernel["trials"] and all(trial["predicted_ms"] > 0 < trial["measured_ms"] for trial in kernel["trials"])
    assert "measured" in call("explain", model, "--device", "cpu", "--tune").stdout


def test_devices_are_listed():
    available = {device["name"] for device in call_json("devices") if device["available"]}
    assert available >= {"cpu", "interp"}
    assert available <= {line.split()[0] for line in call("devices").stdout.splitlines()}
    assert [device["name"] for device in call_json("--device", "interp", "devices")] == ["interp"]


def test_a_device_file_is_listed_when_it_is_named():
    name = f"sim:{Path(__file__).parents[1] / 'files' / 'version_1.toml'}"
    description = "simulated, 2 x 2 cores: two clusters of two cores"
    assert call_json("devices", "--device", name) == [{"name": name, "available": True, "description": description}]
    assert "No such file" in refusal("devices", "--device", "sim:absent.toml")


def test_hidden_devices_are_refused_but_the_interpreter_still_folds_and_verifies():
    only_cube = {"TEGULA_VISIBLE_DEVICES": "sim:cube"}
    assert [device["name"] for device in call_json("devices", environment=only_cube)] == ["sim:cube"]
    assert "TEGULA_VISIBLE_DEVICES" in refusal("devices", "--device", "cpu", environment=only_cube)
    model = save_model("""
        folded (float[n, 3] x) => (float[n, 3] y) <float[3] squares = {1, 4, 9}> {
            roots = Sqrt(squares)
            y = Mul(x, roots)
        }""")
    printed = call("run", model, *save_inputs(x=X), "--verify", environment=only_cube).stdout
    assert "on sim:cube" in printed and "Verified" in printed


def test_an_unknown_device_is_not_replaced():
    model = save_model(SCALE)
    assert "abacus" in refusal("--device", "abacus", "explain", model)
    assert "abacus" in refusal("explain", model, environment={"TEGULA_DEVICE": "abacus"})
    call("explain", model, "--device", "interp", environment={"TEGULA_DEVICE": "abacus"})


def test_a_long_compilation_shows_progress_only_on_a_terminal():
    """The process is stopped for a while, so that its work is slow on any machine."""
    ops = ["Sin", "Cos", "Tanh", "Erf", "Exp", "Sigmoid", "Abs", "Neg", "Relu", "Softmax"]
    steps = " ".join(f"t{index + 1} = {op}(t{index})" for index, op in enumerate(ops))
    model = save_model(f"deep (float[5, 7] t0) => (float[5, 7] t{len(ops)}) {{ {steps} }}")
    arguments = ["run", model, "--no-fuse", "--threads", "1", *save_inputs(t0=np.ones((5, 7), np.float32))]
    with Terminal(*arguments, environment={"TEGULA_CACHE_DIR": ""}) as terminal:
        shown = terminal.read_slowly(until="compiling")
    assert re.search(r"\r\x1b\[Ktegula: compiling kernels: (\d+) of \1\r\x1b\[Kt10: f32", shown)
    assert call(*arguments).stderr == ""
