"""The attention operators, and those that ONNX Runtime's optimiser writes."""

import itertools

import numpy as np
import pytest
from harness import UNSUPPORTED, Net, onnx_runtime, relative_error
from onnx.helper import tensor_dtype_to_np_dtype
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from test_models import minilm, sentences  # noqa: F401

MS = "com.microsoft."


def ints(*values):
    return np.array(values, np.int32)


def decoder_attention(operands):
    net = Net(23, operands)
    q, k, v = (net.data((2, 20, width), fixed=[2]) for width in [64, 32, 32])
    past = [net.data((2, 2, 5, 16), fixed=[1, 3]) for _ in range(2)]
    mask = net.random((2, 1, 20, 25), np.bool_)
    mask[0, 0, 3] = False
    net.case("Attention", q, k, v, net.data(mask), *past, q_num_heads=4, kv_num_heads=2, is_causal=1, results=3)
    return net


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_attention(tegula, operands):
    tegula.check(decoder_attention(operands))


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_attention_is_one_kernel(cpu, operands):
    names = [kernel["name"] for kernel in cpu.explain(decoder_attention(operands))]
    assert [name for name in names if "matmul" in name or "attention" in name or "exp" in name] == ["flash_attention"]


def test_a_mask_does_not_hide_a_nan(cpu):
    net = Net(23)
    x = net.random((1, 1, 2, 4))
    net.case("Attention", net.data(x * np.float32("nan")), x, x, np.array([[True, False], [False, False]]))
    cpu.check(net, [np.array([[[[np.nan] * 4, [0] * 4]]], np.float32)])


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("operands", ["static", "named"])
def test_every_mask_that_broadcasts(interp, opset, operands):
    """ONNX Runtime takes few of these shapes, so it gets each mask in full."""
    whole = (2, 2, 3, 5)
    shapes = [()] + [
        shape for rank in range(1, 5) for shape in itertools.product(*[(1, extent) for extent in whole[-rank:]])
    ]
    ours, theirs = Net(opset), Net(opset)
    q, k, v = (ours.random((2, 2, length, 4)) for length in (3, 5, 5))
    for index, (shape, dtype) in enumerate(itertools.product(shapes, [np.float32, np.bool_])):
        mask = ours.random(shape, dtype)
        names = [f"mask{index}_{axis}" for axis in range(mask.ndim)] if operands == "named" else None
        causal = index // 2 % 2
        ours.case("Attention", ours.data(q), k, v, ours.input(mask, names), is_causal=causal)
        theirs.case("Attention", theirs.data(q), k, v, np.broadcast_to(mask, whole), is_causal=causal)
    interp.check(ours, onnx_runtime(theirs.model(), theirs.feeds))


def test_a_mask_with_one_column_serves_every_key(tegula):
    net = Net(23)
    values = np.float32([10, 20, 30, 40]).reshape(1, 1, 4, 1)
    net.case("Attention", net.data(0 * values[:, :, :1]), 0 * values, values, net.data(np.float32([[0]])))
    tegula.check(net, [np.float32([[[[25]]]])])


def test_a_short_mask_hides_the_other_keys_from_opset_24(interp):
    def masked(opset, mask):
        net = Net(opset, "symbolic")
        net.case("Attention", net.data((1, 1, 2, 4)), net.data((1, 1, 5, 4)), net.data((1, 1, 5, 4)), net.data(mask))
        return net

    mask = np.float32([[0, 1, 2], [2, 0, 1]])
    padded = masked(24, np.pad(mask, [(0, 0), (0, 2)], constant_values=-np.inf))
    interp.check(masked(24, mask), onnx_runtime(padded.model(), padded.feeds))
    assert "to broadcast" in interp.refusal(masked(23, mask).model(), masked(23, mask).feeds)


def test_causal_attention_ends_at_the_last_valid_key(tegula):
    net = Net(24)
    values, valid = np.float32([10, 20, 30, 40, 0, 0]).reshape(1, 1, 6, 1), net.data(np.int64([4]))
    net.case("Attention", net.data(0 * values[:, :, :1]), 0 * values, values, None, None, None, valid, is_causal=1)
    tegula.check(net, [np.float32([[[[25]]]])])


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_attention_on_an_outside_cache(cpu, operands):
    net = Net(24, operands)
    valid = np.int64([7, 4, 2, 0])
    keys = net.random((4, 2, 7, 8))
    keys[1, :, 4:] = np.nan
    keys, values = net.data(keys, fixed=[1, 3]), net.data((4, 2, 7, 8), fixed=[1, 3])
    for queries, causal, masks in [(1, 1, False), (3, 1, False), (3, 1, True), (3, 0, False)]:
        mask = net.data((queries, 7)) if masks else None
        q = net.data((4, 4, queries, 8), fixed=[1, 3])
        net.case("Attention", q, keys, values, mask, None, None, net.data(valid), is_causal=causal)
    cpu.check(net)


def test_rotations_and_norms(tegula):
    net = Net(23, "symbolic")
    x, positions = net.data((2, 5, 24), fixed=[2]), net.data(net.random((2, 5), np.int64, 0, 9))
    tables = net.random((10, 3)), net.random((10, 3))
    net.case("RotaryEmbedding", x, *tables, positions, num_heads=3, rotary_embedding_dim=6, interleaved=1)
    net.case(MS + "RotaryEmbedding", x, net.data(np.array([4])), *tables)
    net.case(MS + "RotaryEmbedding", net.data((2, 3, 5, 6), fixed=[3]), positions, *tables)
    net.case("RMSNormalization", x, net.random((24,)))
    tegula.check(net)


@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_its_projections(interp, causal):
    net = Net(17, "symbolic")
    x, weights, bias = net.data((2, 5, 7)), net.random((7, 24)) / 3, net.random((24,))
    settings = {"num_heads": 2, "unidirectional": causal}
    left_padded = ints([0, 0, 1, 1, 1], [1, 1, 1, 1, 0])
    for mask in [None, ints(3, 5), ints(4, 5, 0, 0), left_padded[:, ::-1] | ints(1, 0, 0, 0, 0)]:
        net.case(MS + "Attention", x, weights, bias, None if mask is None else net.data(mask), **settings)
    unequal = {"qkv_hidden_sizes": [6, 6, 12], "scale": 0.3}
    net.case(MS + "Attention", x, weights, bias, None, None, net.data((1, 2, 5, 5)), **unequal, **settings)
    mask = net.data(np.concatenate([ints([0, 1, 1], [1, 0, 1]), left_padded], 1))
    net.case(MS + "Attention", x, weights, bias, mask, net.data((2, 2, 2, 3, 4), fixed=[0]), results=2, **settings)
    net.case(MS + "Attention", x, weights, bias, results=2, **settings)
    interp.check(net)


def test_multi_head_attention(interp):
    net = Net(17, "symbolic")
    q, k, v, bias = net.data((2, 3, 8)), net.data((2, 5, 8)), net.data((2, 5, 12)), net.random((28,))
    kind, cached = MS + "MultiHeadAttention", [net.data((2, 2, 6, 4)) for _ in range(2)]
    for mask in [ints(2, 5), net.random((2, 5), np.int32, 0, 1) | ints(1, 0, 0, 0, 0)]:
        net.case(kind, q, k, v, bias, net.data(mask), net.data((2, 1, 3, 5)), num_heads=2)
    net.case(kind, q, *cached, num_heads=2)
    net.case(kind, q, *cached, bias[:24], num_heads=2)
    net.case(kind, q, q, q, bias[:24], None, None, *cached, num_heads=2, unidirectional=1, results=3)
    interp.check(net)


@pytest.mark.parametrize("operands", ["static", "symbolic"])
def test_unidirectional_attention_with_any_number_of_keys(interp, operands):
    net = Net(17, operands)
    for queries, keys, past in itertools.product([1, 3, 5], [1, 3, 5], [0, 2]):
        q, k, v = (net.data((2, length, 8)) for length in (queries, keys, keys))
        cache = [net.data((2, 2, past, 4)) if past else None for _ in range(2)]
        mask = net.data(net.random((2, past + keys), np.int32, 0, 1) | (np.arange(past + keys) == 0))
        settings = {"num_heads": 2, "unidirectional": 1, "results": 3}
        net.case(MS + "MultiHeadAttention", q, k, v, None, None, None, *cache, **settings)
        net.case(MS + "MultiHeadAttention", q, k, v, None, mask, None, *cache, mask_filter_value=-1.5, **settings)
    interp.check(net)


def grouped_attention(net, totals, length, past, packed=False, extra=(), **settings):
    batch = len(totals)
    widths = [128, None, None] if packed else [64, 32, 32]
    operands = [width and net.data((batch, length, width), fixed=[2]) for width in widths]
    operands += [None if past is None else net.data((batch, 2, past, 16), fixed=[1, 3]) for _ in range(2)]
    operands += [net.data(ints(*totals) - 1), np.array(max(totals), np.int32), *extra]
    return net.op(MS + "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, results=3, **settings)


def test_grouped_attention(tegula):
    net = Net(17, "symbolic")
    net.expose(*grouped_attention(net, [7, 7], 1, 6, extra=[net.random((9, 8)), net.random((9, 8))], do_rotary=1))
    tegula.check(net)


def test_options_of_grouped_attention(interp):
    net = Net(17, "symbolic")
    tables = [net.random((12, 8)), net.random((12, 8))]
    net.expose(*grouped_attention(net, [5, 5], 5, None, packed=True, extra=tables, do_rotary=1, rotary_interleaved=1))
    net.expose(*grouped_attention(net, [5], 5, 0, softcap=1.5, scale=0.4))
    net.expose(*grouped_attention(net, [9], 3, 6, local_window_size=4, smooth_softmax=1))
    net.expose(*grouped_attention(net, [5], 5, None, causal=0))
    net.expose(*grouped_attention(net, [9], 3, 6, extra=[None] * 3 + [net.data((1, 4, 3, 9)), net.random((4,))]))
    # What lies past a sequence's end in the cache is unspecified.
    net.expose(grouped_attention(net, [7, 3], 1, 6, extra=tables, do_rotary=1)[0])
    net.expose(grouped_attention(net, [4], 1, 10)[0])
    interp.check(net)


@pytest.mark.parametrize("window", [-1, 0, 1, 2, 9])
def test_windows_of_grouped_attention(cpu, window):
    net = Net(17, "symbolic")
    net.expose(grouped_attention(net, [5, 2], 5, None, local_window_size=window)[0])  # a prompt that is padded
    net.expose(grouped_attention(net, [7, 3], 1, 6, local_window_size=window, smooth_softmax=1)[0])
    cpu.check(net)


def test_the_defaults_are_those_of_onnx_runtime(interp):
    """Each operator with only the attributes and inputs that it must have, where no other test has it so."""
    net = Net(17)
    small, scale = net.data(net.random((2, 5, 8)) * np.float32(1e-6)), net.random((8,))
    net.case(MS + "SkipLayerNormalization", small, small, scale)
    net.case(MS + "SkipSimplifiedLayerNormalization", small, net.data(np.zeros((5, 8), np.float32)), scale)
    net.case("SimplifiedLayerNormalization", small, scale)
    words, tables = net.data(net.random((2, 5), np.int32, 0, 4)), net.random((2, 5, 8)) * np.float32(1e-6)
    net.case(MS + "EmbedLayerNormalization", words, None, *tables, None, scale, scale, results=2)
    for flags in itertools.product([0, 1], repeat=4):
        settings = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
        given = {name: 1 for name in settings if settings[name]}
        net.case(MS + "FusedMatMul", net.data((3, 3, 3, 3)), net.data((3, 3, 3, 3)), **given)
    for activation in ["Relu", "Sigmoid", "Tanh"]:
        net.case(MS + "FusedGemm", net.data((3, 8)), net.random((8, 8)), scale, activation=activation)
        net.case(MS + "FusedConv", net.data((1, 2, 4, 4)), net.random((3, 2, 3, 3)), activation=activation)
    x, tables = net.data((2, 5, 24)), net.random((2, 10, 3))
    for positions in [np.array(2), np.array([2]), net.random((2, 5), np.int64, 0, 9)]:
        for settings in [{}, {"interleaved": 1}, {"num_heads": 4}, {"num_heads": 2, "rotary_embedding_dim": 6}]:
            net.case(MS + "RotaryEmbedding", x, net.data(positions), *tables, **settings)
    integers, scales = net.random((3, 3, 3), np.uint8, 0, 255), np.float32([0.01, 0.02, 0.04])
    net.case(MS + "DequantizeLinear", net.data(integers), scales, np.uint8([1, 2, 3]))
    net.case(MS + "QuantizeLinear", net.data((3, 3, 3)), scales, np.uint8([100, 120, 130]))
    interp.check(net, tolerance=1e-4)


def test_fused_layers(interp):
    net = Net(17, "symbolic")
    x, skip = net.data((2, 5, 8)), net.data((1, 5, 8))
    scale, shift, bias = (net.random((8,)) for _ in range(3))
    for kind, operands in [
        ("Gelu", []),
        ("BiasGelu", [bias]),
        ("FastGelu", [bias]),
        ("FastGelu", []),
        ("QuickGelu", []),
    ]:
        net.case(MS + kind, x, *operands)
    net.expose(*net.op(MS + "SkipLayerNormalization", x, skip, scale, shift, bias, results=4)[::3])
    net.expose(*net.op(MS + "SkipSimplifiedLayerNormalization", x, skip, scale, bias, epsilon=0.1, results=4)[::3])
    net.case("SimplifiedLayerNormalization", x, scale, results=2)

    words, segments = net.data(net.random((2, 5), np.int32, 0, 9)), net.data(net.random((2, 5), np.int32, 0, 1))
    tables, mask = [net.random((rows, 8)) for rows in [10, 12, 2]], net.data(ints([1, 1, 1, 0, 0], [1] * 5))
    net.case(MS + "EmbedLayerNormalization", words, segments, *tables, scale, shift, mask, results=3)
    net.case(MS + "EmbedLayerNormalization", words, None, *tables[:2], None, scale, shift, None, words, results=2)

    net.case(MS + "FusedMatMul", x, x, transB=1, alpha=0.3)
    net.case(MS + "FusedMatMul", net.data((5, 2, 3)), x, transA=1, transBatchA=1)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    net.case(MS + "FusedGemm", net.data((3, 4)), net.random((8, 4)), bias, transB=1, **leaky)
    operands = [net.data((1, 2, 4, 4), fixed=[1]), net.random((8, 2, 3, 3)), bias, net.data((1, 8, 2, 2))]
    for activation, parameters in [("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])]:
        net.case(MS + "FusedConv", *operands, activation=activation, activation_params=parameters)
    interp.check(net)


def test_options_that_are_refused(interp):
    net = Net(17)
    net.case(MS + "Attention", net.data((1, 2, 4)), net.random((4, 12)), net.random((12,)), num_heads=2, do_rotary=1)
    net.case(MS + "MultiHeadAttention", net.data((1, 2, 2, 3, 4)), num_heads=2)
    net.case(MS + "FusedGemm", net.data((2, 2)), net.random((2, 2)), activation="Selu")
    message = interp.refusal(net.model(), net.feeds, UNSUPPORTED)
    for feature in ["'do_rotary'", "packed inputs", "activation Selu"]:
        assert feature in message


def test_an_optimised_bert(cpu, minilm):  # noqa: F811
    options = FusionOptions("bert")
    options.enable_shape_inference = False  # it needs SymPy
    optimised = optimize_model(str(minilm), "bert", 12, 384, options, opt_level=0)
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= {node.op_type for node in optimised.nodes()}
    feeds = sentences(2, 19)
    feeds = {
        each.name: feeds[each.name].astype(tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type))
        for each in optimised.model.graph.input
    }
    assert relative_error(cpu.run(optimised.model, feeds)[0], onnx_runtime(optimised.model, feeds)[0]) < 1e-4
