"""The lowerings of ATen's ops against eager mode, with their gradients. Each test compiles several at once."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_harness import Pair, check, fresh_compiler  # noqa: F401


def randn(*shape, dtype=None):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def test_maths_at_its_edges():
    names = "expm1 log1p log2 rsqrt sign trunc round tanh sigmoid relu isnan isinf nan_to_num"
    x = torch.tensor([0, -1, 1e-9, -0.5, 2.5, 1.5, math.inf, -math.inf, math.nan])
    check(lambda x: [*(getattr(torch, name)(x) for name in names.split()), x**0.5, x**-2, x.clamp(0, 1), x.argmax()], x)


def test_trigonometry():
    names = "acos asin atan tan sinh cosh asinh atanh"
    check(
        lambda x: [*(getattr(torch, name)(x) for name in names.split()), (x + 2).acosh()], torch.linspace(-0.9, 0.9, 9)
    )


def test_activations():
    functions = [F.gelu, F.silu, F.hardswish, F.leaky_relu, F.elu, F.softplus, F.relu6, torch.tanh]
    check(lambda x: [*(each(x * 3) for each in functions), F.gelu(x, approximate="tanh")], randn(5, 9))


def test_types_are_promoted_as_in_eager_mode():
    def mixed(whole, byte, flag, half, double):
        return [
            *(whole / 2, whole * 0.5, whole + byte, byte + 200, flag + flag, flag * 2.5, whole < 0.5, flag.sum()),
            *(half * 0.1, half + double.sum(), half == 0.1, double * 0.1, (double * 300).byte(), byte.cumsum(0)),
        ]

    whole = torch.arange(-3, 4)
    check(mixed, whole, (whole * 40).byte(), whole > 0, (whole * 0.1).bfloat16(), torch.rand(7, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_quotients_and_remainders(dtype):
    def divided(x):
        return [(x // d, x % d, x.fmod(d), x.div(d, rounding_mode="trunc")) for d in (3, -2)]

    check(divided, torch.arange(-7, 8, dtype=dtype))


def test_reductions():
    def reduced(x):
        return x.sum((0, 2)), x.mean(), x.amax(1), x.min(-1), x.var(1), x.norm(dim=0), x.logsumexp(2), (x > 2).any(0)

    check(reduced, randn(3, 5, 7))


def test_rearranging():
    def moved(x):
        y = x.clone()
        y[:, 1:3] = x[:, -2:] * 2
        y[-1].fill_(5)
        first, _, last = x.split([1, 2, 4], -1)
        return (
            y,
            torch.cat([last, first], 2),
            x.flip(1).roll(2, 2),
            x.repeat(2, 1, 1).tril(),
            F.pad(x, (1, -2), value=3),
        )

    check(moved, randn(3, 5, 7))


def test_indexing():
    def indexed(x, i, j):
        picked = x[i], x[:, i, j], x[i, :, j - 3], x.index_select(1, i), x.gather(1, j.expand(2, 2, 4))
        return picked, x.index_put((i, j), x[0, 0], accumulate=True), F.embedding(i, x[0], padding_idx=2)

    check(indexed, randn(3, 5, 7), torch.tensor([2, 0, 2, 1]), torch.tensor([4, 1, 4, 0]))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy(reduction):
    def loss(x, labels, weights):
        return F.cross_entropy(x, labels, weights, reduction=reduction, label_smoothing=0.1 * (reduction == "none"))

    check(loss, randn(6, 11), torch.tensor([3, -100, 0, 10, 3, 7]), torch.rand(11))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2), (2, 4, 9, 8)),
        (lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=4), nn.ConvTranspose1d(4, 3, 3, 2, 1, 1)), (2, 4, 9)),
        (lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, 1, 1)), (2, 3, 8, 9)),
        (lambda: nn.Sequential(nn.GroupNorm(2, 6), nn.Tanh(), nn.LayerNorm([4, 5]), nn.Softmax(1)), (3, 6, 4, 5)),
    ],
    ids=["convolution", "transposed", "pools", "norms"],
)
def test_layers(make, shape):
    check(make(), randn(*shape))


@pytest.mark.parametrize("training", [False, True])
def test_images_of_any_size(training):
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.Tanh(), nn.MaxPool2d(3, 2, 1), nn.ReflectionPad2d(1), nn.AvgPool2d(2, 1, 1)),
        *(nn.ConvTranspose2d(4, 2, 3, 2), nn.GroupNorm(1, 2), nn.Upsample(scale_factor=1.5, mode="bilinear")),
    )
    pair = Pair(model, tolerance=1e-4, dynamic=True)
    with torch.set_grad_enabled(training):
        for shape in [(2, 3, 17, 20), (4, 3, 22, 13)]:
            pair.check(torch.randn(shape, requires_grad=training), kept=["aten.reflection_pad2d_backward"] * training)


@pytest.mark.parametrize("scale", [0.0, -0.7])
def test_attention_with_any_scale(scale):
    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, attn_mask=torch.ones(5, 5).tril() > 0, scale=scale)

    check(attend, *(randn(2, 3, 5, 8) for _ in range(3)))


@pytest.mark.parametrize("case", ["causal", "masked", "grouped"])
def test_attention(case):
    mask = torch.rand(2, 1, 5, 7) > 0.3
    mask[0, 0, 2] = False
    options = {
        "causal": {"is_causal": True},
        "masked": {"attn_mask": mask},
        "grouped": {"enable_gqa": True, "scale": 2},
    }
    keys, values = (randn(2, 7, 2 if case == "grouped" else 4, 8) for _ in range(2))

    def attend(*operands):
        return F.scaled_dot_product_attention(*(each.transpose(1, 2) for each in operands), **options[case])

    check(attend, randn(2, 5, 4, 8), keys, values)


def test_a_direct_call_of_a_fused_attention_has_its_log_sum_exp():
    attend, x = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, torch.randn(1, 2, 5, 8, device="cpu")
    check(lambda x: attend(x, x, x), x, kept=[str(attend)])


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_gradients_of_long_attention(is_causal):
    def attend(*operands):
        heads = (each.transpose(1, 2) for each in operands)
        return F.scaled_dot_product_attention(*heads, is_causal=is_causal, enable_gqa=True)

    check(attend, *(randn(1, 2100, heads, 32) for heads in (2, 1, 1)))
