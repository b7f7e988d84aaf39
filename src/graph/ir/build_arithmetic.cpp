// The builder's element-wise ops and reductions, and the algebra that it knows.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ir/builder.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

std::optional<double> number_in(Value value) {
  const std::optional<Word> word = uniform_value(value);
  if (!word) return std::nullopt;
  return is_float(value->dtype) ? to_double(*word) : static_cast<double>(*word);
}

// A product, however it was associated.
struct Product {
  static constexpr int depth_limit = 3;

  double scale = 1;
  Values factors;

  // `whole` is not taken apart.
  void include(Value value, Value whole, int depth = 0) {
    const bool opens = value != whole && depth < depth_limit;
    const std::optional<double> divisor = value->is(Opcode::div) ? number_in(value->operands[1]) : std::nullopt;
    if (const std::optional<double> number = number_in(value)) {
      scale *= *number;
    } else if (opens && value->is(Opcode::mul)) {
      for (const Value operand : value->operands) include(operand, whole, depth + 1);
    } else if (opens && divisor) {
      scale /= *divisor;
      include(value->operands[0], whole, depth + 1);
    } else {
      factors.push_back(value);
    }
  }
};

// The x of 1 + erf(x / sqrt 2), or null.
Value gelu_argument(Value gate) {
  if (!gate->is(Opcode::add)) return nullptr;
  const Value erf = gate->operands[number_in(gate->operands[0]) == 1 ? 1 : 0];
  const Value one = gate->operands[erf == gate->operands[0] ? 1 : 0];
  if (!erf->is(Opcode::erf) || number_in(one) != 1) return nullptr;
  Product scaled;
  scaled.include(erf->operands[0], nullptr, Product::depth_limit - 1);
  const double rounding = gate->dtype == f64 ? 1e-15 : 2e-7;
  const bool matches = scaled.factors.size() == 1 && std::abs(scaled.scale * std::numbers::sqrt2 - 1) < rounding;
  return matches ? scaled.factors[0] : nullptr;
}

// The x of x (1 + erf(x / sqrt 2)) / 2, or null.
Value find_gelu(Value value) {
  Product all;
  all.include(value, nullptr);
  for (const Value gate : all.factors) {
    const Value x = gelu_argument(gate);
    if (x == nullptr) continue;
    Product parts;
    parts.include(value, x);
    if (parts.scale == 0.5 && std::ranges::is_permutation(parts.factors, Values{x, gate})) return x;
  }
  return nullptr;
}

bool is_reduction(Value value, Reduction reduction, Value of) {
  return value->op == Op::reduce && value->reduction == reduction && value->operands[0] == of;
}

// Whether the divisor is a norm's square root, or a softmax's sum. Their reciprocals neither overflow nor vanish.
bool normalises(Value divisor, Value x) {
  if (divisor->is(Opcode::sqrt)) return !divisor->is_constant;
  if (!is_reduction(divisor, Reduction::sum, x) || !x->is(Opcode::exp) || !x->operands[0]->is(Opcode::sub))
    return false;
  const Values& shifted = x->operands[0]->operands;
  return shifted[1]->op == Op::broadcast && is_reduction(shifted[1]->operands[0], Reduction::max, shifted[0]) &&
         shifted[1]->operands[0]->numbers == divisor->numbers;
}

Opcode opcode_of(Reduction reduction) {
  constexpr Opcode codes[] = {Opcode::add, Opcode::mul, Opcode::max, Opcode::min, Opcode::max};
  return codes[static_cast<size_t>(reduction)];
}

// No type holds every sum of 64-bit integers. So each is divided by the count first, and the quotients and the
// remainders are summed apart. The mean is exact, and rounds toward 0 as a division does.
Value mean_without_a_sum(Builder& graph, Value x, const std::vector<int64_t>& axes, Value count) {
  const auto op = [&](Opcode code, Value a, Value b) { return graph.elementwise(code, {a, b}); };
  const auto sum = [&](Value terms) { return graph.reduce(Reduction::sum, terms, axes, true); };
  const Value remainders = sum(op(Opcode::rem, x, count));
  const Value whole = op(Opcode::add, sum(op(Opcode::div, x, count)), op(Opcode::div, remainders, count));
  if (!is_signed(x->dtype)) return whole;
  // The mean is `whole + rest / count`. If the two differ in sign, it lies between `whole` and 0.
  const Value rest = op(Opcode::rem, remainders, count), zero = graph.scalar(0, x->dtype);
  const auto straddle_zero = [&](Value low, Value high) {
    return graph.cast(op(Opcode::bit_and, op(Opcode::lt, low, zero), op(Opcode::lt, zero, high)), x->dtype);
  };
  return op(Opcode::sub, op(Opcode::add, whole, straddle_zero(whole, rest)), straddle_zero(rest, whole));
}

}  // namespace

Value Builder::simplify(Opcode code, const Values& operands) {
  const Value x = operands[0];
  const std::optional<double> last = number_in(operands.back());
  if ((code == Opcode::mul || code == Opcode::div || code == Opcode::pow) && last == 1) return x;
  if (code == Opcode::pow && last == 2) return elementwise(Opcode::mul, {x, x});
  if (code == Opcode::pow && last == 3) return elementwise(Opcode::mul, {elementwise(Opcode::mul, {x, x}), x});
  if (code == Opcode::select && number_in(x)) return operands[number_in(x) != 0 ? 1 : 2];
  // Only a power of two has an exact reciprocal; any other could change what a later floor or comparison gives.
  int exponent = 0;
  if (code == Opcode::div && is_float(x->dtype) && last && std::frexp(*last, &exponent) == 0.5 &&
      std::abs(exponent) < 14)
    return elementwise(Opcode::mul, {x, scalar(1 / *last, x->dtype)});
  const Value divisor = operands.back()->op == Op::broadcast ? operands.back()->operands[0] : nullptr;
  if (code == Opcode::div && x->dtype == f32 && divisor != nullptr && normalises(divisor, x))
    return elementwise(Opcode::mul, {x, elementwise(Opcode::div, {scalar(1, f32), divisor})});
  return nullptr;
}

// The operands have one shape. Axes along which they all repeat are broadcast after the op, and not before.
Value Builder::add_elementwise(Opcode code, DType type, Values operands, std::shared_ptr<const Custom> op) {
  const Dims shape = operands[0]->shape;
  Dims inner(shape.size(), 1);
  for (Value& operand : operands) {
    if (operand->op == Op::broadcast) operand = operand->operands[0];
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (operand->shape[axis] != 1) inner[axis] = shape[axis];
  }
  for (Value& operand : operands) operand = broadcast(operand, inner);
  return broadcast(add({.op = Op::elementwise,
                        .dtype = type,
                        .shape = inner,
                        .operands = operands,
                        .code = code,
                        .custom = std::move(op)}),
                   shape);
}

Value Builder::elementwise(Opcode code, Values operands) {
  const ir::OpInfo& info = ir::info(code);
  if (std::ssize(operands) != info.operands)
    refuse(ErrorKind::file, "{} takes {} operands, got {}", info.name, info.operands, operands.size());
  const DType type = operands.back()->dtype;
  if (!ir::allows(info.types, type)) refuse(ErrorKind::file, "{} does not take {}", info.name, type);
  Dims shape;
  for (size_t index = 0; index < operands.size(); ++index) {
    require_type(operands[index], code == Opcode::select && index == 0 ? boolean : type);
    shape = broadcast_shapes(shape, operands[index]->shape);
  }
  for (Value& operand : operands) operand = broadcast(operand, shape);
  if (const Value simpler = rewrites_ ? simplify(code, operands) : nullptr) return simpler;
  const bool compares = code >= Opcode::eq && code <= Opcode::le;
  const Value result = add_elementwise(code, compares ? boolean : type, operands);
  const Value gated = rewrites_ && is_float(type) && code == Opcode::mul ? find_gelu(result) : nullptr;
  if (gated == nullptr) return result;

  // The new node stands for all that lay between, and so for their origins.
  const Value gelu = elementwise(Opcode::gelu, {gated});
  std::vector<std::string>& origins = graph_.nodes[gelu->id]->origins;
  const std::function<void(Value)> inherit = [&](Value part) {
    if (part == gated || part->op != Op::elementwise || uniform_value(part)) return;
    std::ranges::for_each(part->operands, inherit);
    origins.insert(origins.end(), part->origins.begin(), part->origins.end());
  };
  origins.clear();
  inherit(result);
  return gelu;
}

Value Builder::custom_elementwise(std::shared_ptr<const Custom> op, Values operands, DType result) {
  if (operands.empty()) refuse(ErrorKind::file, "an element-wise operator needs an operand");
  Dims shape;
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand->shape);
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return add_elementwise({}, result, std::move(operands), std::move(op));
}

Value Builder::cast(Value x, DType type) { return x->dtype == type ? x : add_elementwise(Opcode::cast, type, {x}); }

Value Builder::reduce(Reduction reduction, Value x, const std::vector<int64_t>& axes, bool keep_axes) {
  const bool finds_index = reduction == Reduction::argmax;
  if (!ir::allows(ir::info(opcode_of(reduction)).types, x->dtype))
    refuse(ErrorKind::file, "cannot add or multiply {} elements", x->dtype);
  if (finds_index && axes.size() != 1) refuse(ErrorKind::file, "argmax takes one axis, got {}", axes.size());
  std::vector<bool> chosen(x->rank());
  for (const int64_t axis : axes) chosen[axis_of(axis, x->rank())] = true;

  Node node{.op = Op::reduce, .dtype = finds_index ? i64 : x->dtype, .shape = x->shape, .reduction = reduction};
  Dims dropped;
  for (int64_t axis = 0; axis < std::ssize(chosen); ++axis) {
    const Dim extent = x->shape[axis];
    if (!chosen[axis]) {
      dropped.push_back(extent);
      continue;
    }
    node.shape[axis] = 1;
    if (finds_index) require(less(0, extent), "an axis that is not empty");
    if (x->op == Op::known && !is_float(x->dtype) && !finds_index && !x->dims.empty()) {
      // Shape arithmetic, spelled out so that it folds.
      Value folded = slice(x, axis, 0, 1);
      for (int64_t index = 1; index < extent.evaluate({}); ++index)
        folded = elementwise(opcode_of(reduction), {folded, slice(x, axis, index, 1)});
      x = folded;
    } else if (extent != 1) {
      node.numbers.push_back(axis);
    }
  }
  const Dims shape = keep_axes ? node.shape : dropped;
  if (node.numbers.empty()) return finds_index ? broadcast(scalar(0, i64), shape) : reshape(x, shape);
  node.operands = {x};
  return reshape(add(std::move(node)), shape);
}

Value Builder::mean(Value x, const std::vector<int64_t>& axes, bool keep_axes) {
  // A 16-bit float or a narrow integer could hold neither the sum nor the count.
  const bool is_narrow_integer = is_integer(x->dtype) && size_of(x->dtype) < size_of(i64);
  const Value wide = cast(x, is_half(x->dtype) ? f32 : is_narrow_integer ? i64 : x->dtype);
  std::vector<bool> chosen(x->rank());
  for (const int64_t axis : axes) chosen[axis_of(axis, x->rank())] = true;
  Dim extent = 1;
  for (size_t axis = 0; axis < x->rank(); ++axis)
    if (chosen[axis]) extent = extent * x->shape[axis];
  const Value count = cast(known({extent}, {}), wide->dtype);
  const Value kept = is_integer(x->dtype) && !is_narrow_integer
                         ? mean_without_a_sum(*this, x, axes, count)
                         : elementwise(Opcode::div, {reduce(Reduction::sum, wide, axes, true), count});
  return reduce(Reduction::sum, cast(kept, x->dtype), axes, keep_axes);  // only drops the axes
}

}  // namespace tegula::graph
