"""The backward operator of each of ONNX's node cases either is refused, or agrees with finite differences."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tegula

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
FLOOR = 620
STEP = 1e-7


def run(node, feeds, constants, opsets):
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, x.shape) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = helper.make_model(helper.make_graph([node], "case", inputs, outputs, constants), opset_imports=opsets)
    return list(tegula.load(model.SerializeToString(), "interp").run(feeds).values())


def slopes(folder, rng):
    """Along a random direction, from the gradients and from each side. The inputs are shaken off any kinks."""
    model = onnx.load(folder / "model.onnx")
    (node,), feeds, constants = model.graph.node, {}, []
    for index, value in enumerate(model.graph.input):
        tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
        tensor.name = value.name
        if tensor.data_type == onnx.TensorProto.FLOAT and (index == 0 or node.op_type not in ("Resize", "Upsample")):
            x = numpy_helper.to_array(tensor)
            feeds[value.name] = np.asarray(x + rng.uniform(1e-3, 2e-3, x.shape))
        else:
            constants.append(tensor)
    direction = {name: rng.standard_normal(x.shape) for name, x in feeds.items()}
    before, y, after = (
        run(
            node,
            {name: np.asarray(x + step * direction[name]) for name, x in feeds.items()},
            constants,
            model.opset_import,
        )[0]
        for step in (-STEP, 0, STEP)
    )
    if y.dtype != np.float64 or not feeds or not np.isfinite(y).all():
        return None
    gradient = np.asarray(rng.standard_normal(y.shape))
    wanted = [name for name in node.input if name in feeds]
    outputs = [f"of_{name}" if name in feeds else "" for name in node.input]
    backward = helper.make_node(f"{node.op_type}Backward", ["gradient", *node.input], outputs, domain="tegula")
    backward.attribute.extend(node.attribute)
    results = run(backward, feeds | {"gradient": gradient}, constants, model.opset_import)
    ours = sum((direction[name] * result).sum() for name, result in zip(wanted, results, strict=True))
    return ours, (gradient * (after - before)).sum() / (2 * STEP)


def is_plain(folder):
    graph = onnx.load(folder / "model.onnx").graph
    is_small = sum(file.stat().st_size for file in folder.glob("*/*.pb")) < 20_000
    if graph.node[0].op_type == "DequantizeLinear":  # it multiplies in f32, which hides so small a step
        return False
    is_single = len(graph.node) == 1 and not any(each.HasField("g") for each in graph.node[0].attribute)
    return is_single and is_small and all(value.type.HasField("tensor_type") for value in graph.input)


def test_node_cases():
    rng, found = np.random.default_rng(0), {}
    for folder in filter(is_plain, CASES):
        try:
            found[folder.name] = slopes(folder, rng)
        except tegula.Error as error:
            assert error.kind in ("unsupported", "file"), f"{folder.name}: {error}"
    checked = {name: pair for name, pair in found.items() if pair}
    assert {name: pair for name, pair in checked.items() if not np.isclose(*pair, rtol=1e-5, atol=1e-5)} == {}
    assert len(checked) >= FLOOR
