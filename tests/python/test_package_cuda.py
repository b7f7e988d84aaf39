"""PyTorch's CUDA tensors, on the caller's stream."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from harness import Net
from programs import BUILD, model_bytes

import tegula
from tegula import _core

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")
# About half a second of cycles.
LONG = 10**9


@pytest.fixture(scope="module")
def layers():
    """A model of several kernels, with weights and an arena, and the same in PyTorch."""
    net = Net(operands="symbolic")
    weights = [net.random((256, 256)) / 16 for _ in range(4)]
    value = net.data((7, 256), fixed=(1,))
    for each in weights:
        value = net.op("Tanh", net.op("MatMul", value, each))
    net.expose(value)
    model = tegula.load(net.model().SerializeToString(), "cuda", fuse=False)

    def check(x, y):
        x = x.double().cpu()
        for each in weights:
            x = torch.tanh(x @ torch.from_numpy(each).double())
        torch.testing.assert_close(y.double().cpu(), x, rtol=1e-4, atol=1e-4)

    return lambda x: model.run({model.inputs[0].name: x})[value], check


def test_any_strides_and_no_transfers(layers):
    run, check = layers
    x = torch.randn(256, 257, device="cuda")
    for view in (x[:, :256].contiguous(), x[:, 1:], x.T, x[:0, :256], x[0, :256].expand(5, 256)):
        y = run(view)
        assert y.device == x.device
        check(view, y)
    check(x.T, torch.from_numpy(run(x.T.cpu().numpy())))


@pytest.mark.parametrize("is_default", [True, False])
def test_it_follows_the_stream_and_the_host_does_not_wait(layers, is_default):
    run, check = layers
    stream = torch.cuda.default_stream() if is_default else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.randn(256, 256, device="cuda")
        for _ in range(2):  # the first time, kernels are loaded and memory is allocated
            torch.cuda._sleep(LONG)
            x.neg_()
            results = [run(x) + 0 for _ in range(4)], run(x.T)
            was_busy = not stream.query()
        assert was_busy
        for y in results[0]:
            check(x, y)
        check(x.T, results[1])


def test_streams_and_threads_do_not_spoil_each_others_arena(layers):
    run, check = layers

    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            xs = [torch.randn(2048, 256, device="cuda") for _ in range(6)]
            torch.cuda._sleep(LONG // 100 * (seed % 3))
            ys = [run(x if seed % 4 else x.cpu()) for x in xs]
            for x, y in zip(xs, ys, strict=True):
                check(x, y)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


def test_shapes_that_depend_on_data():
    model = tegula.load(model_bytes("find (float[m, n] x) => (int64[2, ?] y) { y = NonZero(x) }"), "cuda:0")
    x = torch.randn(9, 9, device="cuda").relu()
    assert torch.equal(model.run({"x": x})["y"], x.nonzero().T)


def test_a_fault_is_raised_by_its_own_call():
    model = tegula.load(model_bytes("pick (float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"), "cuda")
    x = torch.arange(4.0, device="cuda")
    with pytest.raises(tegula.Error, match="Gather 'y'"):
        model.run({"x": x, "i": torch.tensor([4], device="cuda")})
    assert model.run({"x": x, "i": torch.tensor([3], device="cuda")})["y"].tolist() == [3]


def test_a_partition_with_borrowed_constants_on_a_given_stream():
    w = torch.randint(-3, 4, (64, 32)).bfloat16()
    graph = _core.Graph(21)
    graph.add_tensor("x", "bfloat16", ["n", 32])
    graph.add_constant("w", w.T)
    graph.add_constant("bias", w[:, 1])
    graph.add_op("MatMul", ["x", "w"], ["product"])
    graph.add_op("Add", ["product", "bias"], ["y"])
    compiled = graph.get_partitions(_core.Device("cuda"))[0].compile()
    x = torch.randint(-2, 3, (5, 32), device="cuda").bfloat16()
    y, stream = x.new_empty(5, 64), torch.cuda.Stream()
    torch.cuda.synchronize()
    compiled([x], [y], stream.cuda_stream)
    stream.synchronize()
    assert torch.equal(y.cpu(), x.cpu() @ w.T + w[:, 1])


def test_a_plugins_kernels_and_operators_run_where_the_tensors_are():
    x, y = torch.arange(1.0, 101, device="cuda"), torch.ones(200, device="cuda")
    tegula.load_plugin(BUILD / "lib/libkernels_plugin.so").kernels["axpy"](2.0, x, y[::2])
    assert torch.equal(y[::2], 2 * x + 1) and (y[1::2] == 1).all()
    power = tegula.load_plugin(BUILD / "lib/liboperators_plugin.so").ops["test.Power"]
    torch.testing.assert_close(power(x, exponent=2), x * x, rtol=1e-5, atol=0)


def test_what_it_refuses():
    source = model_bytes("difference (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    x = torch.ones(2, device="cuda")
    with pytest.raises(tegula.Error, match="the arrays are on cuda, but the device is cpu"):
        tegula.load(source, "cpu").run({"a": x, "b": x})
    model = tegula.load(source, "cuda")
    for a, b in ((x, x.cpu()), (np.ones(2, np.float32), x), (x.cpu(), x)):
        with pytest.raises(tegula.Error, match=r"the input 'b': it is on .*, but the arrays before it are on"):
            model.run({"a": a, "b": b})
    assert model.run({"a": x + 1, "b": x.cpu().pin_memory().cuda()})["y"].tolist() == [1, 1]
