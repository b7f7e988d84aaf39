"""A model's own functions, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import UNSUPPORTED, difference, onnx_runtime
from onnx import helper

X = {"x": np.random.default_rng(0).uniform(-2, 2, (1, 2, 3)).astype(np.float32)}


def parse(nodes, *functions, opset=18):
    """A function may start with its own header."""
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
        f"m (float[1, 2, 3] x) => (float[1, 2, 3] y) {{ {nodes} }}"
        + "\n".join(text if text.startswith("<") else header + text for text in functions)
    )


def agree(interp, model, same=None):
    assert difference(interp.run(model, X)[0], onnx_runtime(same or model, X)[0]) is None


LEAKY = "Leaky <slope> (x) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Add(t, t) }"


def test_attributes_defaults_and_nesting(interp):
    model = parse(
        "t = own.Twice<first = 0.5>(x)  u = own.Twice<first = 0.25, second = 2.0>(t)  y = own.Leaky(u)",
        LEAKY,
        """Twice <first, second: float = 3.0> (y) => (x) {
          t = own.Leaky<slope: float = @first>(y)  x = own.Leaky<slope: float = @second>(t) }""",
    )
    agree(interp, model)


def test_optional_inputs_and_outputs(interp):
    model = parse(
        'half = Constant<value_float = 0.5>()  a, b = own.Limit(x, "", half)  c = own.Limit(b, half)  y = Add(a, c)',
        "Limit (v, low, high) => (limited, negated) { limited = Clip(v, low, high)  negated = Neg(v) }",
    )
    same = parse('h = Constant<value_float = 0.5>()  a = Clip(x, "", h)  b = Neg(x)  c = Clip(b, h)  y = Add(a, c)')
    agree(interp, model, same)


def test_overloads(interp):
    header = '<domain: "own", overload: "{}", opset_import: ["": 18]>'
    functions = [header.format(op.lower()) + f"F (v) => (r) {{ r = {op}(v) }}" for op in ("Neg", "Exp")]
    model = parse("a = own.F:neg(x)  b = own.F:exp(a)  y = own.F(b)", *functions, "F (v) => (r) { r = Sin(v) }")
    agree(interp, model, parse("a = Neg(x)  b = Exp(a)  y = Sin(b)"))


def test_a_function_has_its_own_opset(interp):
    old = '<domain: "own", opset_import: ["": 11]> Old (v) => (r) { r = Softmax<axis = 1>(v) }'
    agree(interp, parse("y = own.Old(x)", old), parse("y = Softmax<axis = 1>(x)", opset=11))


def test_subgraphs_in_functions_and_as_their_attributes(interp):
    model = parse(
        "t = Sin(x)  y = own.Either<other = g () => (float[1, 2, 3] r) { r = own.Leaky<slope = 0.5>(t) }>(x)",
        LEAKY,
        """Either <other> (v) => (r) {
          t = ReduceMax<keepdims = 0>(v)  c = Cast<to = 9>(t)  d = Not(c)
          a = If(d) <then_branch = g () => (float[1, 2, 3] s) { s = Neg(v) }, else_branch: graph = @other>
          b = If(c) <then_branch = g () => (float[1, 2, 3] s) { s = Mul(v, t) }, else_branch: graph = @other>
          r = Add(a, b) }""",
    )
    same = "s = Sin(x)  l = LeakyRelu<alpha = 0.5>(s)  t = ReduceMax(x)  p = Mul(x, t)  y = Sum(l, l, p)"
    agree(interp, model, parse(same))


def test_only_functions_that_are_called_count(interp):
    odd = 'Odd (v) => (r) { text = Constant<value = string {"a"}>()  r = Wobble(v) }'
    agree(interp, parse("y = Neg(x)", odd), parse("y = Neg(x)"))
    assert "operator Wobble: once, at Wobble 'y/r'" in interp.refusal(parse("y = own.Odd(x)", odd), X, UNSUPPORTED)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F (v) => (r) { r = own.F(v) }"], "the function own.F calls itself"),
        (["F (v) => (r) { r = own.G(v) }", "G (v) => (r) { r = own.F(v) }"], "the function own.F calls itself"),
        (["F (v) => (r) { r = Neg(x) }"], "Neg 'y/r': 'x' is not defined"),
        (["F (v) => (r) { s = Neg(v) }"], "own.F 'y': 'r' is not defined"),
        (["F () => (r) { r = Constant<value_int = 1>() }"], "own.F 'y': it has 1 inputs"),
        (["F (v) => (r) { r = Neg(v) }"] * 2, "own.F is defined twice"),
    ],
)
def test_faulty_functions(interp, functions, message):
    assert message in interp.refusal(parse("y = own.F(x)", *functions), X)


def chain(depth, body):
    functions = [f"F{n} (v) => (r) {{ {body.format(f'own.F{n + 1}')} }}" for n in range(depth)]
    return parse("y = own.F0(x)", *functions, f"F{depth} (v) => (r) {{ r = Neg(v) }}")


def test_limits(interp):
    agree(interp, chain(63, "r = {0}(v)"), parse("y = Neg(x)"))
    assert "nested more than 64 deep" in interp.refusal(chain(64, "r = {0}(v)"), X, UNSUPPORTED)
    assert "more than 1000000 nodes" in interp.refusal(chain(60, "t = {0}(v)  r = {0}(t)"), X, UNSUPPORTED)
    wordy = chain(16, "t = {0}(v)  r = {0}(t)")
    wordy.functions[-1].node[0].attribute.append(helper.make_attribute("text", "a" * 100_000))
    assert "names and attributes take more than" in interp.refusal(wordy, X, UNSUPPORTED)
