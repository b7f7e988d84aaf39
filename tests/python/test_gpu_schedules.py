"""Each way that a GPU runs a model's kernels, against ONNX Runtime or the cpu.

The emulator stands in for a card of four multiprocessors, so small problems have several tiles for each.
"""

import numpy as np
import pytest
from harness import BINARIES, Net, Tegula, onnx_runtime, relative_error, require_device
from test_block_scaled import quantised_matmul

EMULATOR = BINARIES.parent / "emulator"


@pytest.fixture(params=["emulated", "opencl", "cuda"])
def gpu(request, tmp_path, monkeypatch):
    if request.param != "emulated":
        require_device(request.param)
        return Tegula(tmp_path, request.param)
    if not EMULATOR.exists():
        pytest.skip("the emulator is not built")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(EMULATOR))
    monkeypatch.setenv("TEGULA_EMULATED_CARD", "90 4")
    monkeypatch.setenv("TEGULA_CACHE_DIR", "")
    return Tegula(tmp_path, "cuda")


def check_in_f16(gpu, net, expected=None):
    model = net.model()
    pairs = zip(gpu.run(model, net.feeds, "--dtype", "f16"), expected or onnx_runtime(model, net.feeds), strict=True)
    assert max(relative_error(*pair) for pair in pairs) < 2e-3


@pytest.mark.parametrize(
    ("rows", "columns", "depth", "turned"),
    [
        pytest.param(512, 256, 1024, (0, 1), id="pairs_share_loads"),
        pytest.param(512, 640, 128, (0, 1), id="warpgroups_take_turns"),
        pytest.param(256, 256, 600, (1, 0), id="a_weight's_gradient"),
        pytest.param(1, 515, 1032, (0, 1), id="one_row"),
        pytest.param(2, 70, 333, (0, 1), id="two_unaligned_rows"),
        pytest.param(3, 512, 1024, (0, 1), id="few_rows"),
        pytest.param(16, 200, 520, (0, 0), id="few_rows_by_columns"),
        pytest.param(384, 384, 512, (0, 1), id="three_blocks_of_rows"),
        pytest.param(64, 40, 4096, (1, 0), id="split_k"),
        pytest.param(259, 301, 130, (0, 1), id="unaligned_rows"),
    ],
)
def test_a_matmul_takes_its_operands_as_they_lie(gpu, rows, columns, depth, turned):
    net = Net()
    a = net.data((depth, rows) if turned[0] else (rows, depth))
    b = net.data((columns, depth) if turned[1] else (depth, columns))
    product = net.op("Gemm", a, b, net.data((columns,)), transA=turned[0], transB=turned[1])
    net.case("Add", product, net.data((rows, columns)))
    check_in_f16(gpu, net)


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_a_chain_of_matmuls_reads_its_weights_early_and_nothing_else(gpu, rows):
    net = Net()
    x = net.data((rows, 256))
    for depth, columns in (256, 512), (512, 256):
        gate, up = (net.op("MatMul", x, net.constant(net.random((depth, columns)) / depth**0.5)) for _ in range(2))
        x = net.op("Mul", net.op("Sigmoid", gate), up)
    net.expose(x)
    check_in_f16(gpu, net)


def normed(net, x, width):
    squares = net.op("ReduceMean", net.op("Mul", x, x), np.array([-1]))
    return net.op("Mul", net.op("Div", x, net.op("Sqrt", squares)), net.constant(net.random((width,))))


def projection(net, x, depth, columns, is_quantised):
    if is_quantised:
        return quantised_matmul(net, x, depth, columns, 4, 32)[0]
    return net.op("MatMul", x, net.constant(net.random((depth, columns)) / depth**0.5))


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize(("rows", "is_quantised"), [(1, False), (2, False), (1, True), (2, True)])
def test_a_norm_is_the_prologue_of_a_gated_mlp(gpu, operands, rows, is_quantised):
    """The residual sum is a result too, which only one of the tasks that compute it stores."""
    net = Net(operands=operands)
    residual = net.op("Add", *(net.data((rows, 256), fixed=[1]) for _ in range(2)))
    x = normed(net, residual, 256)
    gate, up = (projection(net, x, 256, 200, is_quantised) for _ in range(2))
    net.expose(net.op("Mul", net.op("Sigmoid", gate), up))
    net.expose(residual)
    check_in_f16(gpu, net)
    if gpu.device == "cuda":
        assert sum("matmul" in kernel["name"] for kernel in gpu.explain(net, "--dtype", "f16")) == 1


@pytest.mark.parametrize("shows_rows", [False, True])
def test_projections_of_unlike_widths_share_a_kernel(gpu, shows_rows):
    net = Net()
    x = normed(net, net.data((1, 192)), 192)
    for columns in 300, 70, 9:
        net.expose(projection(net, x, 192, columns, False))
    if shows_rows:
        net.expose(x)
    gpu.check(net)
    assert len(gpu.explain(net)) == 1 + shows_rows


def test_tiny_steps_share_a_kernel_and_keep_their_order(gpu):
    net = Net()
    at = net.input(np.array([[5]]))
    for operator in "Neg", "Exp":
        row = net.op("Transpose", net.op("Softmax", net.op(operator, net.data((1, 8, 16)))), perm=[0, 2, 1])
        net.case("ScatterND", net.data((900, 16, 8)), at, row)
    gpu.check(net)
    assert [kernel["name"].count("scatter") for kernel in gpu.explain(net) if "scatter" in kernel["name"]] == [2]
    message = gpu.refusal(net.model(), {name: value + 900 * (name == at) for name, value in net.feeds.items()})
    assert "ScatterND" in message
    assert "out of range" in message


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize(("window", "stride", "dilation"), [((3, 3), 1, 1), ((5, 5), 2, 1), ((3, 7), 1, 2)])
def test_a_depthwise_convolution_goes_by_rows(gpu, operands, window, stride, dilation):
    net = Net(operands=operands)
    x = net.data((6, 40, 29, 19), fixed=[1])
    net.expose(net.convolution(x, 40, 40, window, 40, strides=[stride] * 2, dilations=[dilation] * 2, pads=[2] * 4))
    gpu.check(net)


def test_windows_that_tile_the_image_are_a_matmul(gpu):
    net = Net()
    net.case("Conv", net.data((2, 3, 35, 32)), net.data((24, 3, 4, 2)), net.data((24,)), strides=[4, 2])
    gpu.check(net)
    assert not any("convolution" in kernel["name"] for kernel in gpu.explain(net))


@pytest.mark.parametrize("operands", ["static", "symbolic"])
@pytest.mark.parametrize(
    ("inputs", "window", "stride", "pad"), [(3, 7, 2, 3), (3, 3, 1, 0), (1, 5, 3, 1), (5, 3, 2, 2)]
)
def test_a_first_convolution_reads_rows_of_its_windows(gpu, operands, inputs, window, stride, pad):
    net = Net(operands=operands)
    x = net.data((2, inputs, 21, 26), fixed=[1])
    net.expose(net.convolution(x, inputs, 24, (window, window), strides=[stride] * 2, pads=[pad] * 4))
    check_in_f16(gpu, net)
    assert any("zero_pad" in kernel["name"] for kernel in gpu.explain(net, "--dtype", "f16"))


def test_matmuls_share_the_aligned_copy_of_an_operand(gpu):
    net = Net()
    odd = net.data((136, 131))
    net.case("MatMul", odd, net.data((131, 128)))
    net.case("Gemm", odd, net.data((136, 128)), transA=1)
    check_in_f16(gpu, net)
    names = [kernel["name"] for kernel in gpu.explain(net)]
    assert names.count("copy") == 1


@pytest.mark.parametrize(("shape", "axis"), [((70, 48), 1), ((70, 48), 0), ((20000, 32), 0)])
def test_reductions_of_one_tensor_read_it_once(gpu, shape, axis):
    net = Net()
    x, axes = net.data(net.random(shape, low=0)), np.array([axis])
    net.case("ReduceSum", x, axes)
    net.case("ReduceMax", x, axes)
    net.case("ReduceSum", net.op("Mul", x, net.data(net.random(shape, low=0))), axes)
    gpu.check(net)
    assert all("max" in kernel["name"] and "sum" in kernel["name"] for kernel in gpu.explain(net))


def test_an_epilogue_with_many_operands_goes_in_pieces(gpu):
    net = Net()
    value = net.op("MatMul", net.data((384, 512)), net.data((512, 512)))
    for operator in ("Add", "Mul", "Sub"):
        value = net.op(operator, value, net.data((384, 512)))
    net.case("Relu", value)
    check_in_f16(gpu, net)


def test_independent_kernels_keep_their_activations_apart(gpu):
    net = Net()
    x = net.data((96, 64))
    ends = []
    for depth in (1, 2, 3, 4):
        value = x
        for _ in range(depth):
            value = net.op("Tanh", net.op("MatMul", value, net.data((64, 64))))
        ends.append(value)
    net.case("Sum", *ends)
    gpu.check(net, tolerance=1e-3)


def test_rows_that_are_transposed_around_a_matmul_need_no_copy(gpu):
    net = Net()
    turned = net.op("Transpose", net.data((3, 20, 32)), perm=[1, 0, 2])
    product = net.op("Gemm", net.op("Reshape", turned, np.array([60, 32])), net.data((32, 48)), net.data((48,)))
    net.case("Transpose", net.op("Reshape", net.op("Relu", product), np.array([20, 3, 48])), perm=[1, 0, 2])
    gpu.check(net)
    assert len(gpu.explain(net)) == 1


@pytest.mark.parametrize("has_holes", [False, True])
def test_attention_reads_a_mask_wherever_it_matters(gpu, has_holes):
    net = Net(23)
    keys = np.arange(200)
    mask = (keys <= keys[:, None]) & (keys < np.array([200, 130, 70]).reshape(3, 1, 1, 1))
    mask[1, 0, 5:, 3] = not has_holes
    net.case("Attention", *(net.data(net.random((3, 2, 200, 64), low=-1, high=1)) for _ in range(3)), net.input(mask))
    check_in_f16(gpu, net)


def test_a_batch_norm_whose_statistics_vary_needs_no_kernel_of_its_own(gpu):
    net = Net()
    x = net.convolution(net.data((2, 16, 9, 9)), 16, 24, (3, 3))
    statistics = [net.data(net.random((24,), low=0.5)) for _ in range(4)]
    net.case("BatchNormalization", x, *statistics)
    gpu.check(net)
    assert [kernel["name"].split("_")[0] for kernel in gpu.explain(net) if "sqrt" in kernel["name"]] == ["convolution"]


def test_a_vector_is_read_before_an_update_overwrites_it(gpu):
    net = Net()
    vector = net.data((8,))
    scale = net.op("Exp", vector)
    net.case("ScatterND", vector, np.array([[1], [5]]), net.data((2,)))
    net.case("Mul", net.data((40, 8)), scale)
    gpu.check(net)


def test_halves_are_stored_and_their_readers_widen_them(gpu):
    net = Net()
    narrow = net.op("Cast", net.op("MatMul", net.data((40, 16)), net.data((16, 24))), to=10)
    wide = net.op("Cast", narrow, to=1)
    net.case("Add", net.op("Transpose", wide), net.op("ReduceMax", wide, np.array([0, 1])))
    net.case("Mul", wide, net.op("ReduceSum", wide, np.array([1])))
    gpu.check(net, tolerance=2e-3)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_tasks_share_a_scatter_and_repeated_rows_keep_their_order(gpu, reduction):
    net = Net()
    data, updates = net.random((50, 20)), net.random((300, 20))
    rows = np.random.default_rng(0).integers(-50, 50, (300, 1))
    net.case("ScatterND", net.data(data), net.input(rows), net.data(updates), reduction=reduction)
    expected = data.copy()
    for (row,), update in zip(rows, updates, strict=True):
        expected[row] = update + (expected[row] if reduction == "add" else 0)
    gpu.check(net, [expected])


@pytest.mark.parametrize(("shape", "axes"), [((3, 4096, 24), [1]), ((80000, 64), [0]), ((2, 40, 50, 16), [1, 2])])
def test_long_sums_are_split_whichever_axis_they_take(gpu, shape, axes):
    net = Net()
    net.case("ReduceMean", net.data(net.random(shape, low=0)), np.array(axes))
    gpu.check(net)


@pytest.mark.parametrize(("inputs", "outputs", "group", "stride"), [(64, 72, 1, 1), (3, 16, 1, 2), (48, 32, 2, 2)])
def test_a_convolution_has_gradients_on_tensor_cores(gpu, tmp_path, inputs, outputs, group, stride):
    net = Net()
    shapes = (2, outputs, 14 // stride, 14 // stride), (2, inputs, 14, 14), (outputs, inputs // group, 3, 3)
    operands = (net.data(net.random(shape, np.float16)) for shape in shapes)
    net.case("tegula.ConvBackward", *operands, results=2, strides=[stride] * 2, pads=[1] * 4, group=group)
    gpu.check(net, Tegula(tmp_path, "cpu").run(net.model(), net.feeds))


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_and_its_gradients_in_tall_blocks(gpu, tmp_path, size, is_causal):
    net = Net(23)
    gradient, *operands = (net.data(net.random((1, 2, 330, size), low=-1, high=1)) for _ in range(4))
    net.case("Attention", *operands, is_causal=is_causal)
    net.case("tegula.AttentionBackward", gradient, *operands, results=3, is_causal=is_causal)
    check_in_f16(gpu, net, Tegula(tmp_path, "cpu").run(net.model(), net.feeds))
