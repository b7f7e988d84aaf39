"""Models of one operator each, at sizes that real models give them, with seeded inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from checking import Array, Tensors

OPSET = 20


@dataclass(frozen=True)
class Weights:
    """An operand that the file holds. Any other is an input."""

    values: Array


Case = tuple[onnx.ModelProto, Tensors]


def normal(*shape: int, deviation: float = 1) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(deviation)


def uniform(low: float, high: float, *shape: int) -> Array:
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def indices(extent: int, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(0, extent, shape)


def weights(*shape: int) -> Weights:
    """Scaled so that a sum over all axes but the first stays near 1."""
    return Weights(normal(*shape, deviation=float(np.prod(shape[1:])) ** -0.5))


def integers(*values: int) -> Weights:
    return Weights(np.array(values, np.int64))


def floats(*values: float) -> Weights:
    return Weights(np.array(values, np.float32))


def usual_opset(operator: str) -> int:
    """OPSET, unless the operator came later."""
    return next(
        (each for each in range(OPSET, onnx.defs.onnx_opset_version() + 1) if onnx.defs.has(operator, each)), OPSET
    )


def model(
    operator: str,
    *operands: Array | Weights | None,
    results: int = 1,
    opset: int | None = None,
    attributes: dict[str, Any] | None = None,
    **more_attributes: Any,
) -> Case:
    """The operator's name may start with its domain."""
    domain, _, operator = operator.rpartition(".")
    names = ["" if each is None else f"x{index}" for index, each in enumerate(operands)]
    named = list(zip(names, operands, strict=True))
    inputs = {name: each for name, each in named if isinstance(each, np.ndarray)}
    outputs = [f"y{index}" for index in range(results)]
    node = helper.make_node(operator, names, outputs, domain=domain, **(attributes or {}), **more_attributes)
    graph = helper.make_graph(
        [node],
        operator,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(each.values, name) for name, each in named if isinstance(each, Weights)],
    )
    version = opset or (OPSET if domain else usual_opset(operator))
    imports = [helper.make_opsetid("", version), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=imports, ir_version=10)), inputs


def convolution(channels: int, side: int, filters: int, window: int, groups: int = 1, stride: int = 1) -> Case:
    image, kernel = normal(1, channels, side, side), weights(filters, channels // groups, window, window)
    return model("Conv", image, kernel, group=groups, strides=[stride] * 2, pads=[window // 2] * 4)


def suppression(count: int) -> Case:
    corners = uniform(0, 600, 1, count, 2)
    boxes = np.concatenate([corners, corners + uniform(20, 120, count, 2)], -1)
    return model("NonMaxSuppression", boxes, uniform(0, 1, 1, 1, count), integers(300), floats(0.5))


def region_features() -> Case:
    corners = uniform(0, 30, 300, 2)
    regions = np.concatenate([corners, corners + uniform(4, 19, 1, 300, 2)[0]], -1)
    batch = np.zeros(300, np.int64)
    return model("RoiAlign", normal(1, 256, 50, 50), regions, batch, output_height=7, output_width=7, sampling_ratio=2)


def scan(steps: int, width: int) -> Case:
    def row(name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [width])

    nodes = [
        helper.make_node("Add", ["state", "item"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["next"]),
        helper.make_node("Identity", ["next"], ["seen"]),
    ]
    body = helper.make_graph(nodes, "step", [row("state"), row("item")], [row("next"), row("seen")])
    return model("Scan", normal(width), normal(steps, width), results=2, body=body, num_scan_inputs=1)


def features() -> Array:
    """A CNN's activations."""
    return normal(1, 64, 112, 112)


def tokens() -> Array:
    """A transformer's."""
    return normal(8, 128, 768)


def channel_statistics(count: int) -> list[Weights]:
    return [Weights(uniform(0.5 + index, 1.5 + index, 64)) for index in range(count)]


def pooling(operator: str, window: int, stride: int) -> Case:
    return model(operator, features(), kernel_shape=[window] * 2, strides=[stride] * 2, pads=[window // 2] * 4)


CASES: dict[str, Callable[[], Case]] = {
    "add": lambda: model("Add", tokens(), normal(768)),
    "sigmoid": lambda: model("Sigmoid", features()),
    "gelu": lambda: model("Gelu", normal(8, 128, 3072)),
    "pow": lambda: model("Pow", uniform(0.1, 4, 8, 128, 768), floats(1.7)),
    "where": lambda: model("Where", tokens() > 0, tokens(), normal(768)),
    "cast": lambda: model("Cast", indices(255, 1, 3, 1080, 1920).astype(np.uint8), to=onnx.TensorProto.FLOAT),
    "softmax": lambda: model("Softmax", normal(8, 12, 128, 128)),
    "softmax_channels": lambda: model("Softmax", normal(1, 21, 256, 256), axis=1),
    "log_softmax_vocabulary": lambda: model("LogSoftmax", normal(8, 50257)),
    "layer_norm": lambda: model("LayerNormalization", tokens(), weights(768), weights(768)),
    "instance_norm": lambda: model("InstanceNormalization", features(), *channel_statistics(2)),
    "batch_norm": lambda: model("BatchNormalization", features(), *channel_statistics(4)),
    "sum_rows": lambda: model("ReduceSum", tokens(), integers(-1)),
    "mean_columns": lambda: model("ReduceMean", tokens(), integers(1)),
    "max_all": lambda: model("ReduceMax", features()),
    "cumsum": lambda: model("CumSum", normal(64, 4096), Weights(np.array(1))),
    "argmax_vocabulary": lambda: model("ArgMax", normal(8, 50257), axis=-1),
    "argmax_channels": lambda: model("ArgMax", normal(1, 21, 256, 256), axis=1),
    "top_k_vocabulary": lambda: model("TopK", normal(1, 50257), integers(50), results=2),
    "top_k_anchors": lambda: model("TopK", normal(1, 672000), integers(300), results=2),
    "top_k_experts": lambda: model("TopK", normal(1024, 256), integers(8), results=2),
    "suppression_few": partial(suppression, 2000),
    "suppression_many": partial(suppression, 100000),
    "non_zero": lambda: model("NonZero", normal(512, 512) > 1),
    "dft": lambda: model("DFT", normal(16, 4096, 1)),
    "gather_rows": lambda: model("Gather", weights(30522, 768), indices(30522, 8, 128)),
    "gather_elements": lambda: model("GatherElements", normal(512, 2048), indices(2048, 512, 512), axis=1),
    "scatter_rows": lambda: model("ScatterND", normal(4096, 256), np.arange(0, 4096, 8)[:, None], normal(512, 256)),
    "grid_sample": lambda: model("GridSample", normal(1, 32, 128, 128), uniform(-1, 1, 1, 128, 128, 2)),
    "roi_align": region_features,
    "resize_nearest": lambda: model("Resize", normal(1, 128, 40, 40), None, floats(1, 1, 2, 2)),
    "resize_linear": lambda: model("Resize", normal(1, 21, 64, 64), None, floats(1, 1, 4, 4), mode="linear"),
    "pad_reflect": lambda: model("Pad", features(), integers(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect"),
    "transpose_heads": lambda: model("Transpose", normal(8, 128, 12, 64), perm=[0, 2, 1, 3]),
    "transpose_image": lambda: model("Transpose", normal(1, 1080, 1920, 3), perm=[0, 3, 1, 2]),
    "depth_to_space": lambda: model("DepthToSpace", features(), blocksize=2, mode="CRD"),
    "concat_channels": lambda: model("Concat", features(), normal(1, 32, 112, 112), axis=1),
    "concat_narrow": lambda: model("Concat", normal(100000, 4), normal(100000, 1), axis=1),
    "matmul": lambda: model("MatMul", tokens(), weights(768, 768)),
    "matmul_one_column": lambda: model("MatMul", normal(4096, 768), weights(768, 1)),
    "conv": partial(convolution, 64, 56, 64, 3),
    "conv_stem": partial(convolution, 3, 224, 64, 7, stride=2),
    "conv_one_channel": partial(convolution, 1, 512, 1, 5),
    "conv_few_filters": partial(convolution, 64, 128, 3, 3),
    "conv_small_groups": partial(convolution, 128, 56, 128, 3, groups=32),
    "conv_depthwise": partial(convolution, 144, 56, 144, 3, groups=144),
    "conv_depthwise_wide": partial(convolution, 10, 256, 10, 11, groups=10),
    "conv_transposed": lambda: model("ConvTranspose", normal(1, 128, 56, 56), weights(128, 64, 2, 2), strides=[2, 2]),
    "max_pool": partial(pooling, "MaxPool", 3, 2),
    "max_pool_wide": partial(pooling, "MaxPool", 13, 1),
    "average_pool_wide": partial(pooling, "AveragePool", 13, 1),
    "scan": partial(scan, 5000, 16),
}
