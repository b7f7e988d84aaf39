#include "graph/ir/fold.hpp"

#include <algorithm>

#include "base/shape.hpp"
#include "ir/scalar.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

bool holds_extents(DType type) { return type == i64 || type == i32 || type == boolean; }

Dim magnitude(const Dim& a) { return maximum(a, -a); }

Dim truncating_div(const Dim& a, const Dim& b) {
  if (const std::optional<Dim> exact = exact_div(a, b)) return *exact;
  return floor_div(magnitude(a), magnitude(b)) * (1 - 2 * less(a, 0)) * (1 - 2 * less(b, 0));
}

std::optional<Dim> arithmetic(const Node& node, const Dims& x) {
  const auto& [code, custom, is_loose] = node.as<attr::Elementwise>();
  if (custom) return std::nullopt;
  const DType operand = node.operands.back()->dtype;
  if (const std::optional<Shape> words = constants(x)) return ir::evaluate(code, operand, node.dtype, *words);
  if (!holds_extents(operand) || !holds_extents(node.dtype)) return std::nullopt;
  switch (code) {
    case Opcode::neg: return -x[0];
    case Opcode::abs: return magnitude(x[0]);
    case Opcode::add: return x[0] + x[1];
    case Opcode::sub: return x[0] - x[1];
    case Opcode::mul: return x[0] * x[1];
    case Opcode::div: return truncating_div(x[0], x[1]);
    case Opcode::rem: return x[0] - x[1] * truncating_div(x[0], x[1]);
    case Opcode::min: return minimum(x[0], x[1]);
    case Opcode::max: return maximum(x[0], x[1]);
    case Opcode::eq: return equal(x[0], x[1]);
    case Opcode::ne: return 1 - equal(x[0], x[1]);
    case Opcode::lt: return less(x[0], x[1]);
    case Opcode::le: return 1 - less(x[1], x[0]);
    case Opcode::select: return select(x[0], x[1], x[2]);
    case Opcode::cast: return node.dtype == boolean ? 1 - equal(x[0], 0) : x[0];
    default: break;
  }
  if (operand != boolean) return std::nullopt;
  switch (code) {
    case Opcode::bit_not: return 1 - x[0];
    case Opcode::bit_and: return minimum(x[0], x[1]);
    case Opcode::bit_or: return maximum(x[0], x[1]);
    case Opcode::bit_xor: return 1 - equal(x[0], x[1]);
    default: return std::nullopt;
  }
}

// Nothing if the index lies outside: the node's guard or fault then reports it.
std::optional<Dim> element_at(Value x, const Shape& index) {
  const Shape shape = evaluate(x->shape, {});
  int64_t place = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return std::nullopt;
    place = place * shape[axis] + index[axis];
  }
  return x->elements()[place];
}

std::optional<Dim> element_of_gather(const Node& node, const Shape& index) {
  const Value data = node.operands[0];
  const Value indices = node.operands[1];
  const Shape within(index.begin() + 1, index.begin() + 1 + std::ssize(indices->shape));
  const std::optional<int64_t> chosen = element_at(indices, within).value_or(0).constant();
  if (!chosen) return std::nullopt;
  Shape from = {index[0], *chosen < 0 ? *chosen + data->shape[1].evaluate({}) : *chosen, index.back()};
  from.resize(data->rank());
  return element_at(data, from);
}

std::optional<Dim> element(const Node& node, const Shape& index, size_t place) {
  const Value x = node.operands[0];
  Shape from = index;
  switch (node.op) {
    case Op::elementwise: {
      Dims operands;
      for (const Value operand : node.operands) operands.push_back(operand->elements()[place]);
      return arithmetic(node, operands);
    }
    case Op::reshape: return place < x->elements().size() ? std::optional(x->elements()[place]) : std::nullopt;
    case Op::transpose:
      for (size_t axis = 0; axis < index.size(); ++axis) from[node.as<attr::Transpose>().order[axis]] = index[axis];
      return element_at(x, from);
    case Op::slice: {
      const auto& [starts, steps] = node.as<attr::Slice>();
      if (!constants(starts)) return std::nullopt;
      for (size_t axis = 0; axis < index.size(); ++axis)
        from[axis] = (starts[axis] + Dim(index[axis]) * steps[axis]).evaluate({});
      return element_at(x, from);
    }
    case Op::broadcast:
      for (size_t axis = 0; axis < index.size(); ++axis)
        if (x->shape[axis] == 1) from[axis] = 0;
      return element_at(x, from);
    case Op::concatenate:
      for (const Value part : node.operands) {
        if (std::optional<Dim> found = element_at(part, from)) return found;
        const int64_t axis = node.as<attr::Concatenate>().axis;
        from[axis] -= part->shape[axis].evaluate({});
      }
      return std::nullopt;
    case Op::branch:
      if (!holds_extents(node.dtype) || x->shape != node.operands[1]->shape) return std::nullopt;
      return select(node.as<attr::Branch>().condition, x->elements()[place], node.operands[1]->elements()[place]);
    case Op::gather: return element_of_gather(node, index);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Dims> fold(const Node& node) {
  const std::optional<Shape> shape = constants(node.shape);
  const auto is_known = [](Value operand) { return operand->op == Op::known; };
  const bool is_opaque = node.op == Op::call || node.kind() == OpKind::composite;
  if (is_opaque || node.operands.empty() || !std::ranges::all_of(node.operands, is_known) || !shape)
    return std::nullopt;
  const int64_t count = element_count(*shape);
  if (count > fold_limit) return std::nullopt;
  Dims elements;
  for (Shape index(shape->size()); std::ssize(elements) < count; next_index(index, *shape)) {
    const std::optional<Dim> next = element(node, index, elements.size());
    if (!next) return std::nullopt;
    elements.push_back(*next);
  }
  return elements;
}

}  // namespace tegula::graph
