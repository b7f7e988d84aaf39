// A row that is 0 but at one position sums to the value there. The gradient of a cross-entropy has such a sum, which
// would cost a pass over all the classes.

#include "graph/ops/tensor.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;
using ops::Tensor;

// Nothing unless it is a broadcast along the axis. It then has an extent of 1 there.
std::optional<Tensor> one_for_each_row(Builder& builder, Value value, int64_t axis) {
  if (value->op != Op::broadcast || value->operands[0]->shape[axis] != 1) return std::nullopt;
  return Tensor(builder, value->operands[0]);
}

bool counts_along(Value value, int64_t axis) {
  const Value line = unbroadcast(value), source = line->op == Op::reshape ? line->operands[0] : line;
  return source->op == Op::iota && line->shape[axis] == source->shape[0] && line->shape[axis] == value->shape[axis];
}

std::optional<Tensor> row_sums(Builder& builder, Value rows, int64_t axis) {
  if (rows->is(Opcode::cast) && is_float(rows->operands[0]->dtype)) {
    const std::optional<Tensor> uncast = row_sums(builder, rows->operands[0], axis);
    return uncast ? std::optional(uncast->cast(rows->dtype)) : std::nullopt;
  }
  if (!rows->is(Opcode::select) || uniform_number(rows->operands[2]) != 0 || !rows->operands[0]->is(Opcode::eq))
    return std::nullopt;
  const Values& sides = rows->operands[0]->operands;
  const size_t counting = counts_along(sides[0], axis) ? 0 : 1;
  const std::optional<Tensor> position = one_for_each_row(builder, sides[1 - counting], axis),
                              value = one_for_each_row(builder, rows->operands[1], axis);
  if (!counts_along(sides[counting], axis) || !position || !value) return std::nullopt;
  const Tensor length(builder, builder.known({rows->shape[axis]}, {}));
  return select((*position >= 0) & (*position < length), *value, 0);
}

}  // namespace

Value sum_one_hot(Builder& builder, Value node) {
  if (node->op != Op::reduce || !is_float(node->dtype)) return nullptr;
  const attr::Reduce& reduce = node->as<attr::Reduce>();
  if (reduce.reduction != Reduction::sum || reduce.axes.size() != 1) return nullptr;
  const std::optional<Tensor> sums = row_sums(builder, node->operands[0], reduce.axes[0]);
  return sums ? sums->broadcast(node->shape).value() : nullptr;
}

}  // namespace tegula::graph
