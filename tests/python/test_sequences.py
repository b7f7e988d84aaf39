"""Recurrent layers, and the operators on signals."""

import numpy as np
import pytest
from harness import Net, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent_layer(net, kind, steps, batch, hidden, lengths=None, peepholes=False, **settings):
    directions, rows = 2 if settings.get("direction") == "bidirectional" else 1, GATES[kind] * hidden
    most = 0.3 if hidden < 100 else 0.05  # with larger weights, rounding errors would grow from step to step
    weights = [
        net.random((directions, *shape), low=-most, high=most) for shape in [(rows, 5), (rows, hidden), (2 * rows,)]
    ]
    states = [net.data((directions, batch, hidden)) for _ in range(2 if kind == "LSTM" else 1)]
    operands = [net.data((steps, batch, 5)), *weights, lengths and net.data(np.array(lengths, np.int32)), *states]
    operands += [net.random((directions, 3 * hidden))] if peepholes else []
    net.case(kind, *operands, hidden_size=hidden, results=1 + len(states), **settings)


@pytest.mark.parametrize("kind", GATES)
def test_recurrent_layers(tegula, kind):
    net = Net(operands="symbolic")
    recurrent_layer(net, kind, 4, 7, 70, [4, 1, 0, 3, 4, 2, 4], direction="bidirectional")
    tegula.check(net)


@pytest.mark.parametrize("opset", [7, 14])
def test_options_of_recurrent_layers(interp, opset):
    net = Net(opset)
    for kind in GATES:
        recurrent_layer(net, kind, 3, 1, 9, direction="reverse", clip=0.4)
    recurrent_layer(net, "GRU", 3, 2, 20, linear_before_reset=1)
    recurrent_layer(net, "LSTM", 3, 2, 4, peepholes=True, direction="bidirectional")
    recurrent_layer(net, "LSTM", 3, 2, 4, input_forget=1)
    recurrent_layer(net, "RNN", 3, 2, 4, activations=["Relu"] * 2, direction="bidirectional")
    hard = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4, 0.6]}
    recurrent_layer(net, "LSTM", 3, 2, 4, activations=["HardSigmoid", "Relu", "HardSigmoid"], **hard)
    interp.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_wide_layers_go_step_by_step(cpu, operands):
    """A few fixed steps are written out, and any others are a loop."""
    net = Net(operands=operands)
    recurrent_layer(net, "LSTM", 70, 1, 200, peepholes=True)
    recurrent_layer(net, "LSTM", 3, 50, 192, direction="reverse")
    recurrent_layer(net, "GRU", 70, 7, 210, [70, 1, 0, 3, 69, 2, 4], direction="bidirectional")
    recurrent_layer(net, "GRU", 1, 2, 210, linear_before_reset=1)
    recurrent_layer(net, "RNN", 5, 3, 370)
    assert {kernel["name"] for kernel in cpu.explain(net) if "recurrence" in kernel["name"]} == {"recurrence_step"}
    cpu.check(net, tolerance=1e-4)


def test_a_sequence_longer_than_the_input(interp):
    net = Net()
    recurrent_layer(net, "GRU", 3, 2, 4, [2, 4])
    assert "length is out of range" in interp.refusal(net.model(), net.feeds)


def test_linear_attention_after_a_causal_convolution(tegula):
    net = Net(27, "symbolic")
    x, past = net.data((2, 40, 5), fixed=[1]), net.data((2, 40, 3))
    mixed, _ = net.case("CausalConvWithState", x, net.random((40, 1, 4)), None, past, activation="silu", results=2)
    queries, keys = net.data((2, 5, 12), fixed=[2]), net.data(net.random((2, 5, 6)) / 4, fixed=[2])
    decay, rates = net.data(net.random((2, 5, 2), high=0), fixed=[2]), net.data(net.random((2, 5, 1), low=0, high=1))
    operands = [queries, keys, net.op("Transpose", mixed, perm=[0, 2, 1]), net.data((2, 2, 3, 20)), decay, rates]
    net.case("LinearAttention", *operands, q_num_heads=4, kv_num_heads=2, results=2)
    tegula.check(net, reference)


def test_reversed_sequences(cpu):
    net = Net(operands="symbolic")
    x = net.data((4, 3, 5))
    net.case("ReverseSequence", x, net.data(np.array([4, 0, 2])))
    net.case("ReverseSequence", x, net.data(np.array([1, 3, 2, 3])), batch_axis=0, time_axis=1)
    cpu.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_fourier_transforms(interp, operands):
    net = Net(20, operands)
    real, both = net.data((3, 9, 4, 1)), net.data((3, 9, 4, 2), fixed=[3])
    for length in [None, np.array(6), np.array(11)]:
        net.case("DFT", real, length, np.array(1), onesided=1)
        net.case("DFT", both, length)
        net.case("DFT", both, length, inverse=1)
        net.case("DFT", both, length, np.array(1), inverse=1, onesided=1)
    interp.check(net, reference)


def test_a_spectrogram(cpu):
    net = Net(17, "symbolic")
    net.case("STFT", net.data((2, 300, 1)), np.array(16), net.op("HannWindow", np.array(40)))
    net.case("MelWeightMatrix", np.array(10), np.array(400), np.array(16000), np.float32(20), np.float32(7600))
    cpu.check(net, reference)


def test_a_constant_frame_has_a_phase_in_every_bin(cpu):
    """As in Kokoro's vocoder. The window is rounded, so no bin of its true transform is 0, and no phase is 0 / 0."""
    net = Net(20)
    window = np.hanning(21)[:20].astype(np.float32)
    frames = np.repeat(net.random((500, 1), low=-1, high=1), 20, axis=1)
    net.case("STFT", net.data(frames), np.array(5), window, np.array(20))
    (spectrum,) = cpu.run(net.model(), net.feeds)
    exact = np.fft.rfft(frames.astype(np.float64) * window)
    np.testing.assert_allclose(spectrum[:, 0, :, 0], exact.real, rtol=1e-5)
    assert np.isfinite(spectrum[..., 1] / spectrum[..., 0]).all()


def as_pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


# Two radices and three; a rest that is prime, and short or long; and a prime, which becomes a convolution.
@pytest.mark.parametrize("length", [400, 6000, 2 * 67, 2 * 1021, 4099])
def test_fast_fourier_transforms(cpu, length):
    net = Net(20)
    real, both = net.random((3, length - 5, 1), np.float64), net.random((2, length + 1, 2), np.float64)
    signal, spectrum = real[..., 0], both[..., 0] + 1j * both[..., 1]
    net.case("DFT", net.data(real), np.array(length), onesided=1)
    net.case("DFT", net.data(both), np.array(length))
    net.case("DFT", net.data(both), np.array(length), inverse=1)
    net.case("DFT", net.data(both), np.array(length), inverse=1, onesided=1)
    expected = [np.fft.rfft(signal, length), np.fft.fft(spectrum, length), np.fft.ifft(spectrum, length)]
    cpu.check(net, [*map(as_pairs, expected), np.fft.irfft(spectrum, length)[..., None]], 1e-11)


def test_a_fast_transform_on_each_device(tegula):
    net = Net(20, "symbolic")
    signal = net.random((3, 96, 1))
    net.case("DFT", net.data(signal, fixed=[1]))
    tegula.check(net, [as_pairs(np.fft.fft(signal[..., 0].astype(np.float64))).astype(np.float32)])


def test_a_length_that_varies_is_limited(interp):
    net = Net(20, "symbolic")
    net.case("DFT", net.data((1, 5000, 1)))
    assert "at most 4096 points, unless the model fixes" in interp.refusal(net.model(), net.feeds)
