"""Winograd's method gives what the direct one does, also beside a NaN, an infinity, an outlier or a window of zeros."""

import numpy as np
import pytest
import torch
from harness import Net, difference, onnx_runtime
from torch.nn import functional

ODD_VALUES = [np.nan, np.inf, -1e20, 1e8, 1e4, 3e37]


def convolution(cpu, x, weights, bias, weights_vary=False):
    net = Net()
    net.case("Conv", net.data(x), net.input(weights) if weights_vary else weights, bias, pads=[1] * 4)
    assert "winograd" in cpu.explain(net)[-1]["name"]
    return cpu.run(net.model(), net.feeds)[0], onnx_runtime(net.model(), net.feeds)[0]


def expect_near(ours, exact, scale):
    """`scale` is the sum of the magnitudes of each result's own terms."""
    is_finite = np.isfinite(exact)
    assert not difference(ours[~is_finite], np.float32(exact[~is_finite]))
    assert (np.abs(ours[is_finite] - exact[is_finite]) <= 3e-6 * scale[is_finite]).all()


@pytest.mark.parametrize("weights_vary", [False, True])
@pytest.mark.parametrize("side", [64, 31])
def test_an_odd_pixel_changes_only_the_results_whose_window_holds_it(cpu, weights_vary, side):
    """There is an image for each value, and in it a corner, an edge and two inner pixels have that value."""
    net = Net()
    x, weights, bias = net.random((len(ODD_VALUES), 32, side, side)), net.random((32, 32, 3, 3)) / 16, net.random((32,))
    for row, column in (0, 0), (side - 1, 6), (4, 4), (6, 9):
        x[:, 5, row, column] = ODD_VALUES
    ours, theirs = convolution(cpu, x, weights, bias, weights_vary)
    scale = functional.conv2d(*(torch.tensor(np.abs(each)).double() for each in (x, weights, bias)), padding=1)
    expect_near(ours, theirs, scale.numpy())
    assert np.isnan(ours[0, 0]).sum() == 4 + 6 + 9 + 9


def test_a_window_of_zeros_gives_exactly_the_bias(cpu):
    net = Net()
    mask = np.float32(net.rng.random((1, 64, 32, 32)) < 0.002)
    bias = net.random((64,))
    ours, theirs = convolution(cpu, mask, np.ones((64, 64, 3, 3), np.float32), bias)
    is_empty = theirs == bias[:, None, None]
    assert 0.1 < is_empty.mean() < 0.9
    assert ((ours == bias[:, None, None]) == is_empty).all()
    assert not difference(ours, theirs)


def check_gradients(tegula, x, gradient):
    net = Net()
    weights = net.random((gradient.shape[1], x.shape[1], 3, 3))
    net.case("tegula.ConvBackward", net.data(gradient), net.data(x), net.data(weights), pads=[1] * 4, results=2)
    assert "transform_patches" in [kernel["name"] for kernel in tegula.explain(net)]

    def exact(x, weights, gradient):
        """As sums of products, so that no library's own method has a say."""
        height, width = x.shape[2:]
        padded_x, padded_gradient = (
            np.pad(np.float64(each), [(0, 0), (0, 0), (1, 1), (1, 1)]) for each in (x, gradient)
        )
        of_x, of_weights = np.zeros(x.shape), np.zeros(weights.shape)
        for i, j in np.ndindex(3, 3):
            above = padded_gradient[..., 2 - i : 2 - i + height, 2 - j : 2 - j + width]
            of_x += np.einsum("nohw,oc->nchw", above, weights[..., i, j])
            of_weights[..., i, j] = np.einsum("nohw,nchw->oc", gradient, padded_x[..., i : i + height, j : j + width])
        return of_x, of_weights

    scales = exact(np.abs(x), np.abs(weights), np.abs(gradient))
    for ours, theirs, scale in zip(
        tegula.run(net.model(), net.feeds), exact(x, weights, gradient), scales, strict=True
    ):
        expect_near(ours, theirs, scale)


def test_gradients_beside_odd_pixels(tegula):
    """Each odd value has a channel of its own. Where the input has one, the gradient is masked, as a loss would be."""
    net = Net()
    x, gradient = net.random((2, 32, 15, 18)), net.random((2, 32, 15, 18))
    for channel, value in enumerate(ODD_VALUES[:-1]):
        x[0, channel, 0, 3 * channel] = gradient[1, channel, 14, 3 * channel] = value
    x[0, 7, 6, 6], gradient[0, :, 5:8, 5:8] = 1e8, 0
    check_gradients(tegula, x, gradient)


def test_gradients_that_meet_only_zeros_are_zero(cpu):
    net = Net()
    x, gradient = net.random((2, 32, 16, 24)), net.random((2, 32, 16, 24))
    x[..., 9:], gradient[..., :10] = 0, 0
    check_gradients(cpu, x, gradient)
