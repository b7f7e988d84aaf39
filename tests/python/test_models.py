"""Whole networks against ONNX Runtime: small generated ones, and the real MiniLM."""

from pathlib import Path

import numpy as np
import pytest
from harness import Net, onnx_runtime, relative_error
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from onnx import TensorProto


def convolve_and_normalise(net, x, inputs, outputs, size, stride=1, group=1):
    y = net.convolution(x, inputs, outputs, (size, size), group, False, strides=[stride] * 2, pads=[size // 2] * 4)
    return net.op("BatchNormalization", y, *[net.random((outputs,), low=low, high=1) for low in [0.5, -1, -1, 0.5]])


def classify(net, x, channels):
    features = net.op("Flatten", net.op("GlobalAveragePool", x))
    net.case("Gemm", features, net.random((10, channels)), net.random((10,)), transB=1)


def resnet(net, batch, size):
    x = net.op("Relu", convolve_and_normalise(net, net.data((batch, 3, size, size + 3), fixed=[1]), 3, 8, 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, width, stride in [(8, 4, 1), (16, 4, 1), (16, 10, 2), (40, 10, 1)]:
        y = net.op("Relu", convolve_and_normalise(net, x, inputs, width, 1))
        y = net.op("Relu", convolve_and_normalise(net, y, width, width, 3, stride))
        y = convolve_and_normalise(net, y, width, 4 * width, 1)
        shortcut = x if inputs == 4 * width else convolve_and_normalise(net, x, inputs, 4 * width, 1, stride)
        x = net.op("Relu", net.op("Add", y, shortcut))
    classify(net, x, 40)


def mobilenet(net, batch, size):
    x = net.op("HardSwish", convolve_and_normalise(net, net.data((batch, 3, size, size), fixed=[1]), 3, 8, 3, 2))
    for inputs, outputs, window, stride in [(8, 8, 3, 1), (8, 12, 3, 2), (12, 12, 5, 1)]:
        width = 3 * inputs
        y = net.op("Clip", convolve_and_normalise(net, x, inputs, width, 1), np.float32(0), np.float32(6))
        y = net.op("HardSwish", convolve_and_normalise(net, y, width, width, window, stride, width))
        squeezed = net.op("Relu", net.convolution(net.op("ReduceMean", y, [2, 3]), width, 4, (1, 1)))
        y = net.op("Mul", y, net.op("HardSigmoid", net.convolution(squeezed, 4, width, (1, 1))))
        y = convolve_and_normalise(net, y, width, outputs, 1)
        x = net.op("Add", x, y) if inputs == outputs else y
    classify(net, x, 12)


def linear(net, x, inputs, outputs):
    weights = net.random((inputs, outputs)) / np.float32(np.sqrt(inputs))
    return net.op("Add", net.op("MatMul", x, weights), net.random((outputs,)))


def transformer_layers(net, x, mask, width, heads):
    leading = net.op("Shape", x, end=2)
    for _ in range(2):
        normal = net.op("LayerNormalization", x, net.random((width,)), net.random((width,)))
        parts = net.op("Split", linear(net, normal, width, 3 * width), results=3, num_outputs=3, axis=2)
        queries, keys, values = (
            net.op("Transpose", net.op("Reshape", part, net.op("Concat", leading, [heads, -1], axis=0)), perm=order)
            for part, order in zip(parts, [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]], strict=True)
        )
        scores = net.op("Div", net.op("MatMul", queries, keys), np.float32(4))
        scores = net.op("Where", mask, scores, np.finfo(np.float32).min) if mask else scores
        mixed = net.op("Transpose", net.op("MatMul", net.op("Softmax", scores), values), perm=[0, 2, 1, 3])
        x = net.op("Add", x, linear(net, net.op("Reshape", mixed, [0, 0, width]), width, width))
        x = net.op("Add", x, linear(net, net.op("Gelu", linear(net, x, width, 2 * width)), 2 * width, width))
    return x


def language_model(net, batch, length):
    ids = net.data(net.random((batch, length), np.int64, 0, 49))
    count = net.op("Gather", net.op("Shape", ids), 1)
    positions = net.op("Range", 0, count, 1)
    embeddings = net.random((50, 24))
    x = net.op("Add", net.op("Gather", embeddings, ids), net.op("Gather", net.random((64, 24)), positions))
    causal = net.op("LessOrEqual", positions, net.op("Unsqueeze", positions, [1]))
    present = net.op("Unsqueeze", net.op("Cast", ids, to=TensorProto.BOOL), [1, 2])
    x = transformer_layers(net, x, net.op("And", causal, present), 24, 3)
    net.case("MatMul", x, net.op("Transpose", embeddings))


def vision_transformer(net, batch, size):
    image = net.data((batch, 3, size, size), fixed=[1])
    patches = net.op("Reshape", net.convolution(image, 3, 16, (8, 8), strides=[8, 8]), [0, 16, -1])
    token = net.op("Expand", net.random((1, 1, 16)), net.op("Concat", net.op("Shape", image, end=1), [1, 1], axis=0))
    x = transformer_layers(
        net, net.op("Concat", token, net.op("Transpose", patches, perm=[0, 2, 1]), axis=1), None, 16, 2
    )
    net.expose(linear(net, net.op("Gather", x, 0, axis=1), 16, 10))


NETWORKS = [resnet, mobilenet, language_model, vision_transformer]


@pytest.mark.parametrize(("operands", "batch", "size"), [("static", 1, 32), ("symbolic", 2, 19)])
@pytest.mark.parametrize("network", NETWORKS)
def test_generated_network(tegula, network, operands, batch, size):
    net = Net(operands=operands)
    network(net, batch, size)
    (ours,), (theirs,) = tegula.run(net.model(), net.feeds), onnx_runtime(net.model(), net.feeds)
    assert relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize("network", NETWORKS)
def test_generated_network_on_each_simulated_device(sim, network):
    net = Net()
    network(net, 1, 41)
    (ours,), (theirs,) = sim.run(net.model(), net.feeds), onnx_runtime(net.model(), net.feeds)
    assert relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize("network", NETWORKS)
def test_the_thread_count_changes_no_bit(cpu, network):
    net = Net(operands="symbolic")
    network(net, 3, 57)
    assert len({cpu.run(net.model(), net.feeds, "--threads", threads)[0].tobytes() for threads in "123"}) == 1


def download_minilm(file):
    try:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def minilm():
    return download_minilm("onnx/model.onnx")


def sentences(batch, length):
    rng = np.random.default_rng(length)
    mask = np.arange(length) < rng.integers(1, length, (batch, 1), endpoint=True)
    ids, segments = rng.integers(0, 30522, mask.shape), rng.integers(0, 2, mask.shape)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": segments}


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 7), (3, 33), (1, 128), (8, 64), (1, 512)])
def test_minilm(cpu, minilm, batch, length):
    feeds = sentences(batch, length)
    (ours,), (theirs,) = cpu.run(minilm, feeds), onnx_runtime(minilm, feeds)
    assert relative_error(ours, theirs) < 1e-4


def test_quantised_minilm(cpu, minilm):
    """A value that rounds the other way changes all that follow, so both runtimes are measured from the f32 model."""
    quantised, feeds = download_minilm("onnx/model_quantized.onnx"), sentences(8, 64)
    (ours,), (theirs,) = cpu.run(quantised, feeds), onnx_runtime(quantised, feeds)
    (unquantised,) = onnx_runtime(minilm, feeds)
    assert relative_error(ours, unquantised) < 1.25 * relative_error(theirs, unquantised)


def test_minilm_on_each_simulated_device(sim, cpu, minilm):
    feeds = sentences(1, 9)
    assert relative_error(sim.run(minilm, feeds)[0], cpu.run(minilm, feeds)[0]) < 1e-4


def test_minilm_refuses_more_tokens_than_it_has_positions(cpu, minilm):
    assert "513" in cpu.refusal(minilm, sentences(1, 513))
