"""What merges into one loop nest, and that it still gives what ONNX Runtime does."""

import json
import re
import zlib

import numpy as np
import pytest
from harness import Net, Tegula, onnx_runtime, relative_error, require_device
from test_models import linear


def names(kernels):
    return [kernel["name"] for kernel in kernels]


def stages(kernel):
    return [stage.split("_")[0] for stage in kernel["name"].split("+")]


def test_an_mlp_with_its_norm_is_one_kernel(cpu):
    net = Net()
    x = net.data((4096, 64))
    y = net.op("Add", x, linear(net, net.op("Gelu", linear(net, x, 64, 256)), 256, 64))
    net.case("LayerNormalization", y, net.random((64,)))
    cpu.check(net)
    (kernel,) = cpu.explain(net, "--threads", "2")
    assert stages(kernel) == ["matmul", "matmul", "sum"]
    assert kernel["predicted_ms"] > 0
    assert len(cpu.explain(net, "--no-fuse")) > 10


def test_one_row_through_large_weights_is_split_by_columns_and_says_why(cpu):
    net = Net()
    net.expose(linear(net, net.op("Relu", linear(net, net.data((1, 1024)), 1024, 1024)), 1024, 1024))
    first, _ = cpu.explain(net, "--threads", "2")
    assert "apart they are predicted to be faster" in first["declined"][0]


@pytest.mark.parametrize("rows", [1, 40])
def test_sibling_products_share_a_kernel(cpu, rows):
    net = Net()
    x = net.data((rows, 512))
    for width in 512, 128, 256:
        net.case("Tanh", linear(net, x, 512, width))
        net.case("Neg", net.data((3,)))
    cpu.check(net)
    assert ["matmul"] * 3 in [stages(kernel) for kernel in cpu.explain(net, "--threads", "2")]


@pytest.mark.parametrize("rows", [1, 2, 40])
@pytest.mark.parametrize("kept", [512, 100])
def test_a_gate_reads_its_siblings_result(cpu, rows, kept):
    net = Net()
    x = net.data((rows, 512))
    gate = net.op("Slice", net.op("Sigmoid", linear(net, x, 512, 512)), [512 - kept], [512], [1])
    net.case("Mul", gate, linear(net, x, 512, kept))
    cpu.check(net)


@pytest.mark.parametrize(("width", "group", "stride"), [(144, 144, 1), (96, 96, 2)])
def test_an_inverted_residual_is_one_kernel(cpu, width, group, stride):
    net = Net()
    x = net.op("Transpose", net.data((1, 112, 112, 16)), perm=[0, 3, 1, 2])
    y = net.op("Relu", net.convolution(x, 16, width, (1, 1)))
    y = net.op("Relu", net.convolution(y, width, width, (3, 3), group, pads=[1] * 4, strides=[stride] * 2))
    y = net.convolution(y, width, 16, (1, 1))
    net.case("Transpose", net.op("Add", x, y) if stride == 1 else y, perm=[0, 2, 3, 1])
    cpu.check(net)
    assert [stages(kernel) for kernel in cpu.explain(net, "--threads", "2")] == [["convolution"] * 3]


def repeated(net, heads, times):
    """As exporters spell grouped heads."""
    shape = net.op("Shape", heads)
    leading, matrix = net.op("Slice", shape, [0], [2]), net.op("Slice", shape, [2], [4])
    spread = net.op("Expand", net.op("Unsqueeze", heads, [2]), net.op("Concat", leading, [times], matrix, axis=0))
    return net.op("Reshape", spread, net.op("Concat", [0, 2 * times], matrix, axis=0))


def spelled_softmax(net, x):
    raised = net.op("Exp", net.op("Sub", x, net.op("ReduceMax", x, [-1])))
    return net.op("Div", raised, net.op("ReduceSum", raised, [-1]))


def attention_net(spelling, operands):
    net = Net(operands=operands)
    batch, queries, keys, size = 3, 250, 141, 16
    q = net.data((batch, 4, queries, size), fixed=[1, 3])
    k, v = (net.data((batch, 2 if spelling == "grouped" else 4, keys, size), fixed=[1, 3]) for _ in "kv")
    if spelling == "grouped":
        k, v = repeated(net, k, 2), repeated(net, v, 2)
    k = net.op("Mul", net.op("Transpose", k, perm=[0, 1, 3, 2]), np.float32(0.25))
    if spelling == "flattened":
        flat = [net.op("Reshape", x, net.op("Concat", [-1], net.op("Shape", x, start=2), axis=0)) for x in (q, k)]
        scores = net.op("MatMul", *flat)
        scores = net.op("Reshape", scores, net.op("Concat", [-1, 4], net.op("Shape", scores, start=1), axis=0))
    else:
        scores = net.op("MatMul", q, k)
    if spelling == "capped":
        scores = net.op("Mul", net.op("Tanh", scores), np.float32(5))
    elif spelling in ("causal", "guarded"):  # flash attention would skip nothing under the first
        seen = net.data(np.tri(queries, keys, -3, np.bool_))  # the first rows see nothing
        scores = net.op("Where", seen, scores, np.float32(-10000 if spelling == "causal" else -np.inf))
    else:
        scores = net.op("Add", scores, net.data((batch, 1, 1, keys)))
    shares = spelled_softmax(net, scores) if spelling == "capped" else net.op("Softmax", scores)
    if spelling == "guarded":
        shares = net.op("Where", net.op("IsNaN", shares), np.float32(0), shares)
    net.case("MatMul", shares, v)
    return net


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize("spelling", ["additive", "causal", "capped", "grouped", "flattened"])
def test_attention_keeps_its_scores_to_itself(cpu, spelling, operands):
    net = attention_net(spelling, operands)
    cpu.check(net)
    last = cpu.explain(net)[-1]
    if operands == "symbolic":  # there may be too many keys for a nest
        assert last["name"] == "flash_attention"
    else:
        assert stages(last)[0] == stages(last)[-1] == "matmul"
        assert "exp" in last["name"]
    assert spelling == "flattened" or len(cpu.explain(net)) == 1


def convolution_net(shape, outputs, pads, operands="static"):
    net = Net(operands=operands)
    net.expose(net.convolution(net.data(shape, fixed=[1]), shape[1], outputs, (3, 3), pads=pads))
    return net


@pytest.mark.parametrize(
    ("shape", "outputs", "pads", "operands"),
    [
        ((1, 64, 56, 56), 64, [1, 1, 1, 1], "static"),
        ((2, 40, 23, 70), 100, [0, 2, 1, 0], "static"),
        ((1, 530, 21, 18), 48, [1, 1, 1, 1], "static"),
        ((3, 72, 19, 37), 130, [1, 1, 1, 1], "symbolic"),
        ((2, 64, 2, 3), 64, [1, 1, 1, 1], "symbolic"),
    ],
)
def test_winograd_is_as_exact_as_documented_and_can_be_turned_off(cpu, shape, outputs, pads, operands):
    net = convolution_net(shape, outputs, pads, operands)
    (expected,) = onnx_runtime(net.model(), net.feeds)
    assert names(cpu.explain(net))[-1].endswith("winograd_add")
    assert relative_error(cpu.run(net.model(), net.feeds)[0], expected) < 5e-6
    assert names(cpu.explain(net, "--no-winograd"))[-1].endswith("convolution_add")
    assert relative_error(cpu.run(net.model(), net.feeds, "--no-winograd")[0], expected) < 1e-6


def tuned_layer(runner, records, monkeypatch):
    """A model, and its one kernel as tuning left it."""
    monkeypatch.setenv("TEGULA_TUNING_FILE", str(records))
    net = Net()
    net.expose(linear(net, net.data((300, 64)), 64, 200))
    (kernel,) = runner.explain(net, "--tune")
    return net, kernel


@pytest.mark.parametrize("device", ["cpu", "sim:cube", "sim:rcar-v3h", "opencl", "cuda"])
def test_tuning_times_alternatives_and_keeps_the_best(device, tmp_path, monkeypatch):
    require_device(device)
    runner = Tegula(tmp_path, device)
    net, kernel = tuned_layer(runner, tmp_path / "tuning.json", monkeypatch)
    trials = {trial["schedule"]: trial["measured_ms"] for trial in kernel["trials"]}
    assert len(trials) > (2 if device == "cpu" else 0)
    assert trials[kernel["schedule"]] <= 1.03 * min(trials.values())
    assert runner.explain(net)[0]["schedule"] == kernel["schedule"]
    runner.check(net)


@pytest.mark.parametrize("version", [1, 2])
def test_a_tuning_record_is_followed(cpu, tmp_path, monkeypatch, version):
    records = tmp_path / "tuning.json"
    net, kernel = tuned_layer(cpu, records, monkeypatch)
    default, *others = (trial["schedule"] for trial in kernel["trials"])
    other = next(schedule for schedule in others if schedule != kernel["schedule"])
    (record,) = json.loads(records.read_text())["records"]
    key = record["key"]
    if version == 1:
        work = default + "".join(f"{each['type']}{each['shape']}{each['strides']}" for each in key["operands"])
        line = f"cpu {key['processor']}, threads {key['threads']}: {key['kernel']} {zlib.crc32(work.encode()):08x}"
        contents = {line: other}
    else:
        tiles = [*map(int, re.findall(r"\d+", other)[:3]), int("rows fastest" in other)]
        contents = [{"key": key, "winner": [[], tiles]}]
    records.write_text(json.dumps({"version": version, "records": contents}))
    assert cpu.explain(net)[0]["schedule"] == other
    cpu.check(net)
