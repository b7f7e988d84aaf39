// Element-wise arithmetic, comparison, logic and casts.

#include "frontends/onnx/operators.hpp"
#include "frontends/onnx/operators/formulas.hpp"

namespace tegula::onnx::operators {
namespace {

Tensor unary(Node& node, Opcode code) { return elementwise(code, {node.input(0)}); }
Tensor binary(Node& node, Opcode code) { return elementwise(code, {node.input(0), node.input(1)}); }

Tensor combine_all(const std::vector<Tensor>& operands, Opcode code) {
  Tensor result = operands.front();
  for (const Tensor& operand : std::span(operands).subspan(1)) result = elementwise(code, {result, operand});
  return result;
}

bool is_exact_in_f32(Tensor x) {
  if (is_float(x.dtype())) return x.dtype() != f64;
  const std::optional<Word> value = graph::uniform_value(x.value());
  return value && *value > -(1 << 24) && *value < (1 << 24);
}

}  // namespace

Results Abs(Node& node) { return unary(node, Opcode::abs); }
Results Ceil(Node& node) { return unary(node, Opcode::ceil); }
Results Cos(Node& node) { return unary(node, Opcode::cos); }
Results Erf(Node& node) { return unary(node, Opcode::erf); }
Results Exp(Node& node) { return unary(node, Opcode::exp); }
Results Floor(Node& node) { return unary(node, Opcode::floor); }
Results Log(Node& node) { return unary(node, Opcode::log); }
Results own::Log2(Node& node) { return unary(node, Opcode::log2); }
Results own::Log10(Node& node) { return unary(node, Opcode::log10); }
Results Neg(Node& node) { return unary(node, Opcode::neg); }
Results Reciprocal(Node& node) { return 1 / node.input(0); }
Results Round(Node& node) { return unary(node, Opcode::round); }
Results Sin(Node& node) { return unary(node, Opcode::sin); }
Results Sqrt(Node& node) { return unary(node, Opcode::sqrt); }

Results Sign(Node& node) {
  const Tensor x = node.input(0);
  return select(x > 0, 1, is_float(x.dtype()) || is_signed(x.dtype()) ? select(x < 0, -1, x) : x);
}

Results Add(Node& node) { return binary(node, Opcode::add); }
Results Div(Node& node) { return binary(node, Opcode::div); }
Results Mul(Node& node) { return binary(node, Opcode::mul); }
Results Sub(Node& node) { return binary(node, Opcode::sub); }

Results Mod(Node& node) {
  const Tensor x = node.input(0), y = node.input(1);
  const bool has_dividends_sign = node.flag("fmod");
  expect(has_dividends_sign || !is_float(x.dtype()), "floats need fmod = 1");
  if (x.dtype() == f64) fail(ErrorKind::unsupported, "Mod of f64");
  const Tensor rest = truncated_remainder(x, y);
  if (has_dividends_sign || !is_signed(x.dtype())) return rest;
  return select(differs(rest, 0) & differs(rest < 0, y < 0), rest + y, rest);
}

Results Pow(Node& node) {
  const Tensor base = node.input(0), exponent = node.input(1);
  if (!is_float(base.dtype())) return integer_power(base, exponent);
  const DType working = is_exact_in_f32(exponent) ? base.widened().dtype() : f64;
  return elementwise(Opcode::pow, {base.cast(working), exponent.cast(working)}).cast(base.dtype());
}

Results Max(Node& node) { return combine_all(node.inputs(), Opcode::max); }
Results Min(Node& node) { return combine_all(node.inputs(), Opcode::min); }
Results Sum(Node& node) { return combine_all(node.inputs(), Opcode::add); }

Results Mean(Node& node) {
  std::vector<Tensor> operands = node.inputs();
  expect(is_float(operands[0].dtype()), "the inputs must be floating, not {}", operands[0].dtype());
  for (Tensor& operand : operands) operand = operand.widened();
  return (combine_all(operands, Opcode::add) / static_cast<double>(operands.size())).cast(node.input(0).dtype());
}

Results Clip(Node& node) {
  Tensor x = node.input(0);
  const auto limit = [&](size_t index, std::string_view name, Opcode code) {
    if (node.optional_input(index)) x = elementwise(code, {x, node.scalar_input(index)});
    if (node.has(name)) x = elementwise(code, {x, node.attribute<float>(name)});
  };
  limit(1, "min", Opcode::max);
  limit(2, "max", Opcode::min);
  return x;
}

Results Equal(Node& node) { return binary(node, Opcode::eq); }
Results Greater(Node& node) { return node.input(0) > node.input(1); }
Results GreaterOrEqual(Node& node) { return node.input(0) >= node.input(1); }
Results Less(Node& node) { return binary(node, Opcode::lt); }
Results LessOrEqual(Node& node) { return binary(node, Opcode::le); }
Results IsNaN(Node& node) { return differs(node.input(0), node.input(0)); }
Results Where(Node& node) { return select(node.input(0), node.input(1), node.input(2)); }

Results IsInf(Node& node) {
  const Tensor x = node.input(0);
  const bool negative = node.flag("detect_negative", true), positive = node.flag("detect_positive", true);
  if (negative) return equal(positive ? abs(x) : -x, infinity);
  return positive ? equal(x, infinity) : x > infinity;
}

Results And(Node& node) { return binary(node, Opcode::bit_and); }
Results Not(Node& node) { return unary(node, Opcode::bit_not); }
Results Or(Node& node) { return binary(node, Opcode::bit_or); }
Results Xor(Node& node) { return binary(node, Opcode::bit_xor); }
Results BitwiseAnd(Node& node) { return And(node); }
Results BitwiseNot(Node& node) { return Not(node); }
Results BitwiseOr(Node& node) { return Or(node); }
Results BitwiseXor(Node& node) { return Xor(node); }

Results BitShift(Node& node) {
  expect(node.has("direction"), "the attribute 'direction' is missing");
  return binary(node, node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Opcode::shl : Opcode::shr);
}

// `saturate` and `round_mode` concern only the 8-bit floats.
Results Cast(Node& node) { return node.input(0).cast(element_type(node.attribute<int64_t>("to"))); }
Results CastLike(Node& node) { return node.input(0).cast(node.input(1).dtype()); }

Results BitCast(Node& node) {
  const Tensor input = node.input(0), x = input.dtype() == boolean ? input.cast(u8) : input;
  const DType wanted = element_type(node.attribute<int64_t>("to")), type = wanted == boolean ? u8 : wanted;
  expect(size_of(type) == size_of(x.dtype()), "{} and {} differ in size", input.dtype(), wanted);
  const auto op = std::make_shared<graph::Custom>(graph::Custom{
      "bitcast", [type](const std::vector<tegula::Tile>& operands) { return bitcast(operands[0], type); }});
  return x.with(node.graph.custom_elementwise(op, {x.value()}, type)).cast(wanted);
}

}  // namespace tegula::onnx::operators
