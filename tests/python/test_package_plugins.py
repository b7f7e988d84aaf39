"""A plugin's kernels and operators, called on arrays."""

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import require_device
from programs import BUILD, model_bytes

import tegula

KERNELS, OPERATORS = BUILD / "lib/libkernels_plugin.so", BUILD / "lib/liboperators_plugin.so"
X = np.arange(1, 101, dtype=np.float32)


@pytest.fixture(scope="module")
def kernels():
    return tegula.load_plugin(KERNELS).kernels


@pytest.fixture(scope="module")
def ops():
    return tegula.load_plugin(str(OPERATORS)).ops


@pytest.mark.parametrize("device", ["cpu", "interp", "sim:cube", "cuda"])
def test_a_kernel_writes_a_strided_array_in_place(device):
    require_device(device)
    x, w, whole = X.reshape(20, 5), X.reshape(20, 5).T[:, ::-1], np.zeros((20, 40), np.float32)
    tegula.load_plugin(KERNELS, device, threads=2).kernels["linear"](x, w, whole[:, ::2])
    assert np.array_equal(whole[:, ::2], x @ w) and not whole[:, 1::2].any()


@pytest.mark.parametrize(
    ("a", "dtype"),
    [(0.5, np.float32), (2**40, np.int64), (np.float64(0.1), np.float64), (np.int8(-1), np.int8)]
    + [(half(2), half) for half in (np.float16, ml_dtypes.bfloat16)],
)
def test_a_scalar_has_the_type_passed(kernels, a, dtype):
    y = np.ones(100, dtype)
    kernels["axpy"](a, X.astype(dtype), y)
    np.testing.assert_allclose(y.astype(float), a * X.astype(float) + 1, rtol=1e-15)


def test_tensors_lists_and_overlaps(kernels):
    x, y = torch.tensor(X), torch.zeros(100)
    kernels["total"](y, [x, X, x])
    assert torch.equal(y, 3 * x)
    kernels["total"](y, x, x)
    kernels["axpy"](2.0, y, y)
    assert torch.equal(y, 6 * x)


def test_autograd_is_told_what_a_kernel_wrote(kernels):
    w, x, y = torch.ones(100, requires_grad=True), torch.tensor(X), torch.zeros(100)
    of_read, of_written = (w * x).sum(), (w * y).sum()
    kernels["axpy"](2.0, x, y)
    assert torch.equal(torch.autograd.grad(of_read, w)[0], x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_written.backward()


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "message"),
    [
        ("axpy", (1.0, X), "argument", "takes 3 arguments, got 2"),
        ("axpy", (X, X, X), "argument", 'argument 1 of kernel "axpy" must be a number'),
        ("axpy", (1.0, X, "y"), "argument", 'argument 3 of kernel "axpy": expected an array, got str'),
        ("axpy", (1.0, X, np.broadcast_to(X, (100,))), "argument", "argument 3 .* read-only"),
        ("axpy", (1.0, X, torch.ones(100, requires_grad=True)), "argument", "argument 3 .* requires a gradient"),
        ("axpy", (2**63, X, X), "argument", "does not fit in int64"),
        ("axpy", (1.0, X, X.astype(float)), "trace", "kernels.cpp:"),
        ("checked", (-X,), "fault", "the first element is positive"),
    ],
)
def test_a_wrong_call_of_a_kernel(kernels, name, arguments, kind, message):
    with pytest.raises(tegula.Error, match=message) as caught:
        kernels[name](*arguments)
    assert caught.value.kind == kind


def test_operators_make_their_results(ops):
    for exponent in (2, 0.5, np.float32(3)):
        np.testing.assert_allclose(ops["test.Power"](X, exponent=exponent), X**exponent, rtol=1e-5, strict=True)
    np.testing.assert_allclose(ops["test.Power"](X.reshape(4, 25).T), X.reshape(4, 25).T, rtol=1e-5)
    x = torch.tensor(X)
    differences, sums = ops["test.Lagged"](x, lag=3)
    assert torch.equal(differences, x[3:] - x[:-3]) and torch.equal(sums, x[3:] + x[:-3])


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ((X, X), {}, "takes 1 input, got 2"),
        ((X,), {"step": 1}, r"no attribute 'step'; it has \['lag'\]"),
        ((X,), {"lag": 1.5}, "attribute 'lag'"),
        ((X,), {"lag": None}, "attribute 'lag'"),
        ((X.reshape(4, 25),), {}, "Lagged of a rank other than 1"),
        (([1.0],), {}, "expected an array, got list"),
    ],
)
def test_a_wrong_call_of_an_operator(ops, inputs, attributes, message):
    with pytest.raises(tegula.Error, match=message):
        ops["test.Lagged"](*inputs, **attributes)


def test_a_model_takes_plugins_and_their_paths():
    model = model_bytes("cube (float[n] x) => (float[n] y) { y = test.Power<exponent = 3.0>(x) }")
    for plugins in ([KERNELS, OPERATORS], [tegula.load_plugin(OPERATORS)], str(OPERATORS)):
        np.testing.assert_allclose(tegula.load(model, plugins=plugins).run({"x": X})["y"], X**3, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.so", "cannot load"), ("libtegula.so", "not a Tegula plugin"), ("libfuture_plugin.so", "version 1000")],
)
def test_a_library_that_cannot_be_used(name, message):
    with pytest.raises(tegula.Error, match=message):
        tegula.load_plugin(BUILD / "lib" / name)
