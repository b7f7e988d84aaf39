"""Models and generated source on GPUs. OpenCL runs anywhere, through PoCL; cuda is skipped without a GPU."""

import numpy as np
import pytest
from harness import Net, Tegula, onnx_runtime, relative_error, require_device
from test_models import linear
from test_nests import attention_net


@pytest.fixture(params=["opencl", "cuda"])
def gpu(request, tmp_path):
    require_device(request.param)
    return Tegula(tmp_path, request.param)


def error_of(device, net, *flags):
    pairs = zip(device.run(net.model(), net.feeds, *flags), onnx_runtime(net.model(), net.feeds), strict=True)
    return max(relative_error(ours, theirs) for ours, theirs in pairs)


@pytest.mark.parametrize("spelling", ["additive", "causal", "guarded", "capped", "grouped", "flattened"])
def test_attention_is_one_kernel_with_an_online_softmax(gpu, spelling):
    net = attention_net(spelling, "symbolic")
    gpu.check(net)
    assert error_of(gpu, net, "--dtype", "f16") < 2e-3
    kernels = gpu.explain(net)
    assert "online softmax" in kernels[-1]["schedule"]
    assert not any("matmul" in kernel["name"] or "exp" in kernel["name"] for kernel in kernels)
    assert spelling in ("guarded", "flattened") or len(kernels) == 1  # those find bounds, or scale the keys


def test_16_bits_do_not_reach_the_scores_that_split_keys_pass_on(gpu):
    net = Net(23, "symbolic")
    q, k, v = (net.data((2, heads, length, 16), fixed=[1, 3]) for heads, length in [(4, 2), (2, 300), (2, 300)])
    net.case("Relu", net.op("Attention", q, k, v, net.data(net.random((2, 300)) + np.float32(1000))))
    assert 2e-5 < error_of(gpu, net, "--dtype", "f16") < 2e-3


def test_flash_attention_has_gradients_in_16_bits(gpu):
    net = Net(23, "symbolic")
    operands = [net.data((1, 2, 70, 16), fixed=[1, 3]) for _ in range(4)]
    net.case("tegula.AttentionBackward", *operands, results=3, is_causal=1)
    narrow, wide = (gpu.run(net.model(), net.feeds, *flags) for flags in (["--dtype", "f16"], []))
    assert all(2e-5 < relative_error(*pair) < 2e-3 for pair in zip(narrow, wide, strict=True))


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"])
@pytest.mark.parametrize(("dtype", "least", "most"), [("f16", 2e-5, 2e-3), ("bf16", 5e-4, 2e-2)])
def test_a_model_runs_in_16_bits(tmp_path, device, dtype, least, most):
    require_device(device)
    net = Net()
    x = net.op("Relu", net.convolution(net.data((2, 24, 14, 14)), 24, 64, (3, 3), pads=[1] * 4))
    x = net.convolution(x, 64, 48, (3, 3), 2, strides=[2, 2])
    x = net.op("Reshape", net.convolution(x, 48, 48, (3, 3), 48), [2, 48, 16])
    net.case("LayerNormalization", linear(net, x, 16, 40), net.random((40,)))
    assert least < error_of(Tegula(tmp_path, device), net, "--dtype", dtype) < most


def test_a_sum_of_more_inputs_than_a_kernel_has_parameters(gpu):
    net = Net(operands="symbolic")
    net.case("Sum", *[net.data((3,)) for _ in range(60)])
    gpu.check(net)
