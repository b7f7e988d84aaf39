// Finds x cos + rotate_half(x) sin, where rotate_half gives the second half of the last axis negated, and then the
// first. As one op it copies nothing.

#include "graph/ops/rope.hpp"
#include "graph/passes/origins.hpp"
#include "graph/passes/rules.hpp"

namespace tegula::graph {
namespace {

using ir::Opcode;

// Whether the value is the first half of the last axis of `x`, or the second.
bool is_half_of(Value value, Value x, int64_t which) {
  if (value->op != Op::slice || value->operands[0] != x) return false;
  const Dim& half = value->shape.back();
  Dims shape = value->shape, starts(x->rank());
  shape.back() = 2 * half;
  starts.back() = which * half;
  return shape == x->shape && value->as<attr::Slice>() == attr::Slice{starts, Shape(x->rank(), 1)};
}

// With 16-bit floats, each op's operands are widened and its result is rounded.
Value unrounded(Value value) {
  const bool is_loose = value->op == Op::elementwise && value->as<attr::Elementwise>().is_loose;
  return is_loose ? value->operands[0] : value;
}

Value unwidened(Value value) {
  return value->is(Opcode::cast) && value->dtype == f32 && is_half(value->operands[0]->dtype) ? value->operands[0]
                                                                                              : value;
}

// PyTorch's sum has a factor for its second term.
Value product_in(Value term) {
  if (term->is(Opcode::mul) && uniform_number(term->operands[1]) == 1) term = term->operands[0];
  return unrounded(unwidened(term));
}

bool is_rotate_half(Value value, Value x) {
  if (value->op != Op::concatenate || value->operands.size() != 2 || value->shape != x->shape) return false;
  const Value negated = unrounded(value->operands[0]);
  return negated->is(Opcode::neg) && is_half_of(unwidened(negated->operands[0]), x, 1) &&
         is_half_of(value->operands[1], x, 0);
}

// The op's tables need all their columns, but may repeat along the other axes.
ops::Tensor table_of(Builder& builder, Value factor) {
  Dims shape = unbroadcast(factor)->shape;
  shape.back() = factor->shape.back();
  return {builder, builder.broadcast(unbroadcast(factor), shape)};
}

}  // namespace

Value raise_rope(Builder& builder, Value node) {
  const Value sum = unrounded(node);
  if (!sum->is(Opcode::add) || !is_float(node->dtype)) return nullptr;
  const Value terms[] = {product_in(sum->operands[0]), product_in(sum->operands[1])};
  if (!terms[0]->is(Opcode::mul) || !terms[1]->is(Opcode::mul)) return nullptr;
  // Each of the three ops may have its operands either way round.
  for (const size_t term : {0, 1})
    for (const size_t plain : {0, 1})
      for (const size_t turned : {0, 1}) {
        const Value by_cosines = terms[term], by_sines = terms[1 - term];
        const Value x = unwidened(by_cosines->operands[plain]), swapped = unwidened(by_sines->operands[turned]);
        if (x->dtype != node->dtype || !is_rotate_half(swapped, x) || builder.uses(swapped) != 1) continue;
        adopt_origins(builder, {by_cosines, swapped->operands[0], swapped, by_sines, node});
        return ops::rope({.has_wide_tables = true}, {builder, x}, table_of(builder, by_cosines->operands[1 - plain]),
                         table_of(builder, by_sines->operands[1 - turned]))
            .value();
      }
  return nullptr;
}

}  // namespace tegula::graph
