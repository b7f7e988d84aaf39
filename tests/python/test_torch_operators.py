"""A plugin's operators as PyTorch's."""

import pytest
import torch
from harness import BINARIES
from torch_harness import Pair, assert_same, compiled, fresh_compiler, outcome  # noqa: F401

import tegula
import tegula.torch

OPS = tegula.load_plugin(BINARIES.parent / "lib" / "libgradients_plugin.so").ops
wave = tegula.torch.register_op("tests::wave", OPS["test.Wave"], backward=OPS["test.WaveBackward"])
diff = tegula.torch.register_op("tests::diff", OPS["test.Diff"], backward=OPS["test.DiffBackward"])


def layer(x, w, sine=wave):
    return sine(x @ w, frequency=2).relu()


def test_in_eager_mode_it_has_the_values_and_gradients_of_its_formula():
    x, w, row = (torch.randn(shape, requires_grad=True) for shape in [(5, 7), (7, 3), (40,)])
    plain = outcome(lambda x, w: layer(x, w, lambda y, frequency: (y * frequency).sin()), None, (x, w))
    assert_same(outcome(layer, None, (x, w)), plain)
    assert_same(outcome(torch.ops.tests.diff, None, (row,)), outcome(torch.diff, None, (row,)))
    assert_same(wave(x), x.sin())


def test_under_the_backend_it_joins_the_products_kernel():
    forward, backward = Pair(layer).check(torch.randn(20, 7, requires_grad=True), torch.randn(7, 9, requires_grad=True))
    assert [len(kernels) for kernels in forward.explain()] == [1]
    assert "tests.wave_backward" in {op.operator for op in backward.ops}


def test_sizes_may_vary():
    pair = Pair(lambda x: diff(wave(x)) * 2, dynamic=True)
    for length in (40, 9):
        pair.check(torch.randn(length, requires_grad=True))


def test_the_backward_may_be_a_function():
    sine = tegula.torch.register_op("tests::sine", OPS["test.Wave"], backward=lambda gradient, x: gradient * x.cos())
    x = torch.randn(9, requires_grad=True)
    assert_same(outcome(compiled(lambda x: sine(x)), None, (x,)), outcome(torch.sin, None, (x,)))


def test_what_does_not_fit_is_named():
    with pytest.raises(tegula.Error, match=r"must take 2 inputs.*test\.Diff takes 1"):
        tegula.torch.register_op("tests::wrong", OPS["test.Wave"], backward=OPS["test.Diff"])
    with pytest.raises(TypeError, match="one of a plugin's ops"):
        tegula.torch.register_op("tests::wrong", torch.sin)
    with pytest.raises(tegula.Error, match="registered with outputs=2"):
        tegula.torch.register_op("tests::pair", OPS["test.Wave"], outputs=2)(torch.ones(3))
