"""Whatever the backend cannot take stays with PyTorch, with the reason in the report."""

import pytest
import torch
from torch.nn import functional as F
from torch_harness import DEVICE, Pair, assert_same, check, compiled, fresh_compiler  # noqa: F401

import tegula
import tegula.torch
from tegula import _core
from tegula.torch import decompositions, program
from tegula.torch.lowering import LOWERINGS


def reasons_in(reports):
    return {op.operator: op.reason for report in reports for op in report.ops if op.reason}


def positive_definite(x):
    return x @ x.mT + torch.eye(4, device=x.device)


def log_density(x):
    return torch.distributions.MultivariateNormal(x[0], positive_definite(x), validate_args=False).log_prob(x)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (lambda x: torch.linalg.inv(positive_definite(x)) * 2, "aten.linalg_inv_ex"),
        (lambda x: torch.linalg.solve(positive_definite(x), x) * 2, "aten._linalg_solve_ex"),
        (lambda x: torch.linalg.cholesky(positive_definite(x)) * 2, "aten.linalg_cholesky_ex"),
        (log_density, "aten.linalg_cholesky_ex"),
    ],
)
def test_linear_algebra(function, kept, requires_grad):
    reports = check(function, torch.randn(4, 4, requires_grad=requires_grad), kept=None, tolerance=1e-4)
    assert reasons_in(reports)[kept] == "this operator" and "aten.mm" not in reasons_in(reports)


def test_a_singular_matrix_still_raises():
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(lambda x: torch.linalg.inv(x * 0))(torch.ones(3, 3))


@pytest.mark.parametrize(
    "function",
    [lambda x: (x.sin().view([2] * 5 + [1] * 4) * 2).flatten().cos(), lambda x: torch.kron(x.sin(), x).cos()],
    ids=["view", "kron"],
)
def test_more_than_eight_axes(function):
    reasons = reasons_in(check(function, torch.randn([2] * 5, requires_grad=True), kept=None))
    assert set(reasons.values()) == {"tensors of more than 8 axes"} and "aten.sin" not in reasons


@pytest.mark.parametrize("requires_grad", [False, True])
def test_jagged_tensors(requires_grad):
    def layer(x, w):
        return F.layer_norm(F.linear(x, w).relu(), [6]) * 2

    function, w = compiled(layer), torch.randn(6, 4, requires_grad=requires_grad)
    for lengths in [(2, 5), (3, 1, 4)]:
        x = torch.nested.nested_tensor([torch.randn(length, 4) for length in lengths], layout=torch.jagged)
        with tegula.torch.reports() as reports:
            actual, expected = (each(x, w).values() for each in (function, layer))
            assert_same(actual, expected)
            if requires_grad:
                assert_same(*(torch.autograd.grad(each.sin().sum(), w) for each in (actual, expected)), 1e-4)
        assert reports[0].share > 0.9 and not any(op.failed for report in reports for op in report.ops)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1,
        lambda x: torch.fft.rfft(x * 2).conj().imag.exp(),
        lambda x: x.to(torch.float8_e4m3fn).float() * 2,
        lambda x: (x * 2).view(torch.int32) + 1,
        lambda x: x * 2 + torch.ones(4, device="meta").sin().numel(),
    ],
    ids=["cond", "complex", "float8", "bits", "meta"],
)
def test_other_kinds_of_op_and_tensor(function):
    assert any(not op.reason for op in check(function, torch.randn(3, 4), kept=None)[0].ops)


# No known input makes Tegula fail, so the tests below break it.


def chain(x):
    return (x.sin() + 1).tanh().exp()[1:] * x.shape[0]


def check_failure(function, *arguments, **options):
    """Gives the reasons of the ops that failed."""
    pair = Pair(function, may_fail=True, **options)
    with pytest.warns(UserWarning, match="Tegula failed"):
        reports = pair.check(*arguments, kept=None)
    assert pair.check(*arguments, kept=None) == reports
    return {op.operator: op.reason for report in reports for op in report.ops if op.failed}


def broken(*arguments, **keywords):
    raise ValueError("broken")


@pytest.mark.parametrize(
    ("lowering", "quoted"),
    [
        (broken, "ValueError: broken"),
        (lambda call, x: x.op("tanh", x), "tanh takes 1 operands"),
        (lambda call, x: x.slice(0, 1, 2), "to have the shape [5], not [2]"),
    ],
    ids=["raises", "ill-formed", "misshapen"],
)
def test_only_the_op_that_fails_to_compile_is_left(monkeypatch, lowering, quoted):
    monkeypatch.setitem(LOWERINGS, "aten.tanh.default", lowering)
    failed = check_failure(chain, torch.randn(5, requires_grad=True))
    assert list(failed) == ["aten.tanh"] and quoted in failed["aten.tanh"]


def test_a_decomposition_that_fails_leaves_its_op_whole(monkeypatch):
    monkeypatch.setitem(decompositions.decompositions(), torch.ops.aten.elu.default, broken)
    failed = check_failure(lambda x: F.elu(x * 2), torch.randn(5))
    assert list(failed) == ["aten.elu"] and "ValueError: broken" in failed["aten.elu"]


def test_a_graph_that_cannot_be_split_is_left_whole(monkeypatch):
    monkeypatch.setattr(program, "Split", broken)
    assert {"aten.sin", "aten.tanh", "aten.exp"} < check_failure(chain, torch.randn(5)).keys()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_partition_that_fails_as_it_runs_draws_and_updates_nothing_twice(monkeypatch, dynamic):
    def refuse(*arguments):
        raise tegula.Error("no room", "device")

    def update(x, y):
        y.add_(torch.rand(y.shape, device=y.device))
        return chain(x.t() + y.sum()).lgamma().cos()

    monkeypatch.setattr(_core.Stage, "__call__", refuse)
    failed = check_failure(update, torch.randn(3, 5, requires_grad=True), torch.randn(4), dynamic=dynamic)
    assert all("no room" in failed[name] for name in ("aten.sin", "aten.cos", "aten.tanh_backward"))


@pytest.mark.skipif(DEVICE != "cpu", reason="on CUDA, PyTorch's own check ends the process's use of the GPU")
def test_a_callers_error_is_no_failure_of_tegulas():
    function, x = compiled(F.nll_loss), torch.randn(2, 3)
    with tegula.torch.reports() as reports:
        with pytest.raises(IndexError, match="Target 3 is out of bounds"):
            function(x, torch.tensor([0, 3]))
        assert_same(function(x, torch.tensor([0, 2])), F.nll_loss(x, torch.tensor([0, 2])))
    assert not reasons_in(reports)
