"""Runs a function or a module in eager mode and under the backend, and compares all that a caller can see."""

import copy
import os

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tegula.torch

DEVICE = os.environ.get("TEGULA_TORCH_DEVICE", "cpu")
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.device(DEVICE) if DEVICE != "cpu" else torch.enable_grad():
        yield


def compiled(function, **options):
    return torch.compile(function, backend="tegula", **options)


def assert_same(actual, expected, tolerance=None):
    """Floats may differ by a share of the tensor's largest element."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        finite = theirs.detach()[theirs.isfinite()]
        share = (tolerance or TOLERANCES.get(theirs.dtype, 0)) if theirs.is_floating_point() else 0
        limit = share * max(float(finite.abs().max()), 1e-3) if share and finite.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, equal_nan=True)
        long = [axis for axis, extent in enumerate(theirs.shape) if extent > 1 and theirs.numel()]
        assert [ours.stride(axis) for axis in long] == [theirs.stride(axis) for axis in long]


def outcome(function, module, arguments):
    """The results, the arguments and buffers afterwards, and the gradients of a random sum of the results."""
    torch.manual_seed(1)
    results = [each for each in tree_leaves(function(*arguments)) if isinstance(each, torch.Tensor)]
    state = [*tree_leaves(arguments), *(module.state_dict(keep_vars=True).values() if module else [])]
    leaves = [each for each in state if isinstance(each, torch.Tensor) and each.is_leaf and each.requires_grad]
    ends = [each for each in results if each.requires_grad]
    weights = [torch.randn(each.shape).to(each) for each in ends]
    if ends:
        torch.autograd.backward(ends, weights)
    gradients = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    return results, state, gradients


def copied(tensor):
    twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    return twin.set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    ).requires_grad_(tensor.requires_grad)


class Pair:
    """A function in eager mode, and under the backend. A module is copied."""

    def __init__(self, function, tolerance=None, may_fail=False, **options):
        self.module = function if isinstance(function, torch.nn.Module) else None
        self.twin = copy.deepcopy(self.module)
        self.eager, self.compiled = self.twin if self.module else function, compiled(function, **options)
        self.tolerance, self.may_fail = tolerance, may_fail

    def check(self, *arguments, kept=()):
        """`kept` names all the operators that may be left to PyTorch. Returns the reports."""
        expected = outcome(self.eager, self.twin, tree_map_only(torch.Tensor, copied, arguments))
        with tegula.torch.reports() as reports:
            actual = outcome(self.compiled, self.module, arguments)
        assert_same(actual[:2], expected[:2], self.tolerance)
        # A gradient that is 0 in theory, as that of a bias before a norm, is judged beside the others.
        largest = max(
            (float(each.abs().nan_to_num(0, 0).max()) for each in expected[2] if each is not None and each.numel()),
            default=0,
        )
        for ours, theirs in zip(actual[2], expected[2], strict=True):
            if theirs is not None and self.module and float(theirs.abs().max()) < 1e-2 * largest:
                torch.testing.assert_close(
                    ours, theirs, rtol=0, atol=1e-2 * largest * (self.tolerance or TOLERANCES[theirs.dtype]) * 10
                )
            else:
                assert_same(ours, theirs, self.tolerance)
        assert reports
        assert self.may_fail or not [op for report in reports for op in report.ops if op.failed]
        left = {op.operator for report in reports for op in report.ops if op.reason} - {"aten.copy_"}
        # On CUDA, PyTorch also keeps arithmetic on the host's scalars, and attention with dropout.
        assert kept is None or DEVICE != "cpu" or left == set(kept), "\n".join(map(str, reports))
        return reports


def check(function, *arguments, kept=(), tolerance=None, **options):
    return Pair(function, tolerance, **options).check(*arguments, kept=kept)
