"""Arithmetic, comparison, logic, activations and casts."""

import numpy as np
import onnx
import pytest
from command import call_json
from harness import FLOATS, SIGNED, UNSIGNED, Net, reference, type_code
from onnx import TensorProto

BROADCASTS = [((3, 17), (3, 17)), ((2, 3, 5), (5,)), ((3, 1, 5), (4, 1)), ((), (7,)), ((), ()), ((0, 3), (1, 3))]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.5, 7.0, 1e-20, 30.0, -30.0, 200.0, -200.0, np.inf, -np.inf, np.nan]
ACTIVATIONS = [
    *[(name, {}) for name in ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Gelu"]],
    *[(name, {}) for name in ["Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu", "Shrink"]],
    *[(name, {"alpha": 1.7}) for name in ["Elu", "Celu", "LeakyRelu", "ThresholdedRelu"]],
    ("Gelu", {"approximate": "tanh"}),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}),
    ("HardSigmoid", {"alpha": 0.4, "beta": 0.3}),
    ("Shrink", {"bias": 0.7, "lambd": 1.5}),
]


@pytest.mark.parametrize("operands", ["static", "symbolic", "constant"])
def test_broadcasting(tegula, operands):
    net = Net(operands=operands)
    for left, right in BROADCASTS:
        a, b = net.data(left), net.data(right)
        net.case("Sub", a, b)
        net.case("Where", net.op("Less", b, a), a, b)
    tegula.check(net)


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED + FLOATS)
def test_arithmetic_and_comparison(tegula, dtype):
    net = Net()
    divisors = net.random((19,), dtype, -9, 9)
    a, b = net.data(net.random((3, 19), dtype, -100, 100)), net.data(np.where(divisors == 0, dtype(3), divisors))
    for name in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]:
        net.case(name, a, b)
    for name in ["Abs", "Sign"] + (["Neg", "Relu"] if dtype not in UNSIGNED else []):
        net.case(name, a)
    net.case("Clip", a, dtype(2), dtype(50))
    if dtype is not np.float64:
        net.case("Mod", a, b, fmod=1)
    if dtype not in FLOATS:
        for name in ["Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
            net.case(name, a, b)
        net.case("BitwiseNot", a)
    if dtype in UNSIGNED:
        for direction in ["LEFT", "RIGHT"]:
            net.case("BitShift", a, net.random((19,), dtype, 0, 7), direction=direction)
    tegula.check(net, reference)


def test_logic(tegula):
    net = Net()
    a, b = net.data(net.random((5, 1, 9), np.bool_)), net.data(net.random((4, 9), np.bool_))
    for name in ["And", "Or", "Xor", "Equal"]:
        net.case(name, a, b)
    net.case("Where", b, a, net.case("Not", a))
    tegula.check(net, reference)


def test_variadic_operators(tegula):
    net = Net()
    operands = [net.data(shape) for shape in [(3, 1), (5,), (2, 3, 5), ()]]
    for name in ["Sum", "Mean", "Min", "Max"]:
        net.case(name, operands[0])
        net.case(name, *operands)
    tegula.check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_special_values(tegula, dtype):
    net = Net()
    x = net.data(np.array(SPECIAL, dtype))
    for name in [
        "Abs",
        "Neg",
        "Sign",
        "Floor",
        "Ceil",
        "Round",
        "Sqrt",
        "Reciprocal",
        "Exp",
        "Log",
        "Sin",
        "Cos",
        "Tan",
    ]:
        net.case(name, x)
    for name in ["Tanh", "Relu", "IsNaN", "IsInf"]:
        net.case(name, x)
    for negative, positive in [(0, 1), (1, 0), (0, 0)]:
        net.case("IsInf", x, detect_negative=negative, detect_positive=positive)
    for name in ["Min", "Max", "Equal", "GreaterOrEqual", "LessOrEqual"]:
        net.case(name, x, np.array(SPECIAL, dtype)[:, None])
    tegula.check(net, reference)


def test_activations(tegula):
    net = Net()
    x = net.data(np.concatenate([net.random((50,), low=-6, high=6), np.float32([0, 1e-6, -1e-6, 80, -80, 200, -200])]))
    for name, attributes in [*ACTIVATIONS, ("Erf", {})]:
        net.case(name, x, **attributes)
    net.case("PRelu", net.data((2, 3, 5)), net.random((3, 1)))
    tegula.check(net)


def test_small_results_keep_their_relative_accuracy(tegula):
    x = np.float32([-60, -20, -1e-3, -1e-6, -1e-12])
    net = Net()
    net.case("Softplus", net.data(x))
    net.case("Elu", net.data(x))
    softplus, elu = tegula.run(net.model(), net.feeds)
    np.testing.assert_allclose(softplus, np.log1p(np.exp(x.astype(np.float64))), rtol=2e-6)
    np.testing.assert_allclose(elu, np.expm1(x.astype(np.float64)), rtol=2e-6)


def test_float_remainders_are_exact(tegula):
    net = Net()
    values = np.float32([*SPECIAL, 0.1, 0.3, 3e38, -1e30, 16777216, 1e-45, 123456.789])
    net.case("Mod", net.data(values), net.data(values[:, None]), fmod=1)
    tegula.check(net, reference, tolerance=0)


def test_powers(tegula):
    net = Net()
    x = net.data((3, 7))
    for exponent in [0, 1, 2, 3, 4, -1, -2, 0.5, 2.5]:
        net.case("Pow", x, np.float32(exponent))
    net.case("Pow", x, np.float32([[[2]]]))
    for dtype in [np.int32, np.int64, np.float32, np.float64]:
        net.case("Pow", x, dtype(3))
        net.case("Pow", x, net.data(net.random((7,), np.int32, -3, 3).astype(dtype)))
        for base in [np.int32, np.int64]:
            net.case("Pow", net.data(base([[-7], [-1], [1], [3], [10]])), net.data(dtype([-2, -1, 0, 1, 2, 5, 9])))
    tegula.check(net)


def test_integer_powers_are_exact(tegula):
    net = Net()
    net.case("Pow", net.data(np.int64([3, -3, -1, 1])), net.data(np.int64([39, 37, 101, 2**40])))
    tegula.check(net, [np.int64([3**39, -(3**37), -1, 1])])


@pytest.mark.parametrize("operands", ["static", "constant"])
def test_clip(tegula, operands):
    net = Net(operands=operands)
    x, low, high = net.data((3, 7)), net.data(np.array(-0.5, np.float32)), net.data(np.array(1, np.float32))
    for bounds in [(), (low,), (None, high), (low, high), (high, low)]:
        net.case("Clip", x, *bounds)
    tegula.check(net)


def test_clip_with_attributes(tegula):
    net = Net(opset=7)
    x = net.data((3, 7))
    for bounds in [{}, {"min": -0.5}, {"max": 0.5}, {"min": 0.0, "max": 1.0}]:
        net.case("Clip", x, **bounds)
    tegula.check(net)


@pytest.mark.parametrize("operands", ["static", "constant"])
@pytest.mark.parametrize("source", [np.bool_, np.int8, np.uint16, np.int64, *FLOATS])
def test_casts(tegula, source, operands):
    net = Net(operands=operands)
    # Integers wrap, but a float outside the target's range is undefined.
    x = net.data(net.random((21,), source, *((0, 120) if source in FLOATS else (-127, 127))))
    for target in [np.bool_, *SIGNED, *UNSIGNED, *FLOATS]:
        net.case("Cast", x, to=type_code(target))
    net.case("CastLike", x, np.zeros(3, np.int32))
    net.case("Cast", net.op("Cast", x, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
    tegula.check(net, reference)


@pytest.mark.parametrize("opset", [7, 10, 13])
def test_dropout_keeps_everything(tegula, opset):
    net = Net(opset=opset)
    x = net.random((2, 3))
    settings = ((np.float32(0.3), False), {}) if opset >= 12 else ((), {"ratio": 0.3})
    net.case("Dropout", net.data(x), *settings[0], results=2, **settings[1])
    tegula.check(net, [x, np.ones(x.shape, np.bool_ if opset >= 10 else np.float32)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inverse_and_hyperbolic_functions_keep_their_relative_accuracy(tegula, dtype):
    limits = np.finfo(dtype)
    sizes = [np.geomspace(limits.tiny * 4, limits.max / 2, 300), np.linspace(0, 3, 301), [np.inf, np.nan]]
    sizes += [1 - np.geomspace(limits.eps, 0.1, 20), 1 + np.geomspace(limits.eps, 0.1, 20), [np.log(limits.max) + 0.5]]
    x = np.concatenate(sizes).astype(dtype)
    x = np.concatenate([x, -x])
    net = Net()
    names = ["Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
    for name in names:
        net.case(name, net.data(x))
    for name, result in zip(names, tegula.run(net.model(), net.feeds), strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name.lower())(x.astype(np.longdouble)).astype(dtype)
        np.testing.assert_allclose(result, expected, rtol=8 * limits.eps, err_msg=name)


def test_bit_casts(tegula):
    net = Net(26)
    pairs = [(np.float32, np.int32), (np.int64, np.float64), (np.float16, np.uint16), (np.bool_, np.uint8)]
    arrays = [net.random((37,), source) for source, _ in pairs]
    arrays[1] = net.random((37,), np.float64).view(np.int64)
    for array, (_, target) in zip(arrays, pairs, strict=True):
        net.case("BitCast", net.data(array), to=type_code(target))
    tegula.check(net, [array.view(target) for array, (_, target) in zip(arrays, pairs, strict=True)], tolerance=0)


def test_layers_that_differ_only_in_a_scalar_share_a_kernel(tegula, tmp_path):
    net = Net()
    x = net.data((70, 12))
    columns = net.op("Split", x, axis=1, num_outputs=12, results=12)
    for index, column in enumerate(columns):
        net.case("Mul", column, np.float32(index + 1.5))
    tegula.check(net)
    if tegula.device == "cpu":
        onnx.save(net.model(), tmp_path / "model.onnx")
        assert (
            call_json("bench", tmp_path / "model.onnx", environment={"TEGULA_CACHE_DIR": ""})["kernels_compiled"] <= 2
        )
