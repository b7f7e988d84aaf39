"""The backward operators, against PyTorch's autograd in f64."""

import numpy as np
import pytest
import torch
from harness import UNSUPPORTED, Net, relative_error
from torch.nn import functional


class Gradients:
    """A model of backward operators, and what each of its outputs must be."""

    def __init__(self, operands="static", seed=0):
        self.net, self.expected = Net(opset=23, operands=operands, seed=seed), []

    def case(self, kind, function, *operands, fixed=(), **attributes):
        """An operand is a shape, an array, or None. All that are floating get gradients."""
        net = self.net
        arrays = [net.random(x) if isinstance(x, tuple) else x for x in operands]
        varies = [x is not None and x.dtype.kind == "f" for x in arrays]
        tensors = [
            torch.tensor(x, dtype=torch.float64, requires_grad=True) if wanted else x
            for x, wanted in zip(arrays, varies, strict=True)
        ]
        result = function(*(torch.as_tensor(x) for x in tensors if x is not None))
        gradient = net.random(tuple(result.shape), arrays[0].dtype.type)
        result.backward(torch.tensor(gradient, dtype=torch.float64))
        names = [net.data(x, fixed) if wanted else x for x, wanted in zip(arrays, varies, strict=True)]
        outputs = net.op(f"tegula.{kind}Backward", net.data(gradient, fixed), *names, results=len(names), **attributes)
        for index, name in enumerate([outputs] if len(names) == 1 else outputs):
            if varies[index]:
                net.expose(name)
                self.expected.append(tensors[index].grad.numpy().astype(arrays[index].dtype))
            else:
                net.nodes[-1].output[index] = ""

    def check(self, tegula, tolerance=None):
        tegula.check(self.net, self.expected, tolerance)


def test_activations_and_their_kinks(tegula):
    cases = Gradients()
    x = np.append(cases.net.random((19,)), np.float32([0, -100, 100]))
    for kind, function in {
        "Abs": torch.abs,
        "Celu": functional.celu,
        "Elu": functional.elu,
        "Erf": torch.erf,
        "Floor": torch.floor,
        "Gelu": functional.gelu,
        "HardSigmoid": lambda x: functional.hardtanh(0.2 * x + 0.5, 0, 1),
        "HardSwish": functional.hardswish,
        "LeakyRelu": functional.leaky_relu,
        "Mish": functional.mish,
        "Relu": torch.relu,
        "Selu": functional.selu,
        "Sigmoid": torch.sigmoid,
        "Softplus": functional.softplus,
        "Softsign": functional.softsign,
        "Tanh": torch.tanh,
    }.items():
        cases.case(kind, function, x)
    cases.case("Gelu", lambda x: functional.gelu(x, approximate="tanh"), x, approximate="tanh")
    cases.check(tegula)


def test_maths_functions(interp):
    cases = Gradients()
    inside, positive = np.float64([-0.9, -0.3, 0, 1e-3, 0.2, 0.8]), np.float64([0.1, 0.9, 1, 7])
    for kind in ["Acos", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Exp", "Neg", "Sin", "Sinh", "Tan"]:
        cases.case(kind, getattr(torch, kind.lower()), np.append(inside, [] if kind[0] == "A" else positive))
    for kind in ["Log", "Reciprocal", "Sqrt"]:
        cases.case(kind, getattr(torch, kind.lower()), positive)
    cases.case("Atan", torch.atan, positive)
    cases.case("Acosh", torch.acosh, positive + 1)
    cases.case("Pow", torch.pow, np.append(positive, [0, 0]), np.float64([2.5, -1, 3, 0, 2, 0]))
    cases.check(interp, 1e-9)


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_broadcasts_reductions_and_views(tegula, operands):
    cases = Gradients(operands)
    ties, axis = np.float32([[1, 3, 3], [0, 2, -2], [0, 0, 5], [4, 2, 1]]), np.int64([1])
    cases.case("Mul", torch.mul, (2, 1, 4), (3, 1))
    cases.case("Sub", torch.sub, (), (3, 4))
    cases.case("Div", torch.div, (3, 4), np.float32([1, 2, -3, 0.5]))
    cases.case("Max", torch.maximum, ties, np.float32([1, 2, 3]))
    cases.case("Mod", torch.fmod, (3, 4), np.float32([0.7]), fmod=1)
    cases.case("ReduceMean", lambda x, _: x.mean(1, keepdim=True), (2, 3, 4), axis)
    cases.case("ReduceMax", lambda x, _: x.amax(1), ties, axis, keepdims=0)
    cases.case("ReduceProd", lambda x, _: x.prod(1), ties, axis, keepdims=0)
    cases.case("CumSum", lambda x, _: x.cumsum(1), (2, 5, 3), np.array(1))
    cases.case("Transpose", lambda x: x.permute(1, 2, 0), (2, 3, 4), perm=[1, 2, 0])
    cases.case("Concat", lambda a, b: torch.cat([a, b], 1), (2, 3), (2, 4), axis=1)
    bounds = [np.int64(x) for x in ([1, 6], [7, 0], [0, 1], [3, -2])]
    cases.case("Slice", lambda x, *_: x[1:7:3, [6, 4, 2]], (8, 9), *bounds)
    cases.case("Pad", lambda x, _: functional.pad(x, (2, 1), "reflect"), (2, 5), np.int64([0, 2, 0, 1]), mode="reflect")
    cases.check(tegula)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_the_layers_of_a_transformer(tegula, operands):
    cases = Gradients(operands)
    cases.case("Gather", lambda table, ids: table[ids], (7, 5), np.int64([[1, 6, 1], [-1, 0, 1]]))
    for a, b in [((3, 4), (4, 5)), ((2, 3, 4), (4, 5)), ((2, 1, 3, 4), (6, 4, 5)), ((4,), (2, 4, 5))]:
        cases.case("MatMul", torch.matmul, a, b)
    cases.case("Gemm", functional.linear, (3, 4), (5, 4), (5,), transB=1)
    cases.case("Softmax", lambda x: x.softmax(1), (3, 7, 2), axis=1)
    cases.case("LogSoftmax", lambda x: x.log_softmax(-1), (3, 7))
    cases.case("LayerNormalization", lambda x, *affine: functional.layer_norm(x, [6], *affine), (2, 3, 6), (6,), (6,))
    cases.case(
        "SoftmaxCrossEntropyLoss",
        lambda x, labels: functional.cross_entropy(x, labels, ignore_index=2),
        (4, 5),
        np.int64([0, 4, 2, 1]),
        fixed=[0],
        ignore_index=2,
    )
    attend = functional.scaled_dot_product_attention
    heads = (2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 6)
    cases.case("Attention", lambda *x: attend(*x, is_causal=True, enable_gqa=True), *heads, fixed=[1, 3], is_causal=1)
    cases.case("Attention", attend, (1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), (3, 5), fixed=[1, 3])
    cases.check(tegula)


def test_batch_norm(tegula):
    cases = Gradients()
    variance = np.float32([0.5, 1, 2])
    statistics = torch.zeros(3).double(), torch.ones(3).double()
    cases.case(
        "BatchNormalization",
        lambda x, w, b, mean, variance: (
            functional.batch_norm(x, *statistics, w, b, training=True) + 0 * (mean + variance).sum()
        ),
        *[(4, 3, 5, 2), (3,), (3,), (3,), variance],
        training_mode=1,
    )
    cases.case(
        "BatchNormalization",
        lambda x, w, b, mean, variance: (x - mean) / (variance + 1e-5).sqrt() * w + b,
        *[(4, 3), (3,), (3,), (3,), variance],
    )
    cases.check(tegula)


def add_random_convolution(cases, channels, largest_image):
    def pick(choices, count=None):
        return cases.net.rng.choice(choices, count).tolist()

    rank, kind = pick([1, 2, 2, 2]), pick(["plain", "plain", "grouped", "depthwise"])
    group = 1 if kind == "plain" else pick([2, 3]) if kind == "grouped" else pick(channels)
    inputs, outputs = (1, 1) if kind == "depthwise" else pick(channels, 2)
    window, strides, dilations = pick([1, 2, 3, 3, 5], rank), pick([1, 1, 2, 3], rank), pick([1, 1, 2], rank)
    pads = pick([0, 1, 2], rank)
    image = [(size - 1) * gap + pick(range(1, largest_image)) for size, gap in zip(window, dilations, strict=True)]
    convolve = [functional.conv1d, functional.conv2d][rank - 1]
    cases.case(
        "Conv",
        lambda *x: convolve(*x, strides, pads, dilations, group),
        *[(pick([1, 3]), inputs * group, *image), (outputs * group, inputs, *window), (outputs * group,)],
        fixed=range(4),
        **{"group": group, "strides": strides, "dilations": dilations, "pads": pads + pads},
    )


def test_small_convolutions(tegula):
    cases = Gradients()
    for _ in range(5):
        add_random_convolution(cases, [1, 2, 3, 5], 7)
    cases.check(tegula)


def test_transposed_and_solid_convolutions(interp):
    cases = Gradients()
    transposed = functional.conv_transpose2d
    cases.case(
        "ConvTranspose", lambda *x: transposed(*x, 2, 1), (2, 3, 4, 5), (3, 2, 3, 4), (2,), strides=[2, 2], pads=[1] * 4
    )
    cases.case("Conv", functional.conv3d, (2, 2, 4, 5, 3), (3, 2, 2, 3, 2))
    cases.check(interp)


@pytest.mark.parametrize("seed", range(3))
def test_larger_convolutions(cpu, seed):
    cases = Gradients(seed=100 + seed)
    for _ in range(4):
        add_random_convolution(cases, [3, 16, 17, 33, 70, 130], 40)
    cases.case(
        "Conv", lambda *x: functional.conv2d(*x, padding=1), (3, 72, 30 - seed, 27), (80, 72, 3, 3), pads=[1] * 4
    )
    for ours, theirs in zip(cpu.run(cases.net.model(), cases.net.feeds), cases.expected, strict=True):
        assert relative_error(ours, theirs) < 3e-6


def test_a_convolution_over_images_of_any_size(tegula):
    net = Net(operands="symbolic")
    arrays = net.random((3, 4, 5, 6)), net.random((3, 2, 10, 11)), net.random((4, 2, 3, 3))
    gradient, x, weights = map(torch.tensor, arrays)
    operands = net.data(arrays[0], [1]), net.data(arrays[1], [1]), net.input(arrays[2])
    net.case("tegula.ConvBackward", *operands, results=2, strides=[2, 2], pads=[1] * 4)
    expected = (
        torch.nn.grad.conv2d_input(x.shape, weights, gradient, 2, 1),
        torch.nn.grad.conv2d_weight(x, weights.shape, gradient, 2, 1),
    )
    tegula.check(net, [each.numpy() for each in expected])


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_pools(tegula, operands):
    """The image has ties, and a maximum that is no greater than the padding."""
    cases = Gradients(operands)
    x = cases.net.random((2, 3, 9, 8)).round()
    x[0, 0, :3, :3], x[1, 1, 4, 3:5] = -np.inf, np.nan
    for size, stride, pad, gap, ceil in [(2, 2, 0, 1, 0), (3, 2, 1, 1, 1), (3, 1, 1, 1, 0), (2, 3, 1, 2, 0)]:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4, "ceil_mode": ceil}
        settings = size, stride, pad, gap, bool(ceil)
        cases.case("MaxPool", lambda x, s=settings: functional.max_pool2d(x, *s), x, dilations=[gap] * 2, **window)
        settings = size, stride, pad, bool(ceil), False
        cases.case("AveragePool", lambda x, s=settings: functional.avg_pool2d(x, *s), x.shape, **window)
    cases.case("GlobalAveragePool", lambda x: x.mean((2, 3), keepdim=True), x.shape)
    cases.case("MaxPool", lambda x: functional.max_pool3d(x, 2), (1, 2, 4, 5, 6), kernel_shape=[2] * 3, strides=[2] * 3)
    cases.check(tegula)


def test_halves(cpu):
    cases = Gradients()
    for kind, function, shapes in [
        ("Conv", functional.conv2d, [(2, 3, 6, 7), (5, 3, 3, 3)]),
        ("MatMul", torch.matmul, [(9, 7), (7, 5)]),
        ("Gelu", functional.gelu, [(40,)]),
    ]:
        cases.case(kind, function, *(cases.net.random(shape, np.float16) for shape in shapes))
    cases.check(cpu)


def split_mix(seed, count):
    state = np.uint64(seed) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_dropout_and_its_gradient_share_a_mask(tegula, operands):
    net = Net(operands=operands)
    x, gradient = net.random((3, 5, 67)), net.random((3, 5, 67))
    given = net.data(x), net.input(np.array(1234))
    net.case("tegula.SeededDropout", *given, results=2, ratio=0.25)
    net.case("tegula.SeededDropoutBackward", net.data(gradient), *given, ratio=0.25)
    kept = (split_mix(1234, x.size) >= 2**62).reshape(x.shape)
    assert 0.7 < kept.mean() < 0.8
    tegula.check(net, [x * kept / np.float32(0.75), kept, gradient * kept / np.float32(0.75)])


def test_what_has_no_gradient_is_refused(interp):
    def refusal(kind, *operands, status=1, **settings):
        net = Net()
        net.case(f"tegula.{kind}Backward", *(net.data(x) if isinstance(x, tuple) else x for x in operands), **settings)
        return interp.refusal(net.model(), net.feeds, status)

    assert "operator tegula.NothingBackward" in refusal("Nothing", (3,), (3,), status=UNSUPPORTED)
    assert "gradient of the op top_k" in refusal("TopK", (2,), (5,), np.int64([2]), status=UNSUPPORTED)
    assert "the gradient" in refusal("Relu", (3,), (4,))
    assert "floating type" in refusal("Gather", (2,), (5,), np.int64([2, 1]), results=2)
    assert "result's type" in refusal("Relu", np.float64([1]), (1,))


@pytest.mark.parametrize("pad", [0, 1])
def test_the_weights_gradient_by_winograd(tegula, pad):
    cases = Gradients()
    cases.case("Conv", lambda *x: functional.conv2d(*x, padding=pad), (2, 33, 15, 18), (32, 33, 3, 3), pads=[pad] * 4)
    for ours, theirs in zip(tegula.run(cases.net.model(), cases.net.feeds), cases.expected, strict=True):
        assert relative_error(ours, theirs) < 5e-6
    assert "transform_patches" in [kernel["name"] for kernel in tegula.explain(cases.net)]


def test_long_attention_stores_no_scores(tegula):
    """A length that is named may be long, so its gradients are flash attention's."""
    cases = Gradients("symbolic")
    attend = functional.scaled_dot_product_attention
    heads = (2, 4, 70, 16), (2, 2, 70, 16), (2, 2, 70, 32)
    cases.case("Attention", lambda *x: attend(*x, is_causal=True, enable_gqa=True), *heads, fixed=[1, 3], is_causal=1)
    mask = cases.net.random((67, 133), np.bool_)
    mask[5] = False

    def capped(q, k, v, visible):
        scores = (q @ k.mT / 4 / 2).tanh() * 2
        return torch.ops.aten._safe_softmax(scores.masked_fill(~visible, -np.inf), -1) @ v

    cases.case("Attention", capped, (1, 1, 67, 16), (1, 1, 133, 16), (1, 1, 133, 16), mask, fixed=[1, 3], softcap=2.0)
    cases.check(tegula, 5e-5)
    if not tegula.device.startswith("sim"):
        names = [kernel["name"] for kernel in tegula.explain(cases.net)]
        assert names.count("attention_key_value_gradient") == 2 and not any("matmul" in name for name in names)
