"""Every supported operator at a small and a large size, and along each kind of axis where it has one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from checking import Array
from single_operators import Case, Weights, floats, indices, integers, model, normal, scan, uniform, weights

Cases = Iterator[tuple[str, Callable[[], Case]]]
MICROSOFT = "com.microsoft."


@dataclass(frozen=True)
class Size:
    """Of a transformer's activations, and of a CNN's."""

    batch: int
    length: int
    width: int
    channels: int
    side: int

    @property
    def tokens(self) -> tuple[int, int, int]:
        return self.batch, self.length, self.width

    @property
    def image(self) -> tuple[int, int, int, int]:
        return 1, self.channels, self.side, self.side


SIZES = {"small": Size(2, 16, 256, 32, 14), "large": Size(8, 128, 768, 64, 112)}
AXES = {"first": 0, "middle": 1, "last": 2}

ANY_FLOAT = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN
    LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tanh ThresholdedRelu
    Dropout Shape Size Flatten com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.QuickGelu"""
FRACTIONS = "Acos Asin Atanh Log Reciprocal Sqrt Tan"
PAIRS = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum com.microsoft.BiasGelu"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def row(label: str, *operands: Any, **attributes: Any) -> tuple[str, Callable[[], Case]]:
    """The label starts with the operator. An operand may be a function, so that only the rows that run make theirs."""
    operator = label.split()[0]
    return label, lambda: model(operator, *(each() if callable(each) else each for each in operands), **attributes)


def scalar(value: float, dtype: type = np.float32) -> Weights:
    return Weights(np.array(value, dtype))


def unsigned(*shape: int) -> Array:
    return indices(256, *shape).astype(np.uint8)


def signed_weights(*shape: int) -> Weights:
    """Of seven bits, with which no processor's products saturate."""
    return Weights((indices(128, *shape) - 64).astype(np.int8))


def element_wise(size: Size) -> Cases:
    x, fractions = partial(normal, *size.tokens), partial(uniform, 0.1, 0.9, *size.tokens)

    def whole() -> Array:
        return indices(1000, *size.tokens).astype(np.int32)

    def truths() -> Array:
        return x() > 0

    for name in ANY_FLOAT.split():
        yield row(name, x)
    for name in FRACTIONS.split():
        yield row(name, fractions)
    for name in PAIRS.split():
        yield row(name, x, uniform(0.5, 2, size.width))
    yield row("Acosh", lambda: 1 + fractions())
    yield row("Add alike", x, fractions)
    yield row("Mul by channel", partial(normal, *size.image), normal(size.channels, 1, 1))
    yield row("Mul narrow", partial(normal, size.length * size.width, 3), normal(3))
    yield row("Pow", fractions, floats(1.7))
    yield row("Pow square", x, floats(2))
    yield row("Mod", whole, np.array([7], np.int32))
    yield row("Mod of floats", x, np.array([0.7], np.float32), fmod=1)
    yield row("Clip", x, scalar(-1), scalar(1))
    yield row("Where", truths, x, normal(size.width))
    yield row("Not", truths)
    for name in ("And", "Or", "Xor"):
        yield row(name, truths, lambda: fractions() > 0.5)
        yield row(f"Bitwise{name}", whole, whole)
    yield row("BitwiseNot", whole)
    yield row("BitShift", lambda: whole().astype(np.uint32), np.array([3], np.uint32), direction="LEFT")
    yield row("BitCast", x, to=onnx.TensorProto.INT32)
    yield row("Cast", partial(unsigned, *size.image), to=onnx.TensorProto.FLOAT)
    yield row("Cast to f16", x, to=onnx.TensorProto.FLOAT16)
    yield row("CastLike", whole, floats(0))


def along_axes(size: Size) -> Cases:
    x, near_one = partial(normal, *size.tokens), partial(uniform, 0.999, 1.001, *size.tokens)
    for name in REDUCTIONS.split():
        operand = near_one if name in ("LogSum", "Prod") else x
        for kind, axis in AXES.items():
            yield row(f"Reduce{name} {kind}", operand, integers(axis))
        if name != "Prod":  # whose rounding errors would add up past the check
            yield row(f"Reduce{name} all", operand)
    for kind, axis in AXES.items():
        extent = size.tokens[axis]
        for name in ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"):
            yield row(f"{name} {kind}", x, axis=axis)
        yield row(f"CumSum {kind}", x, scalar(axis, np.int64))
        yield row(f"CumProd {kind}", near_one, scalar(axis, np.int64))
        yield row(f"TopK {kind}", x, integers(min(extent // 2, 8)), axis=axis, results=2)
        yield row(f"Concat {kind}", x, near_one, axis=axis)
        yield row(f"Split {kind}", x, axis=axis, num_outputs=2, results=2)
        yield row(f"Slice {kind}", x, integers(1), integers(extent), integers(axis))
        yield row(f"Slice by two {kind}", x, integers(0), integers(extent), integers(axis), integers(2))
        yield row(f"Tile {kind}", x, integers(*(2 if each == axis else 1 for each in range(3))))
        yield row(f"Gather {kind}", x, indices(extent, extent), axis=axis)
        yield row(f"GatherElements {kind}", x, partial(indices, extent, *size.tokens), axis=axis)
        yield row(f"ScatterElements {kind}", x, lambda axis=axis: x().argsort(axis), near_one, axis=axis)
        yield row(f"Compress {kind}", x, np.arange(extent) % 3 > 0, axis=axis)
        yield row(
            f"OneHot {kind}", indices(size.width, *size.tokens[:2]), integers(size.width), floats(0, 1), axis=axis
        )


def normalisations(size: Size) -> Cases:
    x, image = partial(normal, *size.tokens), partial(normal, *size.image)
    scale, channels = Weights(uniform(0.5, 2, size.width)), Weights(uniform(0.5, 2, size.channels))
    yield row("LayerNormalization", x, scale, scale)
    yield row("RMSNormalization", x, scale)
    yield row("SimplifiedLayerNormalization", x, scale)
    yield row(f"{MICROSOFT}SkipLayerNormalization", x, x, scale, scale)
    yield row(f"{MICROSOFT}SkipSimplifiedLayerNormalization", x, x, scale)
    yield row("BatchNormalization", image, channels, channels, channels, channels)
    yield row("InstanceNormalization", image, channels, channels)
    yield row("GroupNormalization", image, channels, channels, num_groups=8, opset=21)
    yield row("MeanVarianceNormalization", image)
    yield row("LRN", image, size=5)
    ids = indices(3000, *size.tokens[:2]).astype(np.int32)
    tables = partial(weights, 3000, size.width), partial(weights, 512, size.width)
    yield row(f"{MICROSOFT}EmbedLayerNormalization", ids, None, *tables, None, scale, scale, results=2)
    scores, labels = (
        partial(normal, size.batch * size.length, size.width),
        indices(size.width, size.batch * size.length),
    )
    yield row("NegativeLogLikelihoodLoss", scores, labels)
    yield row("SoftmaxCrossEntropyLoss", scores, labels)


def matmuls(size: Size) -> Cases:
    rows, width = size.batch * size.length, size.width
    x, matrix, square = partial(normal, *size.tokens), partial(normal, rows, width), partial(weights, width, width)
    yield row("MatMul", x, square)
    yield row("MatMul of inputs", x, partial(normal, width, width))
    yield row("MatMul one row", normal(1, width), square)
    yield row("MatMul one column", x, weights(width, 1))
    yield row("MatMul batched", x, partial(normal, size.batch, width, size.length))
    yield row("Gemm", matrix, square, weights(width), transB=1)
    yield row("Gemm of inputs", matrix, partial(normal, width, width), transB=1)
    yield row("Gemm of turned inputs", matrix, matrix, transA=1)
    yield row(f"{MICROSOFT}FusedGemm", matrix, square, weights(width), activation="Relu")
    yield row(f"{MICROSOFT}FusedMatMul", x, x, transB=1, alpha=0.125)
    yield row("Einsum", x, x, equation="bik,bjk->bij")
    yield row("Det", partial(normal, 4 * rows, 3, 3))


def windows(size: Size) -> Cases:
    channels, side = size.channels, size.side
    image, signal = partial(normal, *size.image), partial(normal, 1, channels, side * side)
    same = {"pads": [1] * 4}
    yield row("Conv", image, weights(channels, channels, 3, 3), **same)
    yield row("Conv pointwise", image, weights(2 * channels, channels, 1, 1))
    yield row("Conv strided", image, weights(channels, channels, 3, 3), strides=[2, 2], **same)
    yield row("Conv dilated", image, weights(channels, channels, 3, 3), dilations=[2, 2], pads=[2] * 4)
    yield row("Conv depthwise", image, weights(channels, 1, 3, 3), group=channels, **same)
    yield row("Conv depthwise wide", image, weights(channels, 1, 11, 11), group=channels, pads=[5] * 4)
    yield row("Conv small groups", image, weights(channels, 4, 3, 3), group=channels // 4, **same)
    yield row("Conv few filters", image, weights(3, channels, 3, 3), **same)
    yield row(
        "Conv few channels", partial(normal, 1, 3, 2 * side, 2 * side), weights(32, 3, 3, 3), strides=[2, 2], **same
    )
    yield row("Conv one channel", partial(normal, 1, 1, 4 * side, 4 * side), weights(1, 1, 5, 5), pads=[2] * 4)
    yield row("Conv 1-D", signal, weights(channels, channels, 7), pads=[3, 3])
    yield row("Conv 3-D", partial(normal, 1, 16, 8, side // 2, side // 2), weights(16, 16, 3, 3, 3), pads=[1] * 6)
    yield row(f"{MICROSOFT}FusedConv", image, weights(channels, channels, 3, 3), activation="Relu", **same)
    yield row("ConvTranspose", image, weights(channels, channels // 2, 4, 4), strides=[2, 2], **same)
    yield row("DeformConv", image, weights(channels, channels, 3, 3), partial(normal, 1, 18, side, side), **same)
    yield row("CausalConvWithState", signal, weights(channels, 1, 4), results=2)
    for name in ("AveragePool", "MaxPool", "LpPool"):
        yield row(name, image, kernel_shape=[3, 3], strides=[2, 2], **same)
        yield row(f"{name} wide", image, kernel_shape=[13, 13], pads=[6] * 4)
        yield row(f"{name} 1-D", signal, kernel_shape=[4], strides=[4])
        yield row(f"Global{name}", image)
    halved = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield row("MaxPool with indices", image, results=2, **halved)
    yield row("MaxUnpool", image, lambda: 4 * np.arange(image().size).reshape(size.image), **halved)
    yield row(
        "Col2Im", partial(normal, 1, 9 * channels // 4, side * side), integers(side, side), integers(3, 3), **same
    )


def sampling(size: Size) -> Cases:
    side, image = size.side, partial(normal, *size.image)
    for mode in ("nearest", "linear", "cubic"):
        yield row(f"Resize {mode}", image, None, floats(1, 1, 2, 2), mode=mode)
        yield row(
            f"Resize {mode} of colours",
            partial(normal, 1, 3, 6 * side, 6 * side),
            None,
            floats(1, 1, 0.4, 0.4),
            mode=mode,
        )
        yield row(f"GridSample {mode}", image, uniform(-1, 1, 1, side, side, 2), mode=mode)
    yield row("Upsample", image, floats(1, 1, 2, 2), opset=9)
    yield row("AffineGrid", normal(size.batch, 2, 3), integers(size.batch, 3, side, side))
    count = 2 * size.length
    corners = uniform(0, side / 2, count, 2)
    regions = np.concatenate([corners, corners + uniform(2, side / 2, 1, count, 2)[0]], -1)
    yield row("RoiAlign", image, regions, np.zeros(count, np.int64), output_height=7, output_width=7, sampling_ratio=2)
    corners = uniform(0, 600, 1, side * side, 2)
    boxes = np.concatenate([corners, corners + uniform(20, 120, side * side, 2)], -1)
    yield row("NonMaxSuppression", boxes, uniform(0, 1, 1, 1, side * side), integers(100), floats(0.5))


def layouts(size: Size) -> Cases:
    batch, length, width = size.tokens
    x, image, side = partial(normal, *size.tokens), partial(normal, *size.image), size.side
    yield row("Transpose heads", partial(normal, batch, length, width // 64, 64), perm=[0, 2, 1, 3])
    yield row("Transpose matrices", x, perm=[0, 2, 1])
    yield row("Transpose to planes", partial(normal, 1, 4 * side, 4 * side, 3), perm=[0, 3, 1, 2])
    yield row("Transpose to pixels", partial(normal, 1, 3, 4 * side, 4 * side), perm=[0, 2, 3, 1])
    yield row("Concat narrow", partial(normal, length * width, 4), partial(normal, length * width, 1), axis=1)
    yield row("DepthToSpace", image, blocksize=2, mode="CRD")
    yield row("SpaceToDepth", image, blocksize=2)
    yield row("Expand", normal(batch, 1, width), integers(*size.tokens))
    yield row("Reshape", x, integers(-1, 64))
    yield row("Squeeze", image, integers(0))
    yield row("Unsqueeze", x, integers(1))
    for mode in ("constant", "edge", "reflect", "wrap"):
        yield row(f"Pad {mode}", image, integers(0, 0, 3, 3, 0, 0, 3, 3), mode=mode)
    yield row("CenterCropPad", image, integers(side - 4, side + 4), axes=[2, 3])
    yield row("Trilu", x)
    yield row("ReverseSequence", x, 1 + indices(length, batch), batch_axis=0, time_axis=1)
    points = np.stack([np.arange(length) % batch, np.arange(length)], -1)
    yield row("GatherND", x, points)
    yield row("Gather of embeddings", partial(weights, 8000, width), indices(8000, batch, length))
    yield row("ScatterND", x, points, normal(length, width))
    yield row("Scatter", x, lambda: x().argsort(2), x, axis=2, opset=10)
    yield row("TensorScatter", partial(normal, batch, 4, length, 64), normal(batch, 4, 1, 64), indices(length, batch))
    yield row("NonZero", lambda: x() > 1)
    yield row("Unique", indices(1000, batch * length * 16))
    yield row("ConstantOfShape", np.array(size.tokens), value=helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [2]))
    yield row("EyeLike", partial(normal, width, width))
    yield row("Range", np.array(0), np.array(length * width), np.array(1))


def sequences(size: Size) -> Cases:
    batch, length, width = size.tokens
    heads, hidden = width // 64, width // 2
    x, by_head = partial(normal, *size.tokens), partial(normal, batch, heads, length, 64)
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        matrices = [partial(weights_of_layer, gates * hidden, depth) for depth in (width, hidden)]
        yield row(name, partial(normal, length, 1, width), *matrices, hidden_size=hidden)
        yield row(f"{name} batched", partial(normal, length, 4 * batch, width), *matrices, hidden_size=hidden)
    yield row("Attention", by_head, by_head, by_head)
    yield row("Attention causal", by_head, by_head, by_head, is_causal=1)
    yield row("LinearAttention", x, x, x, q_num_heads=heads, kv_num_heads=heads, update_rule="linear", results=2)
    tables, positions = (Weights(uniform(-1, 1, length, 32)),) * 2, np.tile(np.arange(length), (batch, 1))
    yield row("RotaryEmbedding", by_head, *tables, positions)
    yield row(f"{MICROSOFT}RotaryEmbedding", by_head, positions, *tables)
    yield row(f"{MICROSOFT}MultiHeadAttention", x, x, x, num_heads=heads)
    yield row(f"{MICROSOFT}Attention", x, partial(weights, width, 3 * width), weights(3 * width), num_heads=heads)
    grouped, lengths = partial(normal, batch, length, width // 4), np.full(batch, length - 1, np.int32)
    form = {"num_heads": heads, "kv_num_heads": heads // 4, "results": 3}
    yield row(
        f"{MICROSOFT}GroupQueryAttention", x, grouped, grouped, None, None, lengths, np.array(length, np.int32), **form
    )
    points = 8 * length
    yield row("DFT", partial(normal, 4 * batch, points, 1), axis=1, opset=17)
    yield row("DFT inverse", partial(normal, 4 * batch, points, 2), axis=1, inverse=1, opset=17)
    yield row("DFT of a prime length", partial(normal, 4 * batch, 127 if points < 1000 else 509, 1), axis=1, opset=17)
    yield row("STFT", partial(normal, 1, 400 * length, 1), scalar(160, np.int64), Weights(uniform(0, 1, 400)))
    for name in ("Blackman", "Hamming", "Hann"):
        yield row(f"{name}Window", np.array(points))
    bins = (np.array(each) for each in (length // 2, points, 16000))
    yield row("MelWeightMatrix", *bins, np.array(0, np.float32), np.array(8000, np.float32))


def weights_of_layer(rows: int, depth: int) -> Weights:
    """Small enough that a recurrence forgets its rounding errors."""
    return Weights(normal(1, rows, depth, deviation=0.5 * depth**-0.5))


def quantised(size: Size) -> Cases:
    width, channels = size.width, size.channels
    x, u8, image = partial(normal, *size.tokens), partial(unsigned, *size.tokens), partial(unsigned, *size.image)
    step, middle, zero = scalar(0.02), scalar(128, np.uint8), scalar(0, np.int8)
    matrix, filters = signed_weights(width, width), signed_weights(channels, channels, 3, 3)
    codes, small, wide = (step, middle), (scalar(0.001), zero), (scalar(0.05), middle)
    for domain in ("", MICROSOFT):
        yield row(f"{domain}QuantizeLinear", x, *codes)
        yield row(f"{domain}DequantizeLinear", u8, *codes)
    yield row("DynamicQuantizeLinear", x, results=3)
    yield row("MatMulInteger", u8, matrix, middle)
    yield row("ConvInteger", image, Weights(unsigned(channels, channels, 3, 3)), middle, middle, pads=[1] * 4)
    yield row("QLinearMatMul", u8, *codes, matrix, *small, *wide)
    yield row("QLinearConv", image, *codes, filters, *small, *wide, pads=[1] * 4)
    yield row(f"{MICROSOFT}DynamicQuantizeMatMul", x, matrix, *small)
    yield row(f"{MICROSOFT}MatMulIntegerToFloat", u8, matrix, step, small[0], middle)
    yield row(f"{MICROSOFT}QGemm", lambda: u8().reshape(-1, width), *codes, matrix, *small)
    yield row(f"{MICROSOFT}QLinearAdd", u8, *codes, u8, *codes, *wide)
    yield row(f"{MICROSOFT}QLinearMul", u8, *codes, u8, *codes, *wide)
    yield row(f"{MICROSOFT}QLinearConcat", *wide, u8, *codes, u8, *codes, axis=2)
    yield row(f"{MICROSOFT}QLinearGlobalAveragePool", image, *codes, *codes, channels_last=0)
    yield row(f"{MICROSOFT}QLinearLeakyRelu", u8, *codes, *codes)
    fractions = scalar(1 / 256), scalar(0, np.uint8)
    yield row(f"{MICROSOFT}QLinearSigmoid", u8, *codes, *fractions)
    yield row(f"{MICROSOFT}QLinearSoftmax", u8, scalar(0.1), middle, *fractions, axis=-1, attributes={"opset": 13})
    scales = Weights(uniform(0.01, 0.02, width, width // 32))
    form = {"K": width, "N": width, "bits": 4, "block_size": 32}
    yield row(f"{MICROSOFT}MatMulNBits", x, Weights(unsigned(width, width // 32, 16)), scales, **form)
    ids = indices(width, *size.tokens[:2])
    yield row(f"{MICROSOFT}GatherBlockQuantized", Weights(unsigned(width, width // 2)), ids, scales, block_size=32)
    stacked = signed_weights(width, 3 * width), weights(3 * width), step, small[0], None, middle, zero
    yield row(f"{MICROSOFT}QAttention", u8, *stacked, num_heads=width // 64)
    tables = Weights(unsigned(width, width)), Weights(unsigned(512, width)), None, *[Weights(unsigned(width))] * 2
    steps, zeros = (step, step, None, step, step), (middle, middle, None, middle, middle)
    yield row(
        f"{MICROSOFT}QEmbedLayerNormalization", ids.astype(np.int32), None, *tables, None, *steps, *zeros, results=2
    )


def parsed(text: str, **inputs: Array) -> Case:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}'), inputs


def control(size: Size) -> Cases:
    """A sequence cannot be a model's input or output, so its operators come together."""
    steps, x = size.batch * size.length, normal(size.length, size.width)
    matrix = f"float[{size.length}, {size.width}]"
    yield "Scan", partial(scan, steps, 16)
    arms = (
        f"then_branch = yes () => ({matrix} a) {{ a = Relu(x) }}, else_branch = no () => ({matrix} b) {{ b = Neg(x) }}"
    )
    yield (
        "If",
        partial(parsed, f"g ({matrix} x, bool c) => ({matrix} y) {{ y = If <{arms}> (c) }}", x=x, c=np.array(True)),
    )
    body = f"step (int64 i, bool c, {matrix} a) => (bool d, {matrix} b) {{ d = Identity(c)  b = Tanh(a) }}"
    count = f"n = Constant <value = int64 {{{size.length}}}> ()"
    loop = f"g ({matrix} x) => ({matrix} y) {{ {count}  y = Loop <body = {body}> (n, , x) }}"
    yield "Loop and Constant", partial(parsed, loop, x=x)
    lists = """rows = SplitToSequence(x)  none = SequenceEmpty()  row = SequenceAt(rows, at)
        one = SequenceInsert(none, row)  rest = SequenceErase(rows, at)  count = SequenceLength(one)
        first = ConcatFromSequence <axis = 0> (rest)  both = SequenceConstruct(first, row)
        y = ConcatFromSequence <axis = 0> (both)"""
    text = f"g ({matrix} x, int64 at) => ({matrix} y, int64 count) {{ {lists} }}"
    yield "SplitToSequence and the other operators of sequences", partial(parsed, text, x=x, at=np.array(3))


FAMILIES = element_wise, along_axes, normalisations, matmuls, windows, sampling, layouts, sequences, quantised, control
CASES = {
    f"{label}, {name}": make for name, size in SIZES.items() for family in FAMILIES for label, make in family(size)
}
