"""Results that a tolerance would pass, but that a floor, a comparison or a NaN shows to be wrong."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch_harness import compiled, fresh_compiler  # noqa: F401

import tegula.torch

floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
halves = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def run(function, *arguments, kept=(), **options):
    """Under the backend. `kept` names the operators that may be left to PyTorch."""
    with tegula.torch.reports() as reports:
        results = compiled(function, fullgraph=True, **options)(*arguments)
    assert {op.operator for report in reports for op in report.ops if op.reason} <= set(kept), str(reports[0])
    return results


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def check_exactly(function, *arguments, **options):
    assert_equal(run(function, *arguments, **options), function(*arguments))


@pytest.mark.parametrize(
    ("dtype", "base", "exponents"),
    [
        (torch.float32, 2, range(-149, 128)),
        (torch.float64, 2, range(-1074, 1024)),
        (torch.bfloat16, 2, range(-126, 128)),
        (torch.float32, 10, range(11)),
        (torch.float64, 10, range(23)),
        (torch.float32, 3, range(16)),
        (torch.float64, 3, range(34)),
    ],
)
def test_whole_powers_and_their_logarithms(dtype, base, exponents):
    def there_and_back(powers, exponents):
        made = [base**exponents, torch.full_like(exponents, base) ** exponents]
        if base == 2 and exponents.is_cpu:  # these stay with PyTorch, whose exp2 is not exact on a GPU
            made += [exponents.exp2(), torch.ones_like(exponents).ldexp(exponents.int())]
        return made, {2: [powers.log2()], 10: [powers.log10()], 3: []}[base]

    powers = torch.tensor([float(base**each) for each in exponents], dtype=dtype)
    exponents = torch.tensor(exponents, dtype=dtype)
    made, logarithms = run(there_and_back, powers, exponents, kept=["aten.exp2", "aten.ldexp.Tensor"])
    assert_equal((made, logarithms), ([powers] * len(made), [exponents] * len(logarithms)))


@floats
def test_whole_roots_and_quotients(dtype):
    def undone(x):
        roots = (x * x).sqrt(), (x * x) ** 0.5, torch.stack([3 * x, 4 * x]).norm(dim=0) / 5
        return *roots, x * 49 / 49, x * x / x, x**3 / x**2, x.lerp(x * 0.1, 0.0), (x * 0.1).lerp(x, 1.0)

    x = torch.arange(1, 200, dtype=dtype)
    results = run(undone, x)
    assert_equal(results, (x,) * len(results))


@floats
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_mean_of_equal_numbers(dtype, dynamic):
    def means(x):
        pools = F.avg_pool2d(x, 7), F.avg_pool2d(x, (41, 1)), F.adaptive_avg_pool2d(x, 1)
        return *pools, x.mean(2), x.mean(3), x.var((2, 3)), F.layer_norm(x, x.shape[2:])

    x = torch.arange(1, 60, dtype=dtype).view(1, -1, 1, 1).repeat(1, 1, 41, 49)
    *averages, variance, normalised = run(means, x, dynamic=dynamic)
    assert_equal(averages, [x[0, :, 0, 0].view(-1, *[1] * (each.ndim - 2)).expand_as(each) for each in averages])
    assert not variance.any() and not normalised.any()


@halves
def test_a_scalar_is_rounded_to_16_bits_where_eager_mode_rounds_it(dtype):
    def with_scalars(x):
        return [(x % s, x.fmod(s), s % x, x - s, x + s, s - x, x * s, x == s, x > s) for s in (1.7, 0.1, scalar)]

    x, scalar = torch.tensor([3.40625, 1.7, -1.7, 0.1, 0.5, 100], dtype=dtype), torch.tensor(1.7)
    check_exactly(with_scalars, x)


def test_a_zero_quotient_or_remainder_has_eagers_sign():
    x, y = torch.tensor([-1.0, 1, 0, -0.0, 0, -3]), torch.tensor([-3.0, 3, -3, -3, 3, -math.inf])
    check_exactly(lambda x, y: (1 / (x // y), 1 / (x % y), 1 / x.fmod(y)), x, y)


def test_sums_of_bools_and_bytes_are_eagers():
    def summed(flags, places):
        one = torch.zeros_like(flags[:1])
        scattered = one.index_put((places,), flags, True), one.scatter_add(0, places, flags)
        wrapped = (flags * 300.0).sum(dtype=torch.uint8), (flags[:3] * -1.0).cumsum(0, dtype=torch.uint8)
        sums = flags.sum(dtype=torch.bool), flags.view(2, -1).sum(1, dtype=torch.bool), (~flags).sum(dtype=torch.bool)
        return *sums, *scattered, one.index_add(0, places, flags), *wrapped

    check_exactly(summed, torch.ones(512, dtype=torch.bool), torch.zeros(512, dtype=torch.int64))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("alpha", "beta"), [(0, 1), (0.0, 2.0), (3, 0), (1.0, 0.0), (0, 0)])
def test_a_factor_of_zero_hides_a_nan(alpha, beta, dynamic):
    def sums(c, a, **factors):
        batched = torch.baddbmm(c, a[None], a[None], **factors)[0]
        return torch.addmm(c, a, a, **factors), batched, torch.addmv(c, a, a[0], **factors).expand(4, 4)

    c, a = torch.full([4], 5.0 if beta else math.nan), torch.full([4, 4], 2.0 if alpha else math.nan)
    expected = torch.full([4, 4], 16.0 * alpha + 5.0 * beta)
    assert_equal(run(lambda c, a: sums(c, a, alpha=alpha, beta=beta), c, a, dynamic=dynamic), (expected,) * 3)


def test_attention_in_bf16_is_about_as_accurate_as_eagers():
    """A head size of 8 gives a scale that is no power of two, and would round the queries again."""
    operands = [(torch.randn(4, 4, 16, 8) * 5).bfloat16() for _ in range(3)]
    attend = F.scaled_dot_product_attention
    exact = attend(*(each.double() for each in operands))
    assert (run(attend, *operands) - exact).norm() < 2 * (attend(*operands) - exact).norm()
