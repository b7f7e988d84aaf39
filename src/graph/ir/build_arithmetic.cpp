// The builder's element-wise ops and reductions.

#include "graph/ir/builder.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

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

// The operands have one shape. Axes along which they all repeat are broadcast after the op, and not before.
Value Builder::add_elementwise(attr::Elementwise attributes, DType type, Values operands) {
  const Dims shape = operands[0]->shape;
  Dims inner(shape.size(), 1);
  for (Value& operand : operands) {
    if (operand->op == Op::broadcast) operand = operand->operands[0];
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (operand->shape[axis] != 1) inner[axis] = shape[axis];
  }
  for (Value& operand : operands) operand = broadcast(operand, inner);
  return broadcast(add({Op::elementwise, type, inner, operands, std::move(attributes)}), shape);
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
  const bool compares = code >= Opcode::eq && code <= Opcode::le;
  return add_elementwise({code}, compares ? boolean : type, std::move(operands));
}

Value Builder::custom_elementwise(std::shared_ptr<const Custom> op, Values operands, DType result) {
  if (operands.empty()) refuse(ErrorKind::file, "an element-wise operator needs an operand");
  Dims shape;
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand->shape);
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return add_elementwise({.custom = std::move(op)}, result, std::move(operands));
}

Value Builder::cast(Value x, DType type, bool is_loose) {
  if (x->dtype == type) return x;
  return add_elementwise({.code = Opcode::cast, .is_loose = is_loose && x->dtype == f32 && is_half(type)}, type, {x});
}

Value Builder::reduce(Reduction reduction, Value x, const std::vector<int64_t>& axes, bool keep_axes) {
  const bool finds_index = reduction == Reduction::argmax;
  if (!ir::allows(ir::info(opcode_of(reduction)).types, x->dtype))
    refuse(ErrorKind::file, "cannot add or multiply {} elements", x->dtype);
  if (finds_index && axes.size() != 1) refuse(ErrorKind::file, "argmax takes one axis, got {}", axes.size());
  std::vector<bool> chosen(x->rank());
  for (const int64_t axis : axes) chosen[axis_of(axis, x->rank())] = true;

  Node node{.op = Op::reduce, .dtype = finds_index ? i64 : x->dtype, .shape = x->shape};
  Shape reduced;
  Dims dropped;
  for (int64_t axis = 0; axis < std::ssize(chosen); ++axis) {
    const Dim extent = x->shape[axis];
    if (!chosen[axis]) {
      dropped.push_back(extent);
      continue;
    }
    node.shape[axis] = 1;
    if (finds_index) require(less(0, extent), "an axis that is not empty");
    if (x->op == Op::known && !is_float(x->dtype) && !finds_index && !x->elements().empty()) {
      // Shape arithmetic, spelled out so that it folds.
      Value folded = slice(x, axis, 0, 1);
      for (int64_t index = 1; index < extent.evaluate({}); ++index)
        folded = elementwise(opcode_of(reduction), {folded, slice(x, axis, index, 1)});
      x = folded;
    } else if (extent != 1) {
      reduced.push_back(axis);
    }
  }
  const Dims shape = keep_axes ? node.shape : dropped;
  if (reduced.empty()) return finds_index ? broadcast(scalar(0, i64), shape) : reshape(x, shape);
  node.operands = {x};
  node.attributes = attr::Reduce{reduction, reduced};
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
