"""Attention with bounds on the keys, over several blocks of queries and of keys, against NumPy in f64."""

import numpy as np
import pytest
from harness import Net, relative_error


def attend(q, k, v, begin=0, end=None, bias=0.0, softcap=0.0):
    """`begin` and `end` broadcast to [batch, 1, queries, 1]."""
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], 1).astype(np.float64) for each in (k, v))
    key = np.arange(k.shape[2])
    visible = (key >= begin) & (key < end)
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    scores = np.where(visible, (np.tanh(scores / softcap) * softcap if softcap else scores) + bias, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(3, keepdims=True), -1e300))
    return weights @ np.nan_to_num(v) / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def operands(net, queries, keys, heads=4, shared=2, dtype=np.float32):
    arrays = [
        net.random((2, count, length, size), dtype)
        for count, length, size in [(heads, queries, 24), (shared, keys, 24), (shared, keys, 20)]
    ]
    return arrays, [net.data(each, fixed=(1, 3)) for each in arrays]


def through_own(queries):
    return np.arange(1, queries + 1)[:, None]


@pytest.mark.parametrize("kind", ["static", "symbolic"])
def test_a_causal_mask_with_a_bias_and_a_softcap(tegula, kind):
    net = Net(24, kind)
    (q, k, v), names = operands(net, 150, 150, heads=2, shared=1)
    bias = net.random((2, 1, 150, 150))
    bias[0, 0, 140] = -np.inf
    net.case("Attention", *names, is_causal=1)
    net.case("Attention", *names, net.data(bias), is_causal=1, softcap=3.0)
    expected = attend(q, k, v, end=through_own(150)), attend(q, k, v, end=through_own(150), bias=bias, softcap=3.0)
    tegula.check(net, [each.astype(np.float32) for each in expected], tolerance=2e-5)


@pytest.mark.parametrize("queries", [1, 5, 130])
def test_what_lies_past_a_sequence_in_a_kv_cache_may_be_anything(cpu, queries):
    net = Net(24, "symbolic")
    (q, k, v), names = operands(net, queries, 300)
    valid = np.array([131, 290])
    for sequence, length in enumerate(valid):
        k[sequence, :, length:] = v[sequence, :, length:] = np.nan
    net.case("Attention", *names, None, None, None, net.data(valid), is_causal=1)
    end = valid[:, None, None, None] - queries + through_own(queries)
    for flags in [], ["--no-fuse"]:  # as one kernel, and spelled out
        assert relative_error(cpu.run(net.model(), net.feeds, *flags)[0], attend(q, k, v, end=end)) < 1e-6


@pytest.mark.parametrize("window", [1, 100, 129])
def test_a_sliding_window(tegula, window):
    net, length = Net(), 270
    q, k, v = (net.random((1, length, count * 8)) for count in (2, 1, 1))
    lengths = net.input(np.array([length - 1], np.int32)), np.array(length, np.int32)
    options = {"num_heads": 2, "kv_num_heads": 1, "local_window_size": window}
    net.expose(
        net.op(
            "com.microsoft.GroupQueryAttention", *map(net.data, (q, k, v)), None, None, *lengths, results=3, **options
        )[0]
    )
    q, k, v = (each.reshape(1, length, -1, 8).swapaxes(1, 2) for each in (q, k, v))
    expected = attend(q, k, v, through_own(length) - window, through_own(length))
    tegula.check(net, [expected.swapaxes(1, 2).reshape(1, length, 16).astype(np.float32)], tolerance=2e-5)


def test_in_16_bits(tegula):
    net = Net(24)
    (q, k, v), names = operands(net, 140, 140, heads=2, dtype=np.float16)
    net.case("Attention", *names, is_causal=1)
    (result,) = tegula.run(net.model(), net.feeds)
    assert relative_error(result, attend(q, k, v, end=through_own(140))) < 2e-3


@pytest.mark.parametrize("keys", [200, 1100])  # few queries split the longer
def test_a_query_gets_the_same_bits_alone_as_among_others(cpu, keys):
    def last_rows(queries):
        net = Net(24, "symbolic")
        (q, _, _), names = operands(net, 200, keys)
        net.feeds[names[0]] = q[:, :, -queries:].copy()
        net.inputs[0].type.tensor_type.shape.dim[2].dim_param = "queries"
        net.case("Attention", *names, None, None, None, net.data(np.array([keys, keys - 30])), is_causal=1)
        return cpu.run(net.model(), net.feeds)[0][:, :, -1]

    assert np.array_equal(last_rows(1), last_rows(200)) and np.array_equal(last_rows(7), last_rows(200))


def test_neither_a_mask_nor_the_scores_are_stored(cpu):
    net = Net(24, "symbolic")
    net.case("Attention", *operands(net, 500, 500)[1], is_causal=1)
    kernels = cpu.explain(net)
    assert kernels[-1]["name"] == "flash_attention"
    assert not any("500, 500" in kernel["schedule"] or "250000" in kernel["schedule"] for kernel in kernels)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_few_queries_split_their_keys(tegula, dtype):
    net = Net(24, "symbolic")
    (q, k, v), names = operands(net, 3, 600, heads=6, dtype=dtype)
    valid, bias = np.array([200, 590]), net.random((3, 600), dtype)
    bias[1, 256:512] = bias[2] = -np.inf  # a whole part, and a whole row
    k[0, :, 200:] = v[0, :, 200:] = np.nan
    net.case("Attention", *names, net.data(bias), None, None, net.data(valid), is_causal=1)
    expected = attend(q, k, v, end=valid[:, None, None, None] - 3 + through_own(3), bias=bias)
    assert relative_error(tegula.run(net.model(), net.feeds)[0], expected) < (1e-6 if dtype == np.float32 else 2e-3)
    assert "attention_parts" in [kernel["name"] for kernel in tegula.explain(net)]


def test_attention_with_no_keys_is_an_empty_sum(tegula):
    net = Net(24)
    arrays = [net.random((1, 2, length, 8)) for length in (3, 0, 0)]
    net.case("Attention", *(net.input(x, [1, 2, name, 8]) for x, name in zip(arrays, "mnn", strict=True)), is_causal=1)
    tegula.check(net, [0 * arrays[0]])
